package disaster

import (
	"context"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// pageSize is bbolt's, which it takes from the machine.
var pageSize = os.Getpagesize()

func dbPath(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

func walPath(dir string) string { return filepath.Join(dir, "member", "wal") }

func glob(t etcdtest.T, elements ...string) []string {
	paths, err := filepath.Glob(filepath.Join(elements...))
	must(t, err)
	return paths
}

func segments(t etcdtest.T, dir string) []string { return glob(t, walPath(dir), "*.wal") }

func lastSegment(t etcdtest.T, dir string) string {
	paths := segments(t, dir)
	return paths[len(paths)-1]
}

func openDB(t etcdtest.T, path string) *snapdb.DB {
	db, err := snapdb.Open(path)
	must(t, err)
	return db
}

func readFile(t etcdtest.T, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func writeFile(t etcdtest.T, path string, content []byte) {
	must(t, os.WriteFile(path, content, 0o600))
}

// copyMember copies a data dir without its preallocated space.
func copyMember(t etcdtest.T, dir string) string {
	dir = etcdtest.Copy(t, dir)
	etcdtest.TrimDB(t, dbPath(dir))
	return dir
}

// trimMember takes the preallocated space out of a stopped member's data dir.
func trimMember(t etcdtest.T, dir string) { replaceDir(t, copyMember(t, dir), dir) }

func replaceDir(t etcdtest.T, source, dest string) {
	must(t, os.RemoveAll(dest))
	must(t, etcdtest.CopyTo(source, dest))
}

// dbOf returns the db of a source, which is a backup or a data dir.
func dbOf(t etcdtest.T, source string) string {
	info, err := os.Stat(source)
	must(t, err)
	if info.IsDir() {
		return dbPath(source)
	}
	return source
}

func zeroPage(t etcdtest.T, path string, id snapdb.PageID) {
	db := readFile(t, path)
	clear(page(db, int(id)))
	writeFile(t, path, db)
}

func appliedIndex(t etcdtest.T, dir string) uint64 {
	db := openDB(t, dbPath(dir))
	defer db.Close()
	state, err := db.ReadState()
	must(t, err)
	return state.ConsistentIndex
}

// placeOfEntry finds the record of an entry, or the end of a log that stops before it.
func placeOfEntry(t etcdtest.T, dir string, index uint64) (path string, offset int) {
	files, err := wal.List(walPath(dir))
	must(t, err)
	log, err := wal.ReadContext(context.Background(), files, nil)
	must(t, err)
	for entry, err := range log.Entries(index, index) {
		must(t, err)
		return files[entry.Segment].Path, int(entry.Offset)
	}
	last := log.Segments[len(log.Segments)-1]
	return last.Path, int(last.End)
}
