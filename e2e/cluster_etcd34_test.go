//go:build etcd34

package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34ClusterTables(t *testing.T) {
	t.Parallel()
	c := laggingAccounts(t, etcdtest.V34)
	requireVerdictOnLag(t, dirsOf(c.Members...), false, false)
	requireFindsRowFaults(t, c, rowFaults(t))

	// 3.4 stores these leases without moving its consistent index.
	c.Start(etcdtest.V34)
	m1, m3 := c.Members[0], c.Members[2]
	m1.Put("/last-write", "value")
	m3.CatchUp()
	m3.Stop()
	m1.Revoke(keptLease)
	m1.Grant(revokedLease)
	c.Stop()
	requireAgree(t, c.Members...)

	// Each member keeps its own salts after an upgrade.
	c.Upgrade(etcdtest.V35)
	catchUp(c.Members...)
	c.Stop()
	requireAgree(t, c.Members...)
	judgeCluster(t, exitFine, dirsOf(c.Members...)).hasVersion("3.5").finds(cluster.NotCompared, "3.4 has salted")
}

func TestEtcd34ClusterKilledWhileLeasesAndRolesChange(t *testing.T) {
	t.Parallel()
	requireAgreeAfterKills(t, etcdtest.V34)
}

func TestEtcd34ClusterThatIsIdleSinceACompaction(t *testing.T) {
	t.Parallel()
	requireIdleClusterOK(t, etcdtest.V34)
}

func TestEtcd34LagHidesNoDifference(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a missing lease", "an extra permission"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			differencesHiddenByLag()[name].require(t, etcdtest.V34)
		})
	}
}

// Each member of 3.4 salts a password itself, so only the auth revision shows that one has an old one.
func TestEtcd34MemberWithAnOldPasswordHasDiverged(t *testing.T) {
	t.Parallel()
	h := hiddenByLag{before: addBob, between: changeBobsPassword, meanwhile: func(*etcdtest.Member) {}}
	// A start adds entries, and 3.4 leaves its index before them.
	startedAgain := func(c *etcdtest.Cluster) []*etcdtest.Member {
		c.Start(etcdtest.V34)
		catchUp(c.Members...)
		c.Stop()
		return c.Members
	}
	requireAgree(t, startedAgain(h.run(t, etcdtest.V34, false))...)
	judgeCluster(t, exitProblem, dirsOf(startedAgain(h.run(t, etcdtest.V34, true))...)).finds(cluster.AuthDiverges, "auth revision")
}
