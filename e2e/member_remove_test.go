package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/wal"
)

// removalPlan is member remove among crashPlans.
var removalPlan = crashPlan{
	name: "removed members", from: etcdtest.V36, to: etcdtest.V36, lacksQuorum: true,
	command: []string{"member", "remove", fixtureM2 + "," + fixtureM3}, shows: "must never start again",
	make: func(t *testing.T, _ etcdtest.Release) specimen {
		m1, _, _ := fixtureTrio(t)
		return specimen{cluster: alone(m1)}
	},
}

func removeArgs(m *etcdtest.Member, dead []string, more ...string) []string {
	return slices.Concat(on(m, "member", "remove", "--yes", strings.Join(dead, ",")), more)
}

func idsOf(t *testing.T, members ...*etcdtest.Member) (ids []string) {
	for _, m := range members {
		ids = append(ids, idOf(t, m))
	}
	return ids
}

// loseAllBut kills the cluster, and leaves in it only its first members. The
// specimen has the state that these should serve once the dead are removed.
func loseAllBut(t *testing.T, c *etcdtest.Cluster, survivors int) (s specimen, dead []string) {
	dead = idsOf(t, c.Members[survivors:]...)
	s = killed(c)
	c.Members = c.Members[:survivors]
	s.state.Members = slices.DeleteFunc(s.state.Members, func(peer etcdtest.Peer) bool {
		return !slices.ContainsFunc(c.Members, func(m *etcdtest.Member) bool { return m.Name == peer.Name })
	})
	return s, dead
}

// requireCarriesOn requires sound files, the state, a restart and a new member.
func requireCarriesOn(t *testing.T, s specimen, release etcdtest.Release) {
	t.Helper()
	requireSound(t, s.cluster)
	requireOK(t, s.cluster, release)
	after := servesTwice(t, s.cluster, s.state, release)
	s.cluster.Start(release)
	newcomer := s.cluster.Join(release)
	if diff := cmp.Diff(after.Keys, newcomer.State().Keys); diff != "" {
		t.Errorf("the new member has other keys (-want +got):\n%s", diff)
	}
	s.cluster.Kill()
	requireSound(t, s.cluster)
}

func TestMemberRemoveThreeToOne(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, m := startPopulated(t, release, 3)
		lost := c.Members[1]
		s, dead := loseAllBut(t, c, 1)

		before := reading(t, m, release)
		mustExit(t, exitFine, removeArgs(m, dead)...)
		mustExit(t, exitFine, undoArgs(m)...)
		if diff := cmp.Diff(before, reading(t, m, release)); diff != "" {
			t.Fatalf("undo left another directory (-before +after):\n%s", diff)
		}

		requireSays(t, mustExit(t, exitFine, removeArgs(m, dead)...), "must never start again")
		requireSays(t, mustLeaveAlone(t, m.Dir, exitFine, removeArgs(m, dead)...), "Nothing to do")
		judgeCluster(t, exitProblem, dirsOf(lost, m)).hasStates(cluster.Foreign, cluster.Stopped).hasVersion(release.Minor())
		requireCarriesOn(t, s, release)
	})
}

func TestMemberRemoveFiveToTwo(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, fresh := startPopulated(t, release, 5)
		stale := c.Members[1]
		staleID := idOf(t, stale)
		stale.CatchUp()
		stale.Stop()
		fresh.Fill("/after/", 5, 8)
		s, dead := loseAllBut(t, c, 2)

		requireRefusal(t, fresh, removeArgs(fresh, dead), "accounted for", staleID)
		peers := peerFlags(saveReports(t, dirsOf(fresh, stale)))
		mustExit(t, exitFine, removeArgs(stale, dead, peers...)...)
		// A report made after the change serves as well as one made before.
		mustExit(t, exitFine, removeArgs(fresh, dead, peerFlags(saveReports(t, dirsOf(stale)))...)...)
		for _, m := range c.Members {
			mustExit(t, exitFine, undoArgs(m, peers...)...)
			mustExit(t, exitFine, removeArgs(m, dead, peers...)...)
		}
		requireCarriesOn(t, s, release)
	})
}

func TestMemberRemoveKeepsTheNewestWrites(t *testing.T) {
	t.Parallel()
	c, m1 := startPopulated(t, etcdtest.V36, 3)
	stale, learner := c.Members[2], c.JoinAsLearner(etcdtest.V36)
	ids := idsOf(t, c.Members...)
	stale.CatchUp()
	stale.Stop()
	m1.Put("/newest", "write")
	revision := m1.Status().Header.Revision
	etcdtest.Eventually(t, "the learner has the write", func() bool { return localStatus(t, learner).Header.Revision == revision })
	c.Kill()

	requireRefusal(t, stale, removeArgs(stale, ids[:2], learner.Dir), "could elect a leader without it", ids[2])
	requireRefusal(t, stale, removeArgs(stale, ids[:2], "--all-stopped"), "--all-stopped is not enough", ids[3])
	requireRefusal(t, learner, removeArgs(learner, ids[:3]), "no voter would remain")
}

func TestMemberRemoveRefusesDivergedSurvivors(t *testing.T) {
	t.Parallel()
	c, m1 := startPopulated(t, etcdtest.V37, 4, frequentSnapshots)
	m2 := c.Members[1]
	firstKept := purgeableHere(m2)
	m1.Fill("/later/", 300, 8)
	m2.CatchUp()
	dead := idsOf(t, c.Members[2:]...)
	c.Stop()
	// With the write still in the log, the change would be found as damage, without another member.
	m2.Dir = purgedCopy(t, m2, firstKept).Path
	m2.Dir = withStoredTextChanged(t, m2, "third", "THIRD")

	requireRefusal(t, m1, removeArgs(m1, dead, m2.Dir), "have diverged", "/key/000")
	requireRefusal(t, m1, removeArgs(m1, dead, peerFlags(saveReports(t, dirsOf(m2)))...), "have diverged")
}

func TestMemberRemoveWithOpenConfChange(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		c, m := startPopulated(t, release, 2)
		s, dead := loseAllBut(t, c, 1)
		change, err := proto.Marshal(&raftpb.ConfChange{
			Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(0xadd)),
			Context: []byte(`{"id":2781,"peerURLs":["` + etcdtest.FreeURL(t) + `"]}`),
		})
		must(t, err)
		d := damage.Open(t, m.Dir)
		d.Append(wal.EntryRecord, &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Term: &d.Term, Index: new(d.Last + 1), Data: change})

		requireRefusal(t, m, removeArgs(m, dead), "the outcome is open", "member add")
		// As the refusal advises.
		mustExit(t, exitFine, removeArgs(m, append(dead, "add"))...)
		requireCarriesOn(t, s, release)
	})
}

func TestMemberRemoveRefusesSurvivorThatMissedAConfChange(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V35, 4)
	fresh, stale, dead := c.Members[0], c.Members[1], idsOf(t, c.Members[2:]...)
	stale.Stop()
	fresh.AddLearner(etcdtest.FreeURL(t))
	c.Stop()
	requireRefusal(t, fresh, removeArgs(fresh, dead, stale.Dir), "its log lacks a conf change")
}
