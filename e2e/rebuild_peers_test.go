package e2e

import (
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestRecoverRefusesAMemberThatItsSourcesHaveLeftBehind(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	ahead, behind := c.Members[0], c.Members[2]
	ahead.Fill("/shared/", 10, 8)
	behind.CatchUp()
	stale := behind.State().Data
	behind.Stop()
	repo := newArchive(t).location
	mustExit(t, exitFine, "repo", "save", "--repo", repo, behind.Dir)
	ahead.Grant(7)
	withLease := saveBackup(t, ahead)
	ahead.Fill("/missed/", 5, 8)
	backup, want := saveBackup(t, ahead), ahead.State().Data
	c.Stop()
	mustExit(t, exitFine, "repo", "save", "--repo", repo, ahead.Dir)

	mustRefuseRecovery(t, behind.Dir, ahead.Dir+" has later writes", "--from", ahead.Dir)
	mustRefuseRecovery(t, behind.Dir, backup+" is newer", "--from", backup)
	mustRefuseRecovery(t, behind.Dir, withLease+" is newer", "--from", withLease)
	mustRefuseRecovery(t, behind.Dir, repo+" has later writes", "--from", repo)
	noDB := damage.Open(t, etcdtest.Copy(t, behind.Dir))
	noDB.Remove(noDB.DB)
	mustRefuseRecovery(t, noDB.Path, backup+" is newer", "--from", backup)
	mustRefuseRecovery(t, noDB.Path, backup+" cannot stand in for the db", "--from", backup)
	requireRecovered(t, etcdtest.V36, stale, mustRecover(t, behind.Dir, "--from", ahead.Dir, "--accept-loss"))
	// The peer that stopped last may have more entries, but no more writes.
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, ahead.Dir, "--from", behind.Dir, "--from", c.Members[1].Dir, "--from", backup))
}

func TestRecoverLeavesOutWhatALaterLeaderReplaced(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 3)
	c.Members[0].Fill("/kept/", 10, 8)
	want := c.Members[0].State().Data
	leader := proposeInVain(t, c, "/replaced")
	followers := slices.DeleteFunc(slices.Clone(c.Members), func(m *etcdtest.Member) bool { return m == leader })
	for _, m := range followers {
		m.Launch(etcdtest.V36)
	}
	for _, m := range followers {
		m.AwaitServing()
	}
	backup := saveBackup(t, followers[0])
	c.Stop()

	if alone := mustRecover(t, leader.Dir, "--accept-unproved"); alone.Uncommitted != 1 {
		t.Fatalf("the put is not in the leader's log: %+v", alone)
	}
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, leader.Dir, "--from", followers[0].Dir))
	noDB := damage.Open(t, etcdtest.Copy(t, leader.Dir))
	noDB.Remove(noDB.DB)
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, noDB.Path, "--from", followers[0].Dir))
	mustRefuseRecovery(t, leader.Dir, "after a later election", "--from", backup)
}

func TestPeerThatIsOnlyAnElectionAheadGivesItsDB(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c := etcdtest.Start(t, release, 3, frequentSnapshots)
		m := c.Members[0]
		passSnapshots(m)
		firstKept := m.Status().RaftIndex
		passSnapshots(m)
		want := m.State()
		for _, member := range c.Members {
			member.CatchUp()
		}
		m.Kill()
		c.Stop()
		// The other two log an election, and that they have started.
		peer := c.Members[1]
		c.Members[2].Launch(release)
		peer.Start(release)
		peer.CatchUp()
		c.Stop()

		d := damage.Open(t, m.Dir)
		purge(d, firstKept)
		d.Remove(d.DB)
		mustExit(t, exitFine, repairArgs(m.Dir, "--from", peer.Dir)...)
		c.Start(release)
		requireState(t, c, want)
	})
}
