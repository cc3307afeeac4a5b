package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// hiddenByLag is a difference in the third member's backup, and the entries that name its row while that member is down.
type hiddenByLag struct {
	// before and between are done ahead of the two backups.
	before, between, meanwhile func(*etcdtest.Member)
	isThirdNewer               bool
	// names is in the refusal. showsInRows is set if the rows alone show the difference, as a report has them.
	names       string
	showsInRows bool
}

const lockLease, day = 6, 24 * 60 * 60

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
	inVain(m, func(ctx context.Context, c *clientv3.Client) error {
		_, roleErr := c.RoleAdd(ctx, "bob")
		_, userErr := c.UserAdd(ctx, "bob", "again")
		return errors.Join(roleErr, userErr)
	})
}

// inVain sends requests that etcd logs, and may refuse.
func inVain(m *etcdtest.Member, requests ...etcdtest.Request) {
	for _, request := range requests {
		m.Do("try a request", func(ctx context.Context, c *clientv3.Client) error {
			_ = request(ctx, c)
			return ctx.Err()
		})
	}
}

func differencesHiddenByLag() map[string]hiddenByLag {
	const refuses, admits = "stops a write that ran", "admits a write that did not run"
	addCarol := func(m *etcdtest.Member) { m.AddUser("carol", "/carol/") }
	grant, revoke := func(m *etcdtest.Member) { m.Grant(lockLease) }, func(m *etcdtest.Member) { m.Revoke(lockLease) }
	raise := func(m *etcdtest.Member) { setAlarm(m, etcdserverpb.AlarmRequest_ACTIVATE) }
	disarm := func(m *etcdtest.Member) { setAlarm(m, etcdserverpb.AlarmRequest_DEACTIVATE) }
	lockAndRevoke := func(m *etcdtest.Member) {
		inVain(m, etcdtest.Sending(clientv3.OpPut("/lock", "held", clientv3.WithLease(lockLease))), func(ctx context.Context, c *clientv3.Client) error {
			_, err := c.Revoke(ctx, lockLease)
			return err
		})
	}
	putAndDisarm := func(m *etcdtest.Member) {
		inVain(m, etcdtest.Sending(clientv3.OpPut("/put", "value")))
		disarm(m)
	}
	revokeBobsRight := func(m *etcdtest.Member) {
		etcdtest.Call(m, "revoke a permission", func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.RoleRevokePermission(ctx, "bob", "/bob/", "/bob0")
		})
	}
	grantAndDisarm := func(m *etcdtest.Member) {
		_ = grantFor(m, lockLease, day)
		disarm(m)
	}
	return map[string]hiddenByLag{
		"an alarm over a grant":                   {before: raise, between: disarm, meanwhile: grantAndDisarm, names: "lease"},
		"an auth revision beside refused entries": {before: addBob, between: addAndDeleteRole, meanwhile: addBobAgain, names: "evision"},
		"a missing lease":                         {before: addPlainBob, between: grant, meanwhile: lockAndRevoke, names: refuses},
		"an extra lease":                          {before: grant, between: revoke, meanwhile: lockAndRevoke, names: admits},
		"a missing alarm":                         {before: addPlainBob, between: raise, meanwhile: putAndDisarm, names: admits},
		"an extra alarm":                          {before: raise, between: disarm, meanwhile: putAndDisarm, names: refuses},
		"an extra permission":                     {before: addPlainBob, between: revokeBobsRight, meanwhile: addBobAgain, names: "bob", showsInRows: true},
		"a higher auth revision":                  {before: addBob, between: changeBobsPassword, meanwhile: changeBobsPassword, isThirdNewer: true, names: "evision"},
		"a lower auth revision":                   {before: addBob, between: addAndDeleteRole, meanwhile: addCarol, names: "evision"},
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
	c := restoreApart(t, etcdtest.V35, others, others, third)
	c.Upgrade(release)
	// The logs need a request in common. With auth on, the member with the higher auth revision must send it.
	sender := c.Members[0]
	if h.isThirdNewer {
		sender = c.Members[2]
	}
	sender.Apply(clientv3.OpDelete("/old/", clientv3.WithPrefix()))
	catchUp(c.Members...)
	c.Members[2].Stop()
	h.meanwhile(c.Members[0])
	c.Members[0].Put("/after", "value")
	c.Members[1].CatchUp()
	c.Stop()
	return c
}

func requireVerdictOnLag(t *testing.T, sources []string, isSeen, hasDifference bool) {
	t.Helper()
	switch {
	case !isSeen:
		judgeCluster(t, exitProblem, sources).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, "may hide that they differed")
	case hasDifference:
		judgeCluster(t, exitProblem, sources).hasVerdict(cluster.Diverged)
	default:
		judgeCluster(t, exitFine, sources)
	}
}

func (h hiddenByLag) require(t *testing.T, release etcdtest.Release) {
	for _, hasDifference := range []bool{false, true} {
		c := h.run(t, release, hasDifference)
		dirs := dirsOf(c.Members...)
		isSeenByFiles := hasDifference || release != etcdtest.V34
		requireVerdictOnLag(t, dirs, isSeenByFiles, hasDifference)
		requireVerdictOnLag(t, saveReports(t, dirs), h.showsInRows && hasDifference, hasDifference)
		for _, pair := range [][2]string{{dirs[2], dirs[0]}, {dirs[0], dirs[2]}} {
			if repair := repairArgs(pair[0], "--from", pair[1]); hasDifference {
				requireSays(t, mustLeaveAlone(t, pair[0], exitProblem, repair...), h.names)
			} else {
				mustLeaveAlone(t, pair[0], exitFine, repair...)
			}
		}
		c.Start(release)
		catchUp(c.Members...)
		inVain(c.Members[2], etcdtest.Sending(clientv3.OpPut("/through-the-third", "value")))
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

// A member's own clients cannot read these, so only the commands are asked.
func TestAddInVainHidesNoPasswordOrTTL(t *testing.T) {
	t.Parallel()
	for names, h := range map[string]hiddenByLag{
		"bob": {before: addPlainBob, between: changeBobsPassword, meanwhile: addBobAgain},
		"TTL": {before: addPlainBob, between: func(m *etcdtest.Member) { m.Grant(lockLease) }, meanwhile: func(m *etcdtest.Member) { _ = grantFor(m, lockLease, day/2) }},
	} {
		dirs := dirsOf(h.run(t, etcdtest.V36, true).Members...)
		requireSays(t, mustExit(t, exitProblem, slices.Concat([]string{"cluster"}, dirs)...), "diverged", names)
		requireSays(t, mustLeaveAlone(t, dirs[2], exitProblem, repairArgs(dirs[2], "--from", dirs[0])...), names)
		mustLeaveAlone(t, dirs[1], exitFine, repairArgs(dirs[1], "--from", dirs[0])...)
	}
}

func TestRunningMembersAreHeldToOneAuthRevision(t *testing.T) {
	t.Parallel()
	c := differencesHiddenByLag()["a lower auth revision"].run(t, etcdtest.V36, true)
	c.Start(etcdtest.V36)
	catchUp(c.Members...)
	login := []string{"cluster", "--user", "root:" + etcdtest.Password("root")}
	requireSays(t, mustExit(t, exitProblem, slices.Concat(login, urlsOf(c.Members...))...), "diverged", "auth revision")
}

func TestClusterDoubtsWhatDoesNoHarmYet(t *testing.T) {
	t.Parallel()
	compactTo := func(revision int64) func(*etcdtest.Member) {
		return func(m *etcdtest.Member) { inVain(m, etcdtest.Compaction(revision)) }
	}
	for doubt, h := range map[string]hiddenByLag{
		"Once auth is on":          {before: addPlainBob, between: addAndDeleteRole, meanwhile: func(*etcdtest.Member) {}},
		"is compacted to revision": {before: addPlainBob, between: compactTo(6), meanwhile: compactTo(3), isThirdNewer: true},
	} {
		judgeCluster(t, exitProblem, dirsOf(h.run(t, etcdtest.V36, true).Members...)).hasVerdict(cluster.Unproved).finds(cluster.NotCompared, doubt)
		requireAgree(t, h.run(t, etcdtest.V36, false).Members...)
	}
}

// The others have compacted their copy of the rotten row away. Only a txn that the follower has yet to get shows it.
func TestLaggingFollowerMustDecideTxnsAsItsPeersDid(t *testing.T) {
	t.Parallel()
	const release, key, value = etcdtest.V36, "/leader", "the-value-that-the-txn-compares"
	c := etcdtest.Start(t, release, 3, frequentSnapshots)
	follower, peer := c.Members[2], c.Members[0]
	peer.Grant(5)
	peer.Put("/once-leased", "value", clientv3.WithLease(5))
	peer.Put("/once-leased", "for good")
	for _, value := range []string{"the first", "the second", "the third"} {
		peer.Put("/counted", value)
	}
	peer.Compact()
	peer.Fill("/large/", 30, 600)
	peer.Put(key, value)
	first := purgeableHere(peer)
	catchUp(c.Members...)
	follower.Stop()
	isUnchanged := []clientv3.Cmp{clientv3.Compare(clientv3.Value(key), "=", value)}
	c.Leader().Apply(clientv3.OpTxn(isUnchanged, []clientv3.Op{clientv3.OpPut(key, "next")}, []clientv3.Op{clientv3.OpPut("/conflict", "seen")}))
	c.Leader().Put("/counted", "the fourth")
	c.Leader().Put("/later", "value")
	c.Leader().Compact()
	catchUp(c.Running()...)
	c.Stop()
	for _, m := range c.Members {
		m.Dir = purgedCopy(t, m, first).Path
	}
	repair := repairArgs(follower.Dir, "--from", peer.Dir)
	downgrade := append([]string{"downgrade", "--dry-run", "--target", "3.5"}, dirsOf(c.Members...)...)
	requireSays(t, mustExit(t, exitFine, repair...), showsNothing)
	mustExit(t, exitFine, downgrade...)

	miscounted := damage.Open(t, etcdtest.Copy(t, follower.Dir))
	flipVersion(miscounted, "the third")
	withBadPage := damage.Open(t, etcdtest.Copy(t, peer.Dir))
	dropEarlierCommits(withBadPage)
	withBadPage.ZeroPage(withBadPage.MiddleLeaf())
	rotValue(t, damage.Open(t, follower.Dir), value)
	for _, args := range [][]string{repair, downgrade, repairArgs(follower.Dir, "--from", withBadPage.Path), repairArgs(miscounted.Path, "--from", peer.Dir)} {
		requireSays(t, mustExit(t, exitProblem, args...), "otherwise than the later db has it")
	}
}

// Before 3.7 only the member that got a txn runs its reads, so only there can one of them make it fail.
func TestLagWithATxnThatFailedOnAReadDiverges(t *testing.T) {
	t.Parallel()
	for release, exit := range map[etcdtest.Release]int{etcdtest.V36: exitProblem, etcdtest.V37: exitFine} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			c := etcdtest.Start(t, release, 1)
			m := c.Members[0]
			m.Fill("/old/", 5, 10)
			m.Compact()
			follower := c.JoinAsLearner(release)
			follower.Stop()
			failing := clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpGet("/old/000", clientv3.WithRev(2)), clientv3.OpPut("/config", "refused")}, nil)
			if _, err := m.Client().Do(t.Context(), failing); err == nil {
				t.Fatal("the txn ran")
			}
			m.Put("/later", "value")
			c.Stop()
			mustExit(t, exit, "cluster", m.Dir, follower.Dir)
			mustExit(t, exit, repairArgs(follower.Dir, "--from", m.Dir)...)

			c.Start(release)
			has := func(key string) (isFound bool) {
				_ = follower.Try(time.Second, func(ctx context.Context, client *clientv3.Client) error {
					got, err := client.Get(ctx, key, clientv3.WithSerializable())
					isFound = err == nil && got.Count > 0
					return err
				})
				return isFound
			}
			etcdtest.Eventually(t, "the learner has caught up", func() bool { return has("/later") })
			if hasDiverged := has("/config"); hasDiverged != (exit == exitProblem) {
				t.Errorf("the learner has the refused write: %t", hasDiverged)
			}
		})
	}
}

// 3.5.9 runs a nested txn that lacks permission, and 3.6.18 does not.
func TestLaggingMemberGetsNoEntryThatAnUpgradeDecidesOtherwise(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V359, 3)
	m := c.Members[0]
	m.AddUser("app", "/app/")
	m.EnableAuth()
	catchUp(c.Members...)
	c.Members[2].Stop()
	m.CatchUp()
	must(t, m.As("app", etcdtest.Sending(txnOf(txnOf(clientv3.OpPut("/other", "value"))))))
	catchUp(c.Members[:2]...)
	c.Stop()
	dirs := dirsOf(c.Members...)

	mustExit(t, exitFine, append([]string{"cluster"}, dirs...)...)
	requireSays(t, mustExit(t, exitProblem, append([]string{"cluster", "--target", "3.6"}, dirs...)...), "cluster.lag-unsafe", "nested txn")
	mustExit(t, exitProblem, append([]string{"cluster", "--target", "3.6", "--remove", damage.Open(t, dirs[1]).MemberID.String()}, dirs...)...)
	mustExit(t, exitFine, append([]string{"downgrade", "--yes", "--target", "3.6"}, dirs...)...)
	c.Start(etcdtest.V36)
	if c.Members[2].CatchUp(); valuesOf(c.Members[2].State().Data, "/other")["/other"] != "value" {
		t.Error("the member that lagged lacks the acknowledged key")
	}
}
