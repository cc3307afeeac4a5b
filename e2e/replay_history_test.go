package e2e

import (
	"context"
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// liveWithUsers logs requests that every release judges alike. Many are denied
// or fail, which the log does not show: replay must come to the same outcome.
func liveWithUsers(t *testing.T, m *etcdtest.Member) {
	t.Helper()
	const kept, revoked, roots, missing = 21, 22, 23, 24
	for _, lease := range []clientv3.LeaseID{kept, revoked, roots} {
		m.Grant(lease)
	}
	m.AddUser("alice", "/alice/")
	m.AddUser("carol", "/carol/")
	addWriteOnlyUser(m, "bob", "/bob/")
	m.EnableAuth()
	m.Put("/roots", "held", clientv3.WithLease(roots))

	denied, put := rpctypes.ErrPermissionDenied, clientv3.OpPut
	ifFirst := []clientv3.Cmp{clientv3.Compare(clientv3.Value("/alice/a"), "=", "first")}
	branching := clientv3.OpTxn(ifFirst,
		[]clientv3.Op{put("/alice/a", "second"), txnOf(put("/alice/nested", "value"))},
		[]clientv3.Op{clientv3.OpDelete("/alice/nested"), clientv3.OpGet("/alice/a")})
	requests := []struct {
		user    string
		request etcdtest.Request
		outcome error
	}{
		{"alice", doing(put("/alice/a", "first")), nil},
		{"alice", doing(branching), nil},
		{"alice", doing(put("/key/000", "not hers")), denied},
		{"alice", doing(clientv3.OpDelete("/", clientv3.WithPrefix())), denied},
		{"alice", doing(txnOf(put("/alice/b", "hers"), put("/carol/b", "not hers"))), denied},
		{"alice", doing(put("/alice/kept", "held", clientv3.WithLease(kept))), nil},
		{"alice", doing(put("/alice/revoked", "held", clientv3.WithLease(revoked))), nil},
		{"alice", doing(put("/alice/c", "held", clientv3.WithLease(roots))), denied},
		{"alice", doing(txnOf(put("/alice/d", "value"), put("/alice/e", "held", clientv3.WithLease(missing)))), rpctypes.ErrLeaseNotFound},
		{"alice", doing(put("/alice/absent", "", clientv3.WithIgnoreValue())), rpctypes.ErrKeyNotFound},
		{"alice", revoking(roots), denied},
		{"alice", revoking(revoked), nil},
		{etcdtest.Root, compacting(m.Status().Header.Revision + 2), nil},
		{etcdtest.Root, compacting(2), rpctypes.ErrCompacted},
		{"alice", doing(branching), nil},
		{"bob", doing(txnOf(put("/bob/note", "his"))), nil},
		{"bob", doing(put("/bob/note", "again", clientv3.WithPrevKV())), denied},
		{"bob", doing(clientv3.OpTxn(ifFirst, nil, []clientv3.Op{put("/bob/note", "again")})), denied},
		{"bob", takingRole("alice"), denied},
		{"carol", doing(put("/carol/note", "in time")), nil},
		{etcdtest.Root, takingRole("carol"), nil},
		{"carol", doing(put("/carol/note", "too late")), denied},
	}
	for _, r := range requests {
		requireOutcome(t, m, r.user, r.request, r.outcome)
	}
}

func requireOutcome(t *testing.T, m *etcdtest.Member, user string, request etcdtest.Request, want error) {
	t.Helper()
	if err := m.As(user, request); !errors.Is(err, want) {
		t.Fatalf("%s got %v, want %v", user, err, want)
	}
}

func addWriteOnlyUser(m *etcdtest.Member, name, prefix string) {
	m.AddUser(name, prefix)
	m.Do("take the right to read", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermWrite))
		return err
	})
}

func txnOf(ops ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, ops, nil) }

var doing = etcdtest.Sending

func revoking(lease clientv3.LeaseID) etcdtest.Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Revoke(ctx, lease)
		return err
	}
}

func compacting(revision int64) etcdtest.Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Compact(ctx, revision, clientv3.WithCompactPhysical())
		return err
	}
}

func takingRole(user string) etcdtest.Request {
	return func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserRevokeRole(ctx, user, user)
		return err
	}
}
