package disaster

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// leaf is a page in the tree of a bucket.
type leaf struct {
	id       snapdb.PageID
	firstRow string
	// The rest is set in the key bucket: the first and last revision, and the keys written.
	first, last int64
	keys        []string
}

func (l leaf) String() string {
	return fmt.Sprintf("leaf %d, with revisions %d to %d", l.id, l.first, l.last)
}

// leavesOf lists the leaves of a bucket of a sound db. One that lies inside the page of buckets has none.
func leavesOf(t etcdtest.T, path string, bucket snapdb.Bucket) (leaves []leaf) {
	db := openDB(t, path)
	defer db.Close()
	inTree := map[int64]bool{}
	must(t, db.Scan(snapdb.Scan{Bucket: bucket}, func(item *snapdb.Item) error {
		inTree[item.Offset] = true
		return nil
	}))
	// Only this scan says which page an item is in.
	must(t, db.ScanLoose(func(id snapdb.PageID, item *snapdb.Item) error {
		if !inTree[item.Offset] {
			return nil
		}
		var kv snapdb.KeyValue
		if bucket == snapdb.KeyBucket {
			must(t, kv.Decode(item))
		}
		if len(leaves) == 0 || leaves[len(leaves)-1].id != id {
			leaves = append(leaves, leaf{id: id, firstRow: string(item.Key), first: kv.Main})
		}
		current := &leaves[len(leaves)-1]
		current.last = kv.Main
		current.keys = append(current.keys, string(kv.Key))
		return nil
	}))
	return leaves
}

// withOverflow returns a page of a db together with the pages that it continues over.
func withOverflow(db []byte, id snapdb.PageID) []byte {
	const overflowAt = 12
	start := int(id) * pageSize
	pages := 1 + int(binary.LittleEndian.Uint32(db[start+overflowAt:]))
	return db[start : start+pages*pageSize]
}

// renumbered returns a copy of a page as bbolt would have written it to another place.
func renumbered(content []byte, id snapdb.PageID) []byte {
	content = bytes.Clone(content)
	binary.LittleEndian.PutUint64(content, uint64(id))
	return content
}

// staleLeaf is an earlier version of a leaf of the last commit.
type staleLeaf struct {
	leaf
	content []byte
}

// earlierVersions lists what a lost write could leave of the leaves of a bucket.
//
// bbolt writes each version of a leaf to a free page, which now and then is where an
// earlier version lay. Each version here gets the page number that makes it such a case.
// It begins with the same row, unless it has no parent that could object.
func (l *Life) earlierVersions(t etcdtest.T, bucket snapdb.Bucket) []staleLeaf {
	if versions, known := l.staleLeaves[bucket]; known {
		return versions
	}
	last := readFile(t, dbPath(l.crashed))
	current := leavesOf(t, dbPath(l.crashed), bucket)
	var versions []staleLeaf
	path := filepath.Join(t.TempDir(), "db")
	for _, db := range l.earlierDBs(t) {
		writeFile(t, path, db)
		for _, old := range leavesOf(t, path, bucket) {
			position := slices.IndexFunc(current, func(now leaf) bool { return now.firstRow == old.firstRow || len(current) == 1 })
			if position < 0 {
				continue
			}
			now := current[position]
			content := renumbered(withOverflow(db, old.id), now.id)
			room := withOverflow(last, now.id)
			isListed := slices.ContainsFunc(versions, func(v staleLeaf) bool { return bytes.Equal(v.content, content) })
			if len(content) <= len(room) && !bytes.Equal(content, room) && !isListed {
				versions = append(versions, staleLeaf{now, content})
			}
		}
	}
	if l.staleLeaves == nil {
		l.staleLeaves = map[snapdb.Bucket][]staleLeaf{}
	}
	l.staleLeaves[bucket] = versions
	return versions
}

// earlierDBs returns the db at earlier moments. A backup has each page in its place.
func (l *Life) earlierDBs(t etcdtest.T) (dbs [][]byte) {
	for _, backup := range l.backups {
		dbs = append(dbs, readFile(t, backup))
	}
	return append(dbs, l.commits[:len(l.commits)-1]...)
}
