package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestDeniedDeleteUnderSpaceAlarmIsLeftToEtcd(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V359, 1)
	addBob(m)
	raiseAlarm(m, spaceAlarm)
	requireOutcome(t, m, "bob", doing(clientv3.OpDelete("/secret")), nil)
	clearAlarm(m, spaceAlarm)
	want := killed(c).state

	must(t, os.Remove(backendPath(m)))
	mustRefuseRecovery(t, m.Dir, "permission check under an alarm")
	mustLeaveToEtcdOnWord(t, m.Dir)
	requireServes(t, m.Dir, etcdtest.V359, want)
}

func TestApplierDecidesEverydayRequests(t *testing.T) {
	t.Parallel()
	for _, r := range []etcdtest.Release{etcdtest.V350, etcdtest.V359, etcdtest.V35, etcdtest.V360, etcdtest.V37} {
		t.Run(string(r), func(t *testing.T) { decidesEverydayRequests(t, r) })
	}
}

func decidesEverydayRequests(t *testing.T, r etcdtest.Release) {
	t.Parallel()
	m := etcdtest.Start(t, r, 1).Members[0]
	writeAsKubernetes(t, m)
	liveWithUsers(t, m)
	writeAsKubernetes(t, m)
	m.Put("/spare", "value")

	raiseAlarm(m, spaceAlarm)
	m.Stop()
	underAlarm := etcdtest.Copy(t, backendPath(m))
	m.Start(r)
	requireOutcome(t, m, etcdtest.Root, doing(ifModified("/new", 0, clientv3.OpPut("/new", "value"))), rpctypes.ErrNoSpace)
	requireOutcome(t, m, etcdtest.Root, doing(clientv3.OpDelete("/spare")), nil)
	// Some releases would run this, but it has nothing to delete.
	requireOutcome(t, m, "bob", doing(clientv3.OpDelete("/absent")), rpctypes.ErrPermissionDenied)
	clearAlarm(m, spaceAlarm)

	// Clearing an alarm brings the permission checks back, with no restart.
	raiseAlarm(m, spaceAlarm)
	clearAlarm(m, spaceAlarm)
	requireOutcome(t, m, "bob", doing(clientv3.OpDelete("/roots")), rpctypes.ErrPermissionDenied)
	m.Stop()

	requireExactReplay(t, m, replayOptions{})
	requireExactReplay(t, m, replayOptions{withoutLog: true})
	requireExactReplay(t, m, replayOptions{base: underAlarm})
}

func ifModified(key string, revision int64, then clientv3.Op) clientv3.Op {
	unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
	return clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{then}, []clientv3.Op{clientv3.OpGet(key)})
}

// writeAsKubernetes creates, updates and deletes an object, and lets an event expire.
func writeAsKubernetes(t *testing.T, m *etcdtest.Member) {
	const pod, event = "/registry/pods/default/a", "/registry/events/default/a"
	var lease clientv3.LeaseID
	m.Do("grant a short lease", func(ctx context.Context, client *clientv3.Client) error {
		granted, err := client.Grant(ctx, 2)
		if err == nil {
			lease = granted.ID
		}
		return err
	})
	m.Apply(ifModified(event, 0, clientv3.OpPut(event, "pulled", clientv3.WithLease(lease))))
	start := m.Status().Header.Revision
	m.Apply(ifModified(pod, 0, clientv3.OpPut(pod, "pending")))
	m.Apply(ifModified(pod, 0, clientv3.OpPut(pod, "a conflict")))
	m.Apply(ifModified(pod, start+1, clientv3.OpPut(pod, "running")))
	m.Apply(ifModified(pod, start+2, clientv3.OpDelete(pod)))
	etcdtest.Eventually(t, "the event has expired", func() bool { return m.Status().Header.Revision == start+4 })
}

func requireOneDoubt(t *testing.T, m *etcdtest.Member, options replayOptions) {
	t.Helper()
	if _, doubts := replayMember(t, m, options); len(doubts) != 1 {
		t.Fatalf("want one doubt, got %v", doubts)
	}
}

// A learner that never answers keeps the cluster version below the member's.
func TestApplierDatesAnUpgradedMember(t *testing.T) {
	t.Parallel()
	upgraded := func(t *testing.T, from, to etcdtest.Release) *etcdtest.Member {
		m := etcdtest.Start(t, from, 1).Members[0]
		addBob(m)
		m.AddLearner(etcdtest.FreeURL(t))
		m.Stop()
		m.Start(to)
		return m
	}
	t.Run("by its publish entry", func(t *testing.T) {
		t.Parallel()
		m := upgraded(t, etcdtest.V359, etcdtest.V360)
		raiseAlarm(m, spaceAlarm)
		requireOutcome(t, m, "bob", doing(clientv3.OpDelete("/secret")), rpctypes.ErrPermissionDenied)
		m.Stop()
		requireExactReplay(t, m, replayOptions{})
		requireOneDoubt(t, m, replayOptions{withoutLog: true})
	})
	t.Run("by the form of the entry", func(t *testing.T) {
		t.Parallel()
		m := upgraded(t, etcdtest.V360, etcdtest.V371)
		requireOutcome(t, m, "bob", doing(txnOf(txnOf(clientv3.OpDelete("/secret")))), rpctypes.ErrPermissionDenied)
		m.Stop()
		requireExactReplay(t, m, replayOptions{withoutLog: true})
	})
}

func TestApplierFollowsRestarts(t *testing.T) {
	t.Parallel()
	put := doing(clientv3.OpPut("/key", "value"))
	t.Run("a restart brings a forgotten alarm back", func(t *testing.T) {
		t.Parallel()
		m := etcdtest.Start(t, etcdtest.V35, 1).Members[0]
		clearOneOfTwoAlarms(m)
		m.Stop()
		base := etcdtest.Copy(t, backendPath(m))
		m.Start(etcdtest.V35)
		requireOutcome(t, m, etcdtest.Root, put, rpctypes.ErrNoSpace)
		m.Stop()
		requireOneDoubt(t, m, replayOptions{})
		requireOneDoubt(t, m, replayOptions{base: base})
	})
	t.Run("an alarm in the base may have been raised by the same process", func(t *testing.T) {
		t.Parallel()
		m := etcdtest.Start(t, etcdtest.V359, 1).Members[0]
		addBob(m)
		raiseAlarm(m, spaceAlarm)
		base := filepath.Join(t.TempDir(), "backup")
		m.SaveBackup(base)
		requireOutcome(t, m, "bob", doing(clientv3.OpDelete("/secret")), nil)
		m.Stop()
		requireOneDoubt(t, m, replayOptions{base: base})
	})
	t.Run("no lease is forgotten without one", func(t *testing.T) {
		t.Parallel()
		m := etcdtest.Start(t, etcdtest.V350, 1).Members[0]
		m.Grant(-7)
		m.Put("/key", "value", clientv3.WithLease(-7))
		m.Stop()
		requireExactReplay(t, m, replayOptions{})
		requireOneDoubt(t, m, replayOptions{withoutLog: true})
	})
}
