package disaster

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// bump is what etcd's guide for Kubernetes adds to the revision at a restore.
const bump = 1_000_000_000

// afterRestores take turns.
var afterRestores = [][]mistake{
	{(*operator).abandonHistory, (*operator).stop, (*operator).zeroRescuedLeaf},
	{(*operator).restoreWithBump, (*operator).stop, (*operator).emptyDB},
	{(*operator).restoreWithBump, (*operator).stop, (*operator).zeroLeaf},
	{(*operator).abandonHistory, (*operator).work, (*operator).stop, (*operator).zeroRescuedLeaf},
	{(*operator).restoreWithBump, (*operator).updateAsKubernetes, (*operator).stop, (*operator).emptyDB},
	{(*operator).abandonHistory, (*operator).churnAndCompact, (*operator).stop, (*operator).zeroRescuedLeaf},
}

func (l *Life) loseAfterRestore(t etcdtest.T, random *rand.Rand, turn int) *Scene {
	o := l.newOperator(t, random, Restores)
	o.commit(afterRestores[turn%len(afterRestores)])
	return o.Scene
}

// restoreWithBump leaves etcd running, and offers the backup.
func (o *operator) restoreWithBump() {
	flags := []string{"--bump-revision", strconv.Itoa(bump), "--mark-compacted"}
	if o.Release == etcdtest.V34 {
		flags = nil // Its etcdctl cannot bump.
	}
	age := o.random.IntN(len(o.life.backups))
	o.startRestored(o.life.backups[age], backupAges[age], flags...)
	o.work()
	o.From = o.restoredFrom
	o.note("with the flags %q; --from the restored backup", flags)
}

// updateAsKubernetes logs compares with raised revisions, which show the bump.
func (o *operator) updateAsKubernetes() {
	w := o.life.newWorkload(o.member)
	w.mark = "bumped"
	for range 4 * hotKeys {
		w.heartbeat()
	}
	for range 5 {
		name := w.newName("jobs") // the life has none of these
		w.swap(name, 0, clientv3.NoLease)
		w.update(name)
	}
	o.Want = o.member.State()
	o.hasLoggedBump = true
	o.note("Kubernetes updated objects")
}

func (o *operator) emptyDB() {
	must(o.t, os.Truncate(dbPath(o.Dir), 0))
	o.lostRows = true
	o.note("db truncated")
	// The files show a restore, and so that there may have been a bump. Only a compare shows its size.
	o.Gone.Bump = o.Want.Revision > bump && !o.hasLoggedBump
	o.Fallback = &Fallback{Data: withoutBump(o.Want.Data), Mentions: []string{"bump", "raise"}}
}

func withoutBump(data etcdtest.Data) etcdtest.Data {
	data.Revision %= bump
	data.Keys = slices.Clone(data.Keys)
	for i := range data.Keys {
		data.Keys[i].CreateRevision %= bump
		data.Keys[i].ModRevision %= bump
	}
	return data
}

// abandonHistory deletes a key, backs up, and restores the backup before to get the key
// back. It leaves etcd running, and offers a folder with the backups of both histories.
func (o *operator) abandonHistory() {
	o.rescued = pick(o.random, o.Want.Keys...)
	o.From = o.t.TempDir()
	m := o.member
	m.Start(o.Release)
	beforeDelete := filepath.Join(o.From, "1-restored.db")
	m.SaveBackup(beforeDelete)
	m.Apply(clientv3.OpDelete(o.rescued.Key))
	o.note("%s deleted", o.rescued.Key)
	// The less else was written, the fewer rows tell the two histories apart.
	if o.random.IntN(3) == 0 {
		o.work()
		o.note("clients wrote")
	}
	if o.random.IntN(4) > 0 {
		m.Compact()
		o.note("compacted")
	}
	m.SaveBackup(filepath.Join(o.From, "2-abandoned.db"))
	m.Kill()

	o.startRestored(beforeDelete, "earlier")
	o.Want = m.State()
}

// churnAndCompact leaves the db no row at the revisions where the two histories differ.
func (o *operator) churnAndCompact() {
	for count := range 30 {
		o.member.Put("/later/counter", strconv.Itoa(count))
	}
	o.member.Compact()
	o.work()
	o.note("one key churned, and compacted")
}

func (o *operator) zeroRescuedLeaf() {
	o.note("--from a folder with both backups")
	for _, leaf := range leavesOf(o.t, dbPath(o.Dir), snapdb.KeyBucket) {
		if leaf.first <= o.rescued.ModRevision && o.rescued.ModRevision <= leaf.last {
			zeroPage(o.t, dbPath(o.Dir), leaf.id)
			o.note("zeroed %s", leaf)
		}
	}
}
