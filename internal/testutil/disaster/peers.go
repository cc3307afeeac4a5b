package disaster

import (
	"math/rand/v2"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Trio is the life of a cluster of three, whose first member has a purged log and
// a compacted db. Its disasters strike that member, and spare what only its db has.
type Trio struct{ life *Life }

// LiveWithPeers runs a cluster of three, and kills it.
func LiveWithPeers(t etcdtest.T, number uint64, release etcdtest.Release) Trio {
	t.Helper()
	p := newPlan(number, release)
	p.wholeLog, p.compactsLast = false, false
	p.lastCommits = 4
	l := live(t, p, 3)
	l.cluster.Kill()
	for _, m := range l.cluster.Members {
		trimMember(t, m.Dir)
	}
	return Trio{l}
}

// ZeroLeaf returns a copy of the cluster in which the first member lacks one leaf.
func (trio Trio) ZeroLeaf(t etcdtest.T, seed uint64) (*etcdtest.Cluster, *Scene) {
	c, s := trio.clone(t)
	zeroLeaf(t, s, rand.New(rand.NewPCG(seed, disasterStream)), trio.life.purgedRevision)
	return c, s
}

// CutPower returns a copy of the cluster in which the first member has lost so
// much of its last commits that etcd cannot start on it.
func (trio Trio) CutPower(t etcdtest.T, seed uint64) (*etcdtest.Cluster, *Scene) {
	l := trio.life
	random := rand.New(rand.NewPCG(seed, disasterStream))
	c, s := trio.clone(t)
	for !cannotBeOpened(t, dbPath(s.Dir)) || s.Gone.Values > 0 {
		s.Events = nil
		l.damageDB(t, s, func() []byte { return l.losePages(s, random) })
	}
	return c, s
}

func (trio Trio) clone(t etcdtest.T) (*etcdtest.Cluster, *Scene) {
	c := trio.life.cluster.Clone(t)
	s := trio.life.newScene(PowerCut, c.Members[0].Dir)
	s.Harmful = true
	return c, s
}
