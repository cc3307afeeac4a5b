package e2e

import (
	"slices"
	"testing"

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
	ahead.Fill("/missed/", 5, 8)
	backup, want := saveBackup(t, ahead), ahead.State().Data
	c.Stop()

	mustRefuseRecovery(t, behind.Dir, ahead.Dir+" has later writes", "--from", ahead.Dir)
	mustRefuseRecovery(t, behind.Dir, backup+" is newer", "--from", backup)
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

	if alone := mustRecover(t, leader.Dir); alone.Uncommitted != 1 {
		t.Fatalf("the put is not in the leader's log: %+v", alone)
	}
	requireRecovered(t, etcdtest.V36, want, mustRecover(t, leader.Dir, "--from", followers[0].Dir))
	mustRefuseRecovery(t, leader.Dir, "after a later election", "--from", backup)
}
