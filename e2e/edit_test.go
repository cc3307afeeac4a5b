package e2e

import (
	"context"

	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kballard/go-shellquote"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	brokenKey = "/registry/configmaps/shop/broken"
	// The manual's members.
	manualDirs = "cp1:/var/lib/etcd cp2:/var/lib/etcd cp3:/var/lib/etcd"
	manualURLs = "cp1=https://10.1.0.1:2380,cp2=https://10.1.0.2:2380,cp3=https://10.1.0.3:2380"
)

// proposeInVain leaves a leader that has lost its followers with an entry that it cannot commit.
func proposeInVain(t *testing.T, c *etcdtest.Cluster, key string) (leader *etcdtest.Member) {
	leader = c.Leader()
	leader.CatchUp()
	client := leader.Client()
	for _, m := range c.Members {
		if m != leader {
			m.Kill()
		}
	}
	if etcdtest.Sending(clientv3.OpPut(key, "never acknowledged")).Within(300*time.Millisecond, client) == nil {
		t.Fatal("a write was acknowledged without a quorum")
	}
	leader.Kill()
	return leader
}

// unequalLogs has three voters and a learner, with auth on. The first leader lags, and has a tail
// that the next has replaced. The learner lags too. The second leader has a tail of its own.
func unequalLogs(t *testing.T, release etcdtest.Release) specimen {
	c, m := startPopulated(t, release, 3)
	c.JoinAsLearner(release)
	m.Put(brokenKey, "garbage")
	m.EnableAuth()
	c.Members[3].Kill()
	first := proposeInVain(t, c, "/tail/replaced")
	others := slices.DeleteFunc(slices.Clone(c.Members[:3]), func(m *etcdtest.Member) bool { return m == first })
	others[0].Launch(release)
	others[1].Start(release)
	others[0].AwaitServing()
	others[0].Fill("/later/", 6, 8)
	state := others[0].State()
	proposeInVain(t, c, "/tail/kept")
	return specimen{cluster: c, state: state}
}

func corruptionCheck(release etcdtest.Release) string {
	if release.Minor() < "3.6" {
		return "--experimental-initial-corrupt-check"
	}
	return "--feature-gates=InitialCorruptCheck=true"
}

// startFrom starts the voters in turn, beginning at one of them, so that the first two elect a leader alone.
func startFrom(c *etcdtest.Cluster, first int, release etcdtest.Release, flags ...string) {
	voters := slices.Concat(c.Members[first:3], c.Members[:first])
	for _, m := range slices.Concat(c.Members[3:], voters[:2]) {
		m.Launch(release, flags...)
	}
	voters[0].AwaitServing()
	voters[2].Launch(release, flags...)
	for _, m := range c.Members {
		m.AwaitServing()
	}
}

// requireOneHistory requires that the voters serve one state, that it has every acknowledged key but
// brokenKey, and that a learner has those keys too. It stops the cluster, and returns that state.
func requireOneHistory(t *testing.T, c *etcdtest.Cluster, acknowledged []etcdtest.Key) etcdtest.State {
	t.Helper()
	c.Members[0].Put("/after-the-edit", "value")
	state := c.Members[0].State()
	requireState(t, &etcdtest.Cluster{Members: c.Members[:3]}, state)
	for _, key := range acknowledged {
		if key.Key != brokenKey && !slices.Contains(state.Keys, key) {
			t.Fatalf("the acknowledged %+v is gone", key)
		}
	}
	for _, learner := range c.Members[3:] {
		awaitDB(t, learner, state.Revision) // with auth on, a learner answers no call
	}
	c.Kill()
	judgeCluster(t, exitFine, dirsOf(c.Members...))
	return state
}

func hasKey(state etcdtest.State, name string) bool {
	return slices.ContainsFunc(state.Keys, func(key etcdtest.Key) bool { return key.Key == name })
}

// offlineEdit is a runbook, and how to see that it has worked.
type offlineEdit struct {
	heading string
	isMade  func(c *etcdtest.Cluster, before, after etcdtest.State) bool
}

var (
	deleteEdit = offlineEdit{"One key breaks the API server", func(_ *etcdtest.Cluster, _, after etcdtest.State) bool { return !hasKey(after, brokenKey) }}
	moveEdit   = offlineEdit{"The addresses changed", func(c *etcdtest.Cluster, _, after etcdtest.State) bool {
		return !slices.ContainsFunc(after.Members, func(p etcdtest.Peer) bool {
			return !slices.ContainsFunc(c.Members, func(m *etcdtest.Member) bool {
				return m.Name == p.Name && slices.Equal(p.PeerURLs, []string{m.PeerURL})
			})
		})
	}}
	offlineEdits = []offlineEdit{
		deleteEdit, moveEdit,
		{"The cluster is out of space", func(_ *etcdtest.Cluster, before, after etcdtest.State) bool {
			return after.CompactRevision >= before.Revision
		}},
		{"The root password is lost", func(_ *etcdtest.Cluster, before, after etcdtest.State) bool {
			return !after.AuthEnabled && len(after.Users) == len(before.Users)
		}},
	}
)

// command returns the runbook's command for a cluster. For a move, the members must have their new URLs.
func (e offlineEdit) command(t *testing.T, c *etcdtest.Cluster) []string {
	var urls []string
	for _, m := range c.Members {
		urls = append(urls, m.Name+"="+m.PeerURL)
	}
	return append(runbook(t, "edits.md", e.heading, manualDirs, shellquote.Join(dirsOf(c.Members...)...), manualURLs, strings.Join(urls, ","))[0], "--yes")
}

// readdress makes the first two members swap their addresses, and gives the rest new ones.
func readdress(t *testing.T, c *etcdtest.Cluster) {
	c.Members[0].PeerURL, c.Members[1].PeerURL = c.Members[1].PeerURL, c.Members[0].PeerURL
	for _, m := range c.Members[2:] {
		m.PeerURL = etcdtest.FreeURL(t)
	}
}

func TestEditsOnUnequalLogs(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		s := unequalLogs(t, release)
		for i, edit := range offlineEdits {
			t.Run(edit.heading, func(t *testing.T) {
				c := s.cluster.Clone(t)
				if edit.heading == moveEdit.heading {
					readdress(t, c)
				}
				mustExit(t, exitFine, edit.command(t, c)...)
				requireSays(t, mustExit(t, exitFine, edit.command(t, c)...), "Nothing to do")
				requireSound(t, c)
				startFrom(c, (i+slices.Index(minors, release))%3, release, corruptionCheck(release))
				after := requireOneHistory(t, c, s.state.Keys)
				if !edit.isMade(c, s.state, after) || hasKey(after, "/tail/replaced") {
					t.Errorf("the cluster serves %+v", after)
				}
				if diff := cmp.Diff(s.state.RaftConfig(), after.RaftConfig()); diff != "" {
					t.Errorf("the voters or the learner changed (-before +after):\n%s", diff)
				}
			})
		}
	})
}

func TestEditStaysInTheLog(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	c.Stop()
	requireSays(t, mustExit(t, exitFine, "db", "delete", "--yes", "--prefix", "/key/", m.Dir), "This deletes 3 keys from the cluster: /key/000, /key/002, /key/003")
	requireSays(t, mustExit(t, exitFine, "history", m.Dir, "/key/002"), "delete")
	must(t, os.Remove(backendPath(m)))
	mustExit(t, exitFine, "repair", "--yes", m.Dir)
	c.Start(etcdtest.V36)
	if keys := m.State().Keys; len(keys) != 1 || keys[0].Key != "/leased" {
		t.Errorf("etcd serves %+v", keys)
	}
}

func TestEditNeedsEveryMember(t *testing.T) {
	t.Parallel()
	m1, m2, m3 := fixtureTrio(t)
	deleteAll := []string{"db", "delete", "--yes", "--prefix", "/"}
	requireRefusal(t, m1, append(deleteAll, m1.Dir, m2.Dir), "Not given: m3")
	requireRefusal(t, m1, append(deleteAll, "--without=m2,m3", m1.Dir), "no quorum")
	requireRefusal(t, m1, append(deleteAll, "--key=/mistyped", m1.Dir, m2.Dir, m3.Dir), "no key matches /mistyped")
	requireRefusal(t, m1, append(deleteAll, "--without=m9", m1.Dir, m2.Dir), "m9 is not a member")
	requireRefusal(t, m1, []string{"member", "update", "--yes", "--peer-urls=m1=http://a:1,m2=http://a:1", m1.Dir, m2.Dir, m3.Dir}, "would both have")

	mustExit(t, exitFine, append(deleteAll, m1.Dir, m2.Dir, m3.Dir)...)
	requireRefusal(t, m1, []string{"undo", "--yes", "--all-stopped", m1.Dir, m2.Dir}, "must be given at once")
	mustExit(t, exitFine, "undo", "--discard", "--yes", m3.Dir)
	requireRefusal(t, m1, []string{"undo", "--yes", m1.Dir, m2.Dir, m3.Dir}, "does not end with it")
}

func TestEditWithAMemberTooFarBehind(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 3, frequentSnapshots)
	m.Put(brokenKey, "garbage")
	behind := c.Members[2]
	behind.CatchUp()
	behindID := idOf(t, behind)
	behind.Stop()
	m.FillSegment()
	passSnapshots(m)
	s := stopped(c)
	for _, fresh := range c.Members[:2] {
		must(t, os.Remove(memberFiles(t, fresh, "wal/*.wal")[0]))
	}
	requireSays(t, mustExit(t, exitProblem, deleteEdit.command(t, c)...), "too far behind", "replace member "+behindID, "--without")

	mustExit(t, exitFine, "db", "delete", "--yes", "--key", brokenKey, "--without", behind.Name, m.Dir, c.Members[1].Dir)
	startFrom(c, 2, etcdtest.V36)
	if hasKey(requireOneHistory(t, c, s.state.Keys), brokenKey) {
		t.Error("the key is still there")
	}
}

func TestReclaimInAClusterThatIsOutOfSpace(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 3, smallQuota)
	exhaustQuota(t, c.Leader())
	for _, m := range c.Members {
		m.CatchUp()
	}
	raised := func(sources []string) {
		t.Helper()
		if j := judgeCluster(t, exitProblem, sources).finds("cluster.alarm", "NOSPACE"); j.Verdict != "alarmed" || j.Alarms[0].Member == 0 {
			t.Fatal(j.run)
		}
	}
	raised(urlsOf(c.Members...))
	want := stopped(c).state
	raised(dirsOf(c.Members...))

	mustExit(t, exitFine, append([]string{"repair", "--reclaim", "--yes"}, dirsOf(c.Members...)...)...)
	c.Start(etcdtest.V35, smallQuota)
	c.Members[0].Put("/room-again", strings.Repeat("y", 100_000))
	requireOneHistory(t, c, want.Keys)
}

func TestEditUnderACorruptAlarm(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 1)
	m.Do("raise the alarm", func(ctx context.Context, client *clientv3.Client) error {
		raise := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_CORRUPT, MemberID: 1}
		_, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(ctx, raise)
		return err
	})
	c.Stop()
	requireRefusal(t, m, []string{"db", "delete", "--yes", "--key=/leased", m.Dir}, "etcd would reject")
}

func TestNameOfARemovedMemberIsNotTakenForItsSuccessor(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 2)
	m := c.Members[0]
	m.RemoveMember(c.Members[1].Status().Header.MemberId)
	m.Do("add a voter that never starts", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberAdd(ctx, []string{etcdtest.FreeURL(t)})
		return err
	})
	m.Kill()
	requireRefusal(t, m, []string{"member", "remove", "--yes", "m2", m.Dir}, "never started")
}
