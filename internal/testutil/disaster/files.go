package disaster

import (
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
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
