package disaster

import (
	"cmp"
	"math/rand/v2"
	"os"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// operator makes a sequence of mistakes on a stopped member. First etcd may run in
// some unusual way, which moves the oracle. Then files are lost, and something
// may try to start etcd on the rest.
type operator struct {
	*Scene
	t       etcdtest.T
	random  *rand.Rand
	cluster *etcdtest.Cluster
	member  *etcdtest.Member

	runs int
	// hasUnloggedWrites is set if the db has writes from a run on another WAL.
	hasUnloggedWrites bool
	// rescued is the deleted key that a restore brought back.
	rescued etcdtest.Key
	// hasLoggedBump is set if a compare in the log has a bumped revision.
	hasLoggedBump bool
	// lostAllRecent is set if the WAL is gone, and the db is an old one.
	lostAllRecent bool
}

type mistake func(*operator)

// Sequences of runs, and of losses. Repeats make one more likely.
var (
	histories = [][]mistake{
		nil, nil, nil,
		{(*operator).forceNewCluster},
		{(*operator).forceNewCluster, (*operator).restore},
		{(*operator).restore},
		{(*operator).restore, (*operator).forceNewCluster},
		{(*operator).addPeer},
		{(*operator).addPeer},
		{(*operator).forgetWALDir},
		{(*operator).forgetWALDir},
	}
	losses = [][]mistake{
		{(*operator).deleteDB},
		{(*operator).deleteDB},
		{(*operator).deleteDB, (*operator).deleteSnaps},
		{(*operator).putBackOldDB},
		{(*operator).putBackOldDB},
		{(*operator).putBackOldDB, (*operator).deleteSnaps},
		{(*operator).zeroLeaf},
		{(*operator).zeroLeaf},
		{(*operator).zeroLeaf, (*operator).deleteSnaps},
		{(*operator).zeroLeaf, (*operator).deleteWAL},
		{(*operator).deleteSnaps},
		{(*operator).deleteWAL},
		{(*operator).deleteWAL, (*operator).deleteSnaps},
		{(*operator).keepOnlyOldestDB},
	}
)

func (l *Life) newOperator(t etcdtest.T, random *rand.Rand, family Family) *operator {
	c := l.cluster.Clone(t)
	m := c.Members[0]
	return &operator{Scene: l.newScene(family, m.Dir), t: t, random: random, cluster: c, member: m}
}

func (l *Life) makeMistakes(t etcdtest.T, random *rand.Rand) *Scene {
	o := l.newOperator(t, random, Mistakes)
	o.commit(pick(random, histories...))
	// Such a db is the only trace of those writes. Without it, no file shows them.
	if o.hasUnloggedWrites {
		return o.Scene
	}
	o.commit(pick(random, losses...))
	if random.IntN(3) == 0 {
		o.tryToStart()
	}
	o.offerSource()
	return o.Scene
}

func (o *operator) commit(mistakes []mistake) {
	for _, commit := range mistakes {
		commit(o)
	}
}

func (o *operator) deleteDB() {
	must(o.t, os.Remove(dbPath(o.Dir)))
	o.lostRows = true
	o.note("db deleted")
}

func (o *operator) deleteSnaps() {
	for _, path := range glob(o.t, o.Dir, "member", "snap", "*.snap") {
		must(o.t, os.Remove(path))
	}
	o.note(".snap files deleted")
}

// deleteWAL loses no write, since the member was stopped cleanly.
func (o *operator) deleteWAL() {
	for _, path := range glob(o.t, cmp.Or(o.WALDir, walPath(o.Dir)), "*") {
		must(o.t, os.Remove(path))
	}
	// etcd would begin a new log, and drop its entries as applied already.
	o.Harmful = true
	o.note("WAL deleted")
}

func (o *operator) zeroLeaf() { zeroLeaf(o.t, o.Scene, o.random, 0) }

func (o *operator) putBackOldDB() {
	if o.restoredFrom != "" {
		o.replaceDB(o.restoredFrom, "restored")
		// Its index is from the old cluster, and far ahead of the new log.
		o.Harmful = true
		return
	}
	age := o.random.IntN(len(o.life.backups))
	o.replaceDB(o.life.backups[age], backupAges[age])
}

// keepOnlyOldestDB leaves .snap files as the one sign that there was more. A
// restored member has none that show it, and so keeps its WAL.
func (o *operator) keepOnlyOldestDB() {
	if o.restoredFrom != "" {
		o.putBackOldDB()
		return
	}
	o.replaceDB(o.life.backups[0], backupAges[0])
	o.deleteWAL()
	o.lostAllRecent = true
}

func (o *operator) replaceDB(backup, name string) {
	writeFile(o.t, dbPath(o.Dir), readFile(o.t, backup))
	o.lostRows = true
	o.note("the %s backup copied over the db", name)
}

func (o *operator) offerSource() {
	dice := o.random.IntN(10)
	switch {
	case dice < 3:
	case o.lostAllRecent:
		// Any source that is newer than the .snap files would pass for the whole state.
	case o.peerDir != "":
		o.From = o.peerDir
		o.note("--from the peer")
	case o.restoredFrom != "" && (o.lostRows || dice < 7):
		// With its rows gone, nothing could tell the right backup from another.
		o.From = o.restoredFrom
		o.note("--from the restored backup")
	default:
		o.life.offerBackup(o.t, o.Scene, o.random, !o.lostRows)
	}
}
