package e2e

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are members whose key bucket is a sound tree that holds the wrong bytes.

// keyLeaf is a leaf of the key bucket's tree.
type keyLeaf struct {
	id   snapdb.PageID
	rows []damage.Row
}

// keyLeaves needs rows that are much smaller than a page.
func keyLeaves(d *damage.Dir) (leaves []keyLeaf) {
	size := int64(d.Meta().PageSize)
	for _, row := range d.Rows(snapdb.KeyBucket) {
		if id := snapdb.PageID(row.Offset / size); len(leaves) == 0 || leaves[len(leaves)-1].id != id {
			leaves = append(leaves, keyLeaf{id: id})
		}
		last := &leaves[len(leaves)-1]
		last.rows = append(last.rows, row)
	}
	return leaves
}

func keyOfRow(t *testing.T, row damage.Row) string {
	var kv snapdb.KeyValue
	must(t, kv.Decode(&snapdb.Item{Key: row.Key, Value: row.Value}))
	return string(kv.Key)
}

// keepOldLeaves puts back those leaves of an earlier db whose pages bbolt has since happened to use again.
func keepOldLeaves(t *testing.T, d, earlier *damage.Dir) {
	file, size := backendBytes(t, d.Path), d.Meta().PageSize
	for _, leaf := range keyLeaves(earlier) {
		if _, content := pageContent(t, earlier, leaf.id); !bytes.Contains(file, content) {
			file = append(binary.LittleEndian.AppendUint64(file, uint64(len(file)/size)), content...)
		}
	}
	must(t, os.WriteFile(d.DB, file, 0o600))
}

// undoMerge finds a leaf that has taken in one row of its neighbour, and gives it its earlier content. It returns the key of that row.
func undoMerge(t *testing.T, d, earlier *damage.Dir) string {
	earlierLeaves := keyLeaves(earlier)
	for _, leaf := range keyLeaves(d) {
		own, taken := leaf.rows[:len(leaf.rows)-1], leaf.rows[len(leaf.rows)-1]
		i := slices.IndexFunc(earlierLeaves, func(old keyLeaf) bool {
			return slices.EqualFunc(old.rows, own, func(a, b damage.Row) bool { return bytes.Equal(a.Key, b.Key) })
		})
		if i >= 0 && i+1 < len(earlierLeaves) {
			place, _ := pageContent(t, d, leaf.id)
			_, content := pageContent(t, earlier, earlierLeaves[i].id)
			d.Overwrite(place, content)
			return keyOfRow(t, taken)
		}
	}
	t.Fatal("the compaction merged no leaf with its neighbour")
	return ""
}

func TestLeafFromBeforeAMergeLosesNoKey(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 400, 200)
	firstKept := purgeableHere(m)
	beforeDeletes := saveBackup(t, m)
	c.Stop()
	earlier := damage.Open(t, etcdtest.Copy(t, m.Dir))
	trimBackends(t, earlier.Path)

	// Every other leaf keeps only its last row, which the compaction moves to the leaf before.
	m.Start(etcdtest.V36, frequentSnapshots)
	for i, leaf := range keyLeaves(earlier) {
		first, last := keyOfRow(t, leaf.rows[0]), keyOfRow(t, leaf.rows[len(leaf.rows)-1])
		if i%2 == 1 && strings.HasPrefix(last, "/data/") {
			m.Apply(clientv3.OpDelete(first, clientv3.WithRange(last)))
		}
	}
	m.Put("/last", "value")
	m.Compact()
	afterCompaction := saveBackup(t, m)
	want := stopped(c).state.Data
	d := purgedCopy(t, m, firstKept)
	q := inquest{release: etcdtest.V36, want: want, dir: d.Path}
	q.from(beforeDeletes).from(afterCompaction).requireGreen(t)

	keepOldLeaves(t, d, earlier)
	if vanished := undoMerge(t, d, earlier); hasKey(servedFrom(t, d.Path, q.release), vanished) {
		t.Fatalf("etcd still serves %s", vanished)
	}
	t.Run("with the old pages and the log", func(t *testing.T) {
		q.requireSeen(t)
		q.requireWhole(t)
	})
	d.ZeroFreePages()
	t.Run("with a backup from before the deletes", q.from(beforeDeletes).requireWhole)
	t.Run("with a backup from after the compaction", q.from(afterCompaction).requireWhole)
}

// withOldLongValue returns a member whose key /big is older than its log, and a backup that is too.
func withOldLongValue(t *testing.T) (q inquest, d *damage.Dir, backup string) {
	c := etcdtest.Start(t, etcdtest.V36, 1, frequentSnapshots)
	m := c.Members[0]
	m.Fill("/data/", 30, 300)
	m.Put("/big", strings.Repeat("v", 5*os.Getpagesize()))
	m.Fill("/more/", 30, 300)
	m.Compact()
	backup = saveBackup(t, m)
	m.Fill("/in-neither/", 5, 20)
	firstKept := purgeableHere(m)
	// This leaves no free page with another copy of the value.
	defragment(m)
	want := stopped(c).state.Data
	d = purgedCopy(t, m, firstKept)
	q = inquest{release: etcdtest.V36, want: want, dir: d.Path}
	q.from(backup).requireGreen(t)
	return q, d, backup
}

func TestLeafInsideAValueIsDamage(t *testing.T) {
	t.Parallel()
	q, d, backup := withOldLongValue(t)
	_, leaf := pageContent(t, d, pageOfRow(d, snapdb.KeyBucket, "/data/002"))
	overflow := pageOfRow(d, snapdb.KeyBucket, "/big") + 2
	d.Overwrite(d.Page(overflow), append(binary.LittleEndian.AppendUint64(nil, uint64(overflow)), leaf...))

	q.requireHarm(t)
	q.requireSeen(t)
	q.requireHonest(t, `/big|revision`)
	t.Run("with a backup", q.from(backup).requireWhole)
}

func TestZeroedSectorInAValueComesFromAnOlderBackup(t *testing.T) {
	t.Parallel()
	q, d, backup := withOldLongValue(t)
	d.Zero(d.Page(pageOfRow(d, snapdb.KeyBucket, "/big")+2).Plus(sectorSize), sectorSize)

	q.requireHarm(t)
	q.from(backup).requireWhole(t)
}
