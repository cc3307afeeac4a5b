package e2e

import (
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/membershippb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func peerFlags(reports []string) (flags []string) {
	for _, path := range reports {
		flags = append(flags, "--peer", path)
	}
	return flags
}

func undoArgs(m *etcdtest.Member, flags ...string) []string {
	return on(m, append([]string{"undo", "--yes"}, flags...)...)
}

func TestPeersRollBackHostByHost(t *testing.T) {
	t.Parallel()
	s := oneOfThreeLagging(t, etcdtest.V36)
	c, dirs := s.cluster, dirsOf(s.cluster.Members...)
	original := peerFlags(saveReports(t, dirs))
	downgradeAll := func() {
		for _, m := range c.Members {
			// Until the last is done, --target names the member that is left out.
			judgeCluster(t, exitProblem, saveReports(t, dirs), "--target=3.5").finds(cluster.TargetBlocked, m.Name+".json")
			mustExit(t, exitFine, downgradeArgs(m, etcdtest.V35, original...)...)
		}
		judgeCluster(t, exitFine, saveReports(t, dirs), "--target=3.5").hasVersion("3.5").isStable(true)
	}

	downgradeAll()
	changed := peerFlags(saveReports(t, dirs))
	for _, m := range c.Members {
		mustExit(t, exitFine, undoArgs(m, changed...)...)
	}
	judgeCluster(t, exitFine, dirs, "--target=3.6").hasVersion("3.6")

	downgradeAll()
	judgeCluster(t, exitProblem, dirs[:2], "--target=3.5").finds(cluster.TargetBlocked, "not accounted for")
	untouched := c.Clone(t).Members[0]
	servesTwice(t, c, s.state, etcdtest.V35)
	requireRefusal(t, untouched, undoArgs(untouched, peerFlags(saveReports(t, dirs[1:]))...), "the same cannot be done on")

	c.Members[1].Launch(etcdtest.V35)
	c.Members[2].Start(etcdtest.V35)
	c.Members[1].AwaitServing()
	running := peerFlags(saveReports(t, dirs[1:], "--live"))
	requireRefusal(t, untouched, undoArgs(untouched, running...), "was running when its report was made")
	fresh := c.Members[0]
	requireRefusal(t, fresh, downgradeArgs(fresh, etcdtest.V34, running...), "was running when its report was made")
}

func TestPeersRefuseDowngradeForAll(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name, says string
		spoil      func(*testing.T, *etcdtest.Member)
	}{
		{"damaged", "damaged", corruptLog},
		{"diverged", "have diverged", alterValue},
		{"of another cluster", "belong", func(t *testing.T, m *etcdtest.Member) { m.Dir = fixtures.Copy(t, "v3.6") }},
		{"with an uncommitted version", "not known to be committed", func(t *testing.T, m *etcdtest.Member) {
			data, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{
				Header: &etcdserverpb.RequestHeader{ID: 1}, ClusterVersionSet: &membershippb.ClusterVersionSetRequest{Ver: "3.6.0"},
			})
			must(t, err)
			d := damage.Open(t, m.Dir)
			d.AppendEntry(d.Term, d.Last+1, data)
		}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m1, m2, m3 := fixtureTrio(t)
			c.spoil(t, m3)
			requireRefusal(t, m1, downgradeArgs(m1, etcdtest.V35, peerFlags(saveReports(t, dirsOf(m1, m2, m3)))...), c.says)
			requireRefusal(t, m1, slices.Concat(downgradeArgs(m1, etcdtest.V35), dirsOf(m2, m3)), c.says)
		})
	}
}

func TestDowngradeWithNoRewriteStillComparesTheMembers(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	requireSays(t, mustExit(t, exitFine, slices.Concat(downgradeArgs(m1, etcdtest.V36), dirsOf(m2, m3))...), "No rewrite is needed")
	mustExit(t, exitFine, downgradeArgs(m1, etcdtest.V36, peerFlags(saveReports(t, dirsOf(m1, m2, m3)))...)...)
	alterValue(t, m3)
	requireRefusal(t, m1, slices.Concat(downgradeArgs(m1, etcdtest.V36), dirsOf(m2, m3)), "have diverged")
	requireRefusal(t, m1, downgradeArgs(m1, etcdtest.V36, peerFlags(saveReports(t, dirsOf(m1, m2, m3)))...), "have diverged")
}

// alterValue changes a stored value in a member of the fixture v3.6-cluster.
func alterValue(t *testing.T, m *etcdtest.Member) {
	// With the write still in the log, the change would be found as damage, without another member.
	d := damage.Open(t, m.Dir)
	purge(d, d.Snapshot)
	m.Dir = withStoredTextChanged(t, m, "dddddddd", "DDDDDDDD")
}
