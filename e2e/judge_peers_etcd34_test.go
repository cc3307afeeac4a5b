//go:build etcd34

package e2e

import (
	"context"
	"os"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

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

// A rolling upgrade stalls with the last member down, and is then rolled back.
func TestEtcd34LaggingMemberGetsNoEntryThatItsReleaseMisreads(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V34, 3)
	m := c.Members[0]
	m.EnableAuth()
	catchUp(c.Members...)
	for _, upgraded := range c.Members[:2] {
		upgraded.Stop()
		upgraded.Start(etcdtest.V35)
	}
	catchUp(c.Members...)
	c.Members[2].Stop()
	m.AddUser("app", "/app/")
	etcdtest.Call(m, "auth status", func(ctx context.Context, client *clientv3.Client) (*clientv3.AuthStatusResponse, error) {
		return client.AuthStatus(ctx)
	})
	m.Put("/later", "value")
	catchUp(c.Members[:2]...)
	c.Stop()
	onAll := func(c *etcdtest.Cluster, args ...string) []string { return append(args, dirsOf(c.Members...)...) }

	requireSays(t, mustExit(t, exitProblem, onAll(c, "cluster")...), "cluster.lag-unsafe", "empty password")
	requireSays(t, mustExit(t, exitProblem, onAll(c, "check", "--target", "3.4.23")...), "cluster.lag-unsafe", "auth_status")
	mustExit(t, exitFine, onAll(c, "check", "--target", "3.5")...)
	t.Run("etcd dies", func(t *testing.T) {
		untouched := c.Clone(t)
		untouched.Launch(etcdtest.V34)
		defer untouched.Kill()
		etcdtest.Eventually(t, "the member that lags to die", func() bool { return untouched.Members[2].Said("not implemented") })
	})
	for name, mend := range map[string]func(*testing.T, *etcdtest.Cluster){
		"downgrade": func(t *testing.T, c *etcdtest.Cluster) {
			mustExit(t, exitFine, onAll(c, "downgrade", "--yes", "--target", "3.4.23")...)
		},
		"snapshot": func(t *testing.T, c *etcdtest.Cluster) {
			mustExit(t, exitFine, append([]string{"snapshot", "--yes"}, dirsOf(c.Members[:2]...)...)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			mended := c.Clone(t)
			mend(t, mended)
			mustExit(t, exitFine, onAll(mended, "check", "--target", "3.4.23")...)
			mended.Start(etcdtest.V34)
			defer mended.Kill()
			if mended.Members[2].CatchUp(); !mended.Members[2].State().Users["app"].LogsIn {
				t.Error("the user cannot log in on the member that lagged")
			}
		})
	}
}
