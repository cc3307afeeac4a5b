package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// hiddenByLag is a difference in the third member's backup, and the entries that name its row while that member is down.
type hiddenByLag struct {
	// before and between are done ahead of the two backups.
	before, between, meanwhile func(*etcdtest.Member)
	isThirdNewer               bool
	names                      string
}

const lockLease = 6

func addPlainBob(m *etcdtest.Member) { m.AddUser("bob", "/bob/") }

func addAndDeleteRole(m *etcdtest.Member) {
	etcdtest.Call(m, "add a role", func(ctx context.Context, c *clientv3.Client) (any, error) { return c.RoleAdd(ctx, "brief") })
	etcdtest.Call(m, "delete it", func(ctx context.Context, c *clientv3.Client) (any, error) { return c.RoleDelete(ctx, "brief") })
}

func changeBobsPassword(m *etcdtest.Member) {
	etcdtest.Call(m, "change a password", func(ctx context.Context, c *clientv3.Client) (any, error) {
		return c.UserChangePassword(ctx, "bob", "new")
	})
}

func addBobAgain(m *etcdtest.Member) {
	m.Do("add bob in vain", func(ctx context.Context, c *clientv3.Client) error {
		_, _ = c.RoleAdd(ctx, "bob")
		_, _ = c.UserAdd(ctx, "bob", "again")
		return ctx.Err()
	})
}

func differencesHiddenByLag() map[string]hiddenByLag {
	addCarol := func(m *etcdtest.Member) { m.AddUser("carol", "/carol/") }
	return map[string]hiddenByLag{
		"a lease that is used and revoked": {
			before:  addPlainBob,
			between: func(m *etcdtest.Member) { m.Grant(lockLease) },
			meanwhile: func(m *etcdtest.Member) {
				m.Put("/lock", "held", clientv3.WithLease(lockLease))
				m.Revoke(lockLease)
			},
			names: "lease",
		},
		"a permission of a role that is added in vain": {
			before: addPlainBob,
			between: func(m *etcdtest.Member) {
				etcdtest.Call(m, "revoke a permission", func(ctx context.Context, c *clientv3.Client) (any, error) {
					return c.RoleRevokePermission(ctx, "bob", "/bob/", "/bob0")
				})
			},
			meanwhile: addBobAgain, names: "bob",
		},
		"a higher auth revision": {before: addBob, between: addAndDeleteRole, meanwhile: addCarol, isThirdNewer: true, names: "evision"},
		"a lower auth revision":  {before: addBob, between: addAndDeleteRole, meanwhile: addCarol, names: "evision"},
	}
}

// run returns the stopped cluster. Without the difference, all three have the newer backup.
func (h hiddenByLag) run(t *testing.T, release etcdtest.Release, hasDifference bool) *etcdtest.Cluster {
	m := etcdtest.Start(t, min(release, etcdtest.V35), 1).Members[0]
	m.Fill("/old/", 5, 10)
	h.before(m)
	third := []string{saveBackup(t, m)}
	h.between(m)
	others := []string{saveBackup(t, m)}
	m.Kill()
	if !hasDifference {
		third = others
	} else if h.isThirdNewer {
		third, others = others, third
	}
	c := restoreApart(t, [3][]string{others, others, third})
	c.Upgrade(release)
	// A put through the member with the higher auth revision runs on all.
	if h.isThirdNewer {
		c.Members[2].Put("/level", "value")
	} else {
		c.Members[0].Put("/level", "value")
	}
	catchUp(c.Members...)
	c.Members[2].Stop()
	h.meanwhile(c.Members[0])
	c.Members[0].Put("/after", "value")
	c.Members[1].CatchUp()
	c.Stop()
	return c
}

func (h hiddenByLag) require(t *testing.T, release etcdtest.Release) {
	for _, hasDifference := range []bool{false, true} {
		c := h.run(t, release, hasDifference)
		dirs := dirsOf(c.Members...)
		repair := repairArgs(dirs[2], "--from", dirs[0], "--from", dirs[1])
		if hasDifference {
			requireSays(t, mustExit(t, exitProblem, slices.Concat([]string{"cluster"}, dirs)...), "diverged", h.names)
			judgeCluster(t, exitProblem, saveReports(t, dirs)).hasVerdict(cluster.Diverged)
			requireSays(t, mustLeaveAlone(t, dirs[2], exitProblem, repair...), h.names)
		} else {
			requireAgree(t, c.Members...)
			mustLeaveAlone(t, dirs[2], exitFine, repair...)
		}
		c.Start(release)
		catchUp(c.Members...)
		c.Members[2].Put("/through-the-third", "value")
		catchUp(c.Members...)
		if diff := cmp.Diff(c.Members[0].State().Data, c.Members[2].State().Data); (diff != "") != hasDifference {
			t.Errorf("with the difference: %t, yet etcd serves this one: %q", hasDifference, diff)
		}
		c.Kill()
	}
}

func TestLagHidesNoDifference(t *testing.T) {
	t.Parallel()
	for name, h := range differencesHiddenByLag() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h.require(t, etcdtest.V36)
		})
	}
}

func TestUserAddedInVainHidesNoPassword(t *testing.T) {
	t.Parallel()
	c := hiddenByLag{before: addPlainBob, between: changeBobsPassword, meanwhile: addBobAgain}.run(t, etcdtest.V36, true)
	dirs := dirsOf(c.Members...)
	requireSays(t, mustExit(t, exitProblem, slices.Concat([]string{"cluster"}, dirs)...), "bob")
	requireSays(t, mustLeaveAlone(t, dirs[2], exitProblem, repairArgs(dirs[2], "--from", dirs[0])...), "bob")
	mustLeaveAlone(t, dirs[1], exitFine, repairArgs(dirs[1], "--from", dirs[0])...)
}

func TestRunningMembersAreHeldToOneAuthRevision(t *testing.T) {
	t.Parallel()
	c := differencesHiddenByLag()["a lower auth revision"].run(t, etcdtest.V36, true)
	c.Start(etcdtest.V36)
	catchUp(c.Members...)
	login := []string{"cluster", "--user", "root:" + etcdtest.Password("root")}
	requireSays(t, mustExit(t, exitProblem, slices.Concat(login, urlsOf(c.Members...))...), "diverged", "auth revision")
}
