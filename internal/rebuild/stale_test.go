package rebuild

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// leavesOf returns the keys of the rows in each leaf of the key bucket.
func leavesOf(t *testing.T, content []byte) map[snapdb.PageID][]string {
	leaves := map[snapdb.PageID][]string{}
	must(t, openDB(t, content).DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		id := snapdb.PageID(item.Offset / int64(pageSize))
		leaves[id] = append(leaves[id], string(item.Key))
		return nil
	}))
	return leaves
}

// A leaf from before a compaction still has the rows that this removed, and lacks those that it took in from the next leaf.
func TestStaleLeafWithADeadRowDoesNotVouchForTheGapAfterIt(t *testing.T) {
	t.Run("deleted", func(t *testing.T) {
		requireGapsDoubted(t, func(l *life, key string) { l.apply(guarded(key, l.modified[key], deleteOp(key))) })
	})
	t.Run("replaced", func(t *testing.T) { requireGapsDoubted(t, func(l *life, key string) { l.update(key, "new") }) })
}

func requireGapsDoubted(t *testing.T, endRow func(l *life, key string)) {
	const keys = 400
	l, random := newLife(t), rand.New(rand.NewPCG(1, 1))
	for i := range keys {
		l.update(fmt.Sprint("/old/", i), strings.Repeat("v", 200))
	}
	backup, first := l.commit(), l.last()+1
	for _, i := range random.Perm(keys)[:keys*6/10] {
		endRow(l, fmt.Sprint("/old/", i))
	}
	l.update("/last", "value")
	l.compact(l.revision())
	l.update("/later", "value")
	var sound bytes.Buffer
	must(t, openDB(t, l.commit()).DB.WriteUsed(&sound))
	want := readContents(t, openDB(t, sound.Bytes()))

	tried := 0
	for id, rows := range leavesOf(t, sound.Bytes()) {
		for oldID, oldRows := range leavesOf(t, backup) {
			isDead := func(row string) bool { return !slices.Contains(rows, row) }
			hasTakenInRows := !slices.Contains(oldRows, rows[len(rows)-1])
			if oldRows[0] != rows[0] || !hasTakenInRows || !slices.ContainsFunc(oldRows, isDead) {
				continue
			}
			tried++
			db := bytes.Clone(sound.Bytes())
			const idSize = 8
			copy(pageOf(db, id)[idSize:], pageOf(backup, oldID)[idSize:])
			result, got := rebuilt(t, l.member(db, first))
			requireAdmitted(t, result, want, got)
			if result, got = rebuilt(t, l.member(db, first), backupOf(t, backup)); result.Proof() == proof.Lossy {
				t.Errorf("page %d: lossy, though the backup and the log have everything: %q", id, result.Sentences())
			}
			requireAdmitted(t, result, want, got)
		}
	}
	if tried == 0 {
		t.Fatal("the compaction merged no such leaf")
	}
}
