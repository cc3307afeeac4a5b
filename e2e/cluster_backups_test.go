package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// twoBackups returns an earlier and a later backup of one cluster.
func twoBackups(t *testing.T) (earlier, later string) {
	c := etcdtest.Start(t, etcdtest.V36, 1)
	defer c.Stop()
	m := c.Members[0]
	m.Fill("/early/", 5, 20)
	earlier = saveBackup(t, m)
	m.Fill("/late/", 2, 20)
	return earlier, saveBackup(t, m)
}

func TestMemberFromAnOlderBackupDoesNotPassAsLag(t *testing.T) {
	t.Parallel()
	earlier, later := twoBackups(t)
	for name, scene := range map[string]struct {
		backup  string
		exit    int
		verdict cluster.Verdict
	}{"older backup": {earlier, exitProblem, cluster.Diverged}, "control": {later, exitFine, cluster.OK}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := restoreApart(t, etcdtest.V36, []string{later}, []string{later}, []string{scene.backup})
			a, b, third := c.Members[0], c.Members[1], c.Members[2]
			judgeFiles := func() {
				dirs := dirsOf(a, b, third)
				judgeCluster(t, scene.exit, dirs).hasVerdict(scene.verdict)
				judgeCluster(t, scene.exit, saveReports(t, dirs)).hasVerdict(scene.verdict)
				mustLeaveAlone(t, third.Dir, scene.exit, repairArgs(third.Dir, "--from", a.Dir, "--from", b.Dir)...)
			}
			a.Launch(etcdtest.V36)
			b.Start(etcdtest.V36)
			a.AwaitServing()
			a.Put("/same", "value")
			catchUp(a, b)
			a.Stop()
			b.Stop()
			judgeFiles() // the third has yet to start

			c.Start(etcdtest.V36)
			c.AwaitVersion("3.6")
			catchUp(c.Members...)
			if isHarmed := third.State().Revision != a.State().Revision; isHarmed != (scene.exit == exitProblem) {
				t.Fatalf("the third member serves another revision: %t", isHarmed)
			}
			judgeCluster(t, scene.exit, []string{a.ClientURL, b.ClientURL, third.ClientURL}, "--wait", "20s").hasVerdict(scene.verdict)

			// More entries that write nothing than it lacks revisions, so that counting them would not do.
			third.Stop()
			for range 4 {
				a.Put("/same", "value")
				lease, err := a.Client().Grant(t.Context(), day)
				must(t, err)
				a.Revoke(lease.ID)
			}
			catchUp(a, b)
			c.Stop()
			judgeFiles()
		})
	}
}

func TestCommittedEntriesThatAQuorumLacksAreAtRisk(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	a, b, down := c.Members[0], c.Members[1], c.Members[2]
	a.Fill("/old/", 5, 20)
	catchUp(c.Members...)
	c.Stop()
	image := etcdtest.Copy(t, b.Dir)
	earlierReports := saveReports(t, dirsOf(b, down))
	a.Launch(etcdtest.V36)
	b.Start(etcdtest.V36)
	a.AwaitServing()
	a.Fill("/acknowledged/", 10, 20)
	catchUp(a, b)
	holderID, want := idOf(t, a), stopped(c).state.Revision
	judgeCluster(t, exitFine, dirsOf(a, b, down))
	judgeCluster(t, exitFine, dirsOf(a, b, down), "--remove", holderID)
	judgeCluster(t, exitProblem, append(earlierReports, a.Dir)).hasVerdict(cluster.Unproved).finds(cluster.CommitAtRisk, "different times")

	b.Dir = image // its disk is put back from a snapshot
	changing := damage.Open(t, etcdtest.Copy(t, image))
	changing.AppendRemoval(changing.Last+1, changing.MemberID) // which is not committed, and so keeps no member from being elected
	judgeCluster(t, exitProblem, []string{a.Dir, changing.Path, down.Dir}).finds(cluster.CommitAtRisk, "a quorum lacks it")
	judgeCluster(t, exitProblem, dirsOf(a, b, down)).hasVerdict(cluster.Degraded).finds(cluster.CommitAtRisk, a.Dir)
	judgeCluster(t, exitProblem, append(saveReports(t, dirsOf(a)), b.Dir, down.Dir)).finds(cluster.CommitAtRisk, "a quorum lacks it")
	requireSays(t, mustLeaveAlone(t, a.Dir, exitProblem, "downgrade", "--yes", "--target", "3.5", a.Dir, b.Dir, down.Dir), "a quorum lacks it")

	for _, holder := range []string{a.Dir, withoutDB(t, a)} {
		judgeCluster(t, exitProblem, []string{holder, b.Dir, down.Dir}, "--remove", holderID).finds(cluster.RemoveUnsafe, "at risk")
	}

	// Started without it, the others serve, and lack its writes.
	lacking := []*etcdtest.Member{b.At(t, etcdtest.Copy(t, b.Dir)), down}
	lacking[0].Launch(etcdtest.V36)
	lacking[1].Start(etcdtest.V36)
	catchUp(lacking...)
	judgeCluster(t, exitProblem, append(urlsOf(lacking...), a.Dir), "--remove", holderID).finds(cluster.RemoveUnsafe, "at risk")
	lacking[0].Kill()
	lacking[1].Kill()

	// The finding's next step.
	a.Launch(etcdtest.V36)
	b.Start(etcdtest.V36)
	b.CatchUp()
	if got := b.Status().Header.Revision; got != want {
		t.Fatalf("the member has caught up to revision %d, want %d", got, want)
	}
}

func withoutDB(t *testing.T, m *etcdtest.Member) string {
	d := damage.Open(t, etcdtest.Copy(t, m.Dir))
	d.Zero(damage.Place{File: d.DB}, 2*d.Meta().PageSize)
	return d.Path
}
