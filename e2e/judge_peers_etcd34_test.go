//go:build etcd34

package e2e

import (
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func TestEtcd34MemberRestoredWithoutTheBumpIsDisputed(t *testing.T) {
	t.Parallel()
	requireBumpIsCompared(t, etcdtest.V34)
}

// stopThirdEarly stops a member before some writes and a grant. With an idle tail, its last entries
// change no key, and are short of the next snapshot, so that they stay above its index.
func stopThirdEarly(hasIdleTail bool) func(m, third *etcdtest.Member) {
	return func(m, third *etcdtest.Member) {
		for range 2 {
			m.Put("/level", "value")
		}
		for i := 0; hasIdleTail && (i == 0 || third.Status().RaftIndex%11 < 5); i++ {
			m.Apply(etcdtest.FailingTxn(1))
			third.CatchUp()
		}
		third.CatchUp()
		third.Stop()
		m.Fill("/later/", 3, 10)
		m.Grant(9)
	}
}

func TestEtcd34FollowerThatLagsIsHeldToItsPeers(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V34, 1).Members[0]
	m.Fill("/old/", 10, 10)
	older := []string{saveBackup(t, m)}
	m.Grant(6)
	newer := []string{saveBackup(t, m)}
	m.Kill()
	repairThird := func(t *testing.T, exit int, backup []string, work func(m, third *etcdtest.Member)) result {
		dirs := runRestoredApart(t, etcdtest.V34, [3][]string{newer, newer, backup}, work)
		return mustLeaveAlone(t, dirs[2], exit, repairArgs(dirs[2], "--from", dirs[0], "--from", dirs[1])...)
	}

	t.Run("lacks a lease", func(t *testing.T) {
		requireSays(t, repairThird(t, exitProblem, older, stopThirdEarly(false)), "lacks lease 6")
	})
	// etcdutl 3.5 has left a term in the db, which 3.4 never updates.
	t.Run("is healthy", func(t *testing.T) {
		requireSays(t, repairThird(t, exitFine, newer, stopThirdEarly(true)), showsNothing)
	})
	// The peers' index is then inside the follower's log, and their leases are from beyond it.
	t.Run("missed only a grant", func(t *testing.T) {
		missGrant := func(m, third *etcdtest.Member) {
			m.Put("/level", "value")
			third.CatchUp()
			third.Stop()
			m.Grant(9)
		}
		requireSays(t, repairThird(t, exitFine, newer, missGrant), showsNothing)
	})
}

// The restore of 3.4 gives the founding IDs again, and leaves the old cluster's row of a removal in the db.
func TestEtcd34RemovalFromBeforeARestoreIsNone(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 3)
	first, third := c.Members[0], c.Members[2]
	id := third.Status().Header.MemberId
	third.Stop()
	first.CatchUp()
	first.RemoveMember(id)
	first.Put("/after-the-removal", "value")
	backup := saveBackup(t, first)
	c.Stop()
	for _, m := range c.Members {
		must(t, os.RemoveAll(m.Dir))
		restoreMemberWith34(t, backup, c, m)
	}
	c.Start(etcdtest.V34)
	first.Fill("/new/", 5, 10)
	catchUp(c.Members...)
	if got := third.Status().Header.MemberId; got != id {
		t.Fatalf("the ID is %x, not %x", got, id)
	}
	later := saveBackup(t, first)
	third.Stop()
	requireSays(t, mustLeaveAlone(t, third.Dir, exitFine, repairArgs(third.Dir, "--from", later)...), showsNothing)
}
