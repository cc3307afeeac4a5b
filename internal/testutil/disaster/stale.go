package disaster

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// split is a life that grew to three voters, of which one stopped before the others.
type split struct {
	staleDir  string
	freshDirs []string
	// staleState is what the stale voter last served, and lastState what the others did.
	staleState, lastState etcdtest.State
}

func (l *Life) splitUp() *split {
	if l.split != nil {
		return l.split
	}
	o := l.newOperator(l.t, rand.New(rand.NewPCG(l.number, disasterStream)), StaleMember)
	c := o.cluster
	o.member.Start(l.release)
	c.Join(l.release)
	c.Join(l.release)
	o.work()

	// The first member has the life's log, and the second one that begins with the leader's snapshot.
	stale := c.Members[l.number%2]
	stale.CatchUp()
	l.split = &split{staleState: stale.State()}
	stale.Stop()
	l.split.staleDir = copyMember(l.t, stale.Dir)

	fresh := c.Running()
	o.member = fresh[0]
	o.work()
	o.work()
	fresh[1].CatchUp()
	l.split.lastState = o.Want
	c.Stop()
	for _, m := range fresh {
		l.split.freshDirs = append(l.split.freshDirs, copyMember(l.t, m.Dir))
	}
	for _, m := range c.Members {
		must(l.t, os.RemoveAll(m.Dir))
	}
	return l.split
}

// leaveBehind gives a sound voter that lacks the cluster's last writes: alone, with a
// fresher peer, or with a fresher peer that has a bad page.
func (l *Life) leaveBehind(t etcdtest.T, random *rand.Rand, turn int) *Scene {
	split := l.splitUp()
	s := l.newScene(StaleMember, etcdtest.Copy(t, split.staleDir))
	s.Want = split.lastState
	s.Harmful = true
	s.Fallback = &Fallback{Data: split.staleState.Data}
	s.peerDir = pick(random, split.freshDirs...)
	s.note("a voter stopped at revision %d, and the others at %d", split.staleState.Revision, s.Want.Revision)

	isAlone, hasBadPage := turn%3 == 0, turn%3 == 2
	if isAlone {
		for _, key := range s.Want.Keys {
			if !slices.Contains(split.staleState.Keys, key) {
				s.Gone.Values++
			}
		}
		return s
	}
	s.From = filepath.Join(t.TempDir(), fresherPeer)
	must(t, etcdtest.CopyTo(s.peerDir, s.From))
	s.Fallback.Mentions = []string{fresherPeer}
	s.note("--from a fresher peer")
	if hasBadPage {
		lost := pick(random, leavesOf(t, dbPath(s.From), snapdb.KeyBucket)...)
		zeroPage(t, dbPath(s.From), lost.id)
		s.note("zeroed the peer's %s", lost)
	}
	return s
}

// fresherPeer is the name of the peer's data dir.
const fresherPeer = "fresher-peer"
