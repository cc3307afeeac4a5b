package e2e

import (
	"context"
	"errors"
	"os"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// requireRejected sends a request that etcd logs, and then fails with an error.
func requireRejected(t *testing.T, m *etcdtest.Member, want error, request etcdtest.Request) {
	t.Helper()
	if err := request(t.Context(), m.Client()); !errors.Is(rpctypes.Error(err), want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func putting(key string, options ...clientv3.OpOption) etcdtest.Request {
	return doing(clientv3.OpPut(key, "value", options...))
}

func putOnRejectedLease(t *testing.T, m *etcdtest.Member) {
	const lease = 99
	requireRejected(t, m, rpctypes.ErrLeaseTTLTooLarge, func(ctx context.Context, client *clientv3.Client) error {
		_, err := clientv3.RetryLeaseClient(client).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: lease, TTL: clientv3.MaxLeaseTTL + 1})
		return err
	})
	requireRejected(t, m, rpctypes.ErrLeaseNotFound, putting("/rejected", clientv3.WithLease(lease)))
}

func TestHistoryLeavesOutAPutOnARejectedLease(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		m := etcdtest.Start(t, release, 1).Members[0]
		m.Put("/before", "value")
		putOnRejectedLease(t, m)
		m.Put("/after", "value")
		watched := watchFromBirth(m)
		m.Stop()
		requireTimeline(t, watched, listHistory(t, m.Dir), "both")
		must(t, os.Remove(backendPath(m)))
		requireTimeline(t, watched, listHistory(t, m.Dir), "wal")
	})
}
