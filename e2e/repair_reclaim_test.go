package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const smallQuota = "--quota-backend-bytes=1000000"

// exhaustQuota rewrites one key until the cluster has raised its alarm.
func exhaustQuota(t *testing.T, m *etcdtest.Member) {
	etcdtest.Eventually(t, "the db is full", func() bool {
		err := m.As(etcdtest.Root, doing(clientv3.OpPut("/churn", strings.Repeat("x", 100_000))))
		return errors.Is(err, rpctypes.ErrNoSpace) && len(m.Status().Errors) > 0
	})
}

func TestRepairReclaimsOnSoleVoter(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, m := startPopulated(t, release, 1, smallQuota)
		m.EnableAuth()
		exhaustQuota(t, m)
		want := stopped(c).state
		m.Dir = etcdtest.Copy(t, m.Dir)
		trimBackends(t, m.Dir)

		requireSays(t, mustLeaveAlone(t, m.Dir, exitFine, repairArgs(m.Dir)...), showsNothing, "repair --reclaim")
		mustRepair(t, m.Dir, "the history before that is dropped", "--reclaim")
		m.Start(release, smallQuota)
		want.CompactRevision, want.Hash = want.Revision, m.State().Hash
		requireState(t, c, want)
		m.Put("/churn", strings.Repeat("y", 100_000))
	})
}

func TestRepairOnlyDefragmentsInCluster(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3, smallQuota)
	leader := c.Leader()
	exhaustQuota(t, leader)
	leader.Compact()
	want, m := leader.State(), c.Members[0]
	if m == leader {
		m = c.Members[1]
	}
	m.CatchUp()
	m.Stop()
	m.Dir = etcdtest.Copy(t, m.Dir)
	trimBackends(t, m.Dir)

	files, size := memberContents(t, m.Dir), len(backendBytes(t, m.Dir))
	mustRepair(t, m.Dir, "etcdctl alarm disarm", "--reclaim")
	requireContents(t, m.Dir, files, result{})
	if after := len(backendBytes(t, m.Dir)); after >= size {
		t.Errorf("the db went from %d to %d bytes", size, after)
	}
	m.Start(etcdtest.V36, smallQuota)
	if diff := cmp.Diff(want.Keys, m.State().Keys); diff != "" {
		t.Errorf("the member serves other keys (-want +got):\n%s", diff)
	}
}
