package disaster

import (
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rows is the key bucket: each row's bytes, by its key.
type rows map[string]string

func (r rows) add(t etcdtest.T, path string) {
	db := openDB(t, path)
	defer db.Close()
	must(t, db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		r[string(item.Key)] = string(item.Value)
		return nil
	}))
}

// trueRows returns every row that one of the last commits had.
func (l *Life) trueRows(t etcdtest.T) rows {
	if l.rows == nil {
		l.rows = rows{}
		path := filepath.Join(t.TempDir(), "db")
		for _, commit := range l.commits {
			writeFile(t, path, commit)
			l.rows.add(t, path)
		}
	}
	return l.rows
}

// remains is what damage has left of the rows of a db.
type remains struct {
	// changedUnseen is set if a row that the log lacks has other bytes and still
	// decodes, as when a leaf loses an overflow page. bbolt has no checksum on
	// values, so nothing can tell.
	changedUnseen bool
	valueChanged  bool
	valuesGone    int
}

// inspect compares a damaged db with the true rows. It reads the tree first, and then
// every page, since a row that the tree has lost may survive in a free one.
func (l *Life) inspect(t etcdtest.T, s *Scene, truth rows) (left remains) {
	db, err := snapdb.Open(dbPath(s.Dir))
	if err != nil {
		db, err = snapdb.Carve(dbPath(s.Dir))
	}
	must(t, err)
	defer db.Close()

	// compare returns false for an item that is no row, or does not decode.
	compare := func(item *snapdb.Item) (kv snapdb.KeyValue, same, isRow bool) {
		want, known := truth[string(item.Key)]
		isRow = known && kv.Decode(item) == nil
		return kv, want == string(item.Value), isRow
	}
	inTree := snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}
	must(t, db.Scan(inTree, func(item *snapdb.Item) error {
		kv, same, isRow := compare(item)
		if isRow && !same {
			left.valueChanged = true
			left.changedUnseen = left.changedUnseen || kv.Main <= l.purgedRevision
		}
		return nil
	}))

	// Outside the tree a changed copy is fair, if a true one is there to contradict it.
	hasTrueCopy := map[snapdb.Revision]bool{}
	found := map[keyAt]bool{}
	must(t, db.ScanLoose(func(_ snapdb.PageID, item *snapdb.Item) error {
		kv, same, isRow := compare(item)
		if isRow && kv.Main <= l.purgedRevision {
			hasTrueCopy[kv.Revision] = hasTrueCopy[kv.Revision] || same
			found[keyAt{string(kv.Key), kv.Main}] = hasTrueCopy[kv.Revision]
		}
		return nil
	}))
	for _, key := range s.Want.Keys {
		isTrue, hasCopy := found[keyAt{key.Key, key.ModRevision}]
		if key.ModRevision <= l.purgedRevision && !isTrue {
			left.valuesGone++
			left.changedUnseen = left.changedUnseen || hasCopy
		}
	}
	return left
}

type keyAt struct {
	key      string
	revision int64
}

// leaf is a page of the key bucket, with its first and last revision.
type leaf struct {
	id          snapdb.PageID
	first, last int64
}

// keyLeaves lists the leaves in the tree of a sound db.
func keyLeaves(t etcdtest.T, path string) (leaves []leaf) {
	db := openDB(t, path)
	defer db.Close()
	revisionAt := map[int64]int64{}
	must(t, db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		revision, err := snapdb.ParseRevision(item.Key)
		revisionAt[item.Offset] = revision.Main
		return err
	}))
	// Only this scan says which page an item is in.
	must(t, db.ScanLoose(func(id snapdb.PageID, item *snapdb.Item) error {
		revision, inTree := revisionAt[item.Offset]
		if !inTree {
			return nil
		}
		if len(leaves) == 0 || leaves[len(leaves)-1].id != id {
			leaves = append(leaves, leaf{id: id, first: revision})
		}
		leaves[len(leaves)-1].last = revision
		return nil
	}))
	return leaves
}
