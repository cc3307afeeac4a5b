package etcdtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Apply runs one key operation or transaction, and waits for it.
func (m *Member) Apply(op clientv3.Op) {
	m.t.Helper()
	m.Do("apply an operation", Sending(op))
}

// Put writes one key.
func (m *Member) Put(key, value string, options ...clientv3.OpOption) {
	m.t.Helper()
	m.Apply(clientv3.OpPut(key, value, options...))
}

// Fill writes count keys, <prefix>000 and so on, each with size bytes.
func (m *Member) Fill(prefix string, count, size int) {
	m.t.Helper()
	for i := range count {
		m.Put(fmt.Sprintf("%s%03d", prefix, i), strings.Repeat(string(rune('a'+i%26)), size))
	}
}

// FillSegment makes the WAL go on to a new segment, and leaves the backend
// small: the bulk is in the branch of a transaction that is not taken.
func (m *Member) FillSegment() {
	m.t.Helper()
	const segmentSize, requestSize = 64_000_000, 1_400_000
	for range segmentSize/requestSize + 1 {
		m.Apply(FailingTxn(requestSize))
	}
}

// FailingTxn takes room in the log and changes nothing.
func FailingTxn(size int) clientv3.Op {
	never := clientv3.Compare(clientv3.Version("absent"), ">", 0)
	return clientv3.OpTxn([]clientv3.Cmp{never}, []clientv3.Op{clientv3.OpPut("bulk", strings.Repeat("x", size))}, nil)
}

// CatchUp waits until the member has applied all that is committed.
func (m *Member) CatchUp() {
	m.t.Helper()
	m.Apply(clientv3.OpGet("any"))
}

// Grant makes a lease that outlasts any test.
func (m *Member) Grant(id clientv3.LeaseID) {
	m.t.Helper()
	const day = 24 * 60 * 60
	m.Do("grant a lease", func(ctx context.Context, client *clientv3.Client) error {
		// The client's own call cannot choose the ID.
		_, err := clientv3.RetryLeaseClient(client).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: int64(id), TTL: day})
		return rpctypes.Error(err)
	})
}

// Revoke ends a lease, and so deletes its keys.
func (m *Member) Revoke(id clientv3.LeaseID) {
	m.t.Helper()
	Call(m, "revoke a lease", func(ctx context.Context, client *clientv3.Client) (any, error) {
		return client.Revoke(ctx, id)
	})
}

// AwaitExpiry waits until the server has revoked a lease that nobody renews.
func (m *Member) AwaitExpiry(id clientv3.LeaseID) {
	m.t.Helper()
	Eventually(m.t, "the lease expires", func() bool { return !slices.Contains(m.leases(), clientv3.LeaseStatus{ID: id}) })
}

func (m *Member) leases() []clientv3.LeaseStatus {
	return Call(m, "list the leases", func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseLeasesResponse, error) {
		return client.Leases(ctx)
	}).Leases
}

// Compact drops the history before the current revision, from the disk too.
func (m *Member) Compact() {
	m.t.Helper()
	m.CatchUp()
	revision := m.Status().Header.Revision
	m.Do("compact", Compaction(revision))
}

// Compaction is a request to drop the history before a revision, from the disk too.
func Compaction(revision int64) Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Compact(ctx, revision, clientv3.WithCompactPhysical())
		return err
	}
}

// Sending is a request to run one key operation or transaction.
func Sending(op clientv3.Op) Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Do(ctx, op)
		return err
	}
}

// Status returns the member's own view of itself.
func (m *Member) Status() *clientv3.StatusResponse {
	m.t.Helper()
	return Call(m, "get the status", func(ctx context.Context, client *clientv3.Client) (*clientv3.StatusResponse, error) {
		response, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
		return (*clientv3.StatusResponse)(response), err
	})
}

// SaveBackup writes the file that `etcdctl snapshot save` would.
func (m *Member) SaveBackup(path string) {
	m.t.Helper()
	m.Do("save a backup", func(ctx context.Context, client *clientv3.Client) error {
		stream, err := client.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		content, err := io.ReadAll(stream)
		if err != nil {
			return err
		}
		return os.WriteFile(path, content, 0o600)
	})
}
