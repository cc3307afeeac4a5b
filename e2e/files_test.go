package e2e

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func backendPath(m *etcdtest.Member) string {
	return filepath.Join(m.Dir, "member", "snap", "db")
}

// memberFiles returns what a pattern such as "snap/*.snap" matches, oldest
// first. It must match at least two files.
func memberFiles(t *testing.T, m *etcdtest.Member, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(m.Dir, "member", pattern))
	must(t, err)
	if len(paths) < 2 {
		t.Fatalf("%s has only %q for %s", m.Name, paths, pattern)
	}
	return paths
}

// fingerprint describes every name under dir: its mode, time and content.
func fingerprint(t *testing.T, dir string) map[string]string {
	t.Helper()
	prints := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var content []byte
		if !entry.IsDir() {
			content, err = os.ReadFile(path)
		}
		prints[path] = fmt.Sprintf("%v %v %d bytes, CRC %08x", info.Mode(), info.ModTime(), len(content), crc32.ChecksumIEEE(content))
		return err
	}))
	return prints
}

// mustLeaveAlone runs a command that may change nothing under dir.
func mustLeaveAlone(t *testing.T, dir string, exit int, args ...string) result {
	t.Helper()
	before := fingerprint(t, dir)
	r := mustExit(t, exit, args...)
	if diff := cmp.Diff(before, fingerprint(t, dir)); diff != "" {
		t.Fatalf("%s\nchanged the directory (-before +after):\n%s", r, diff)
	}
	return r
}
