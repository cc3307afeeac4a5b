package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

type ownership struct {
	uid, gid int
	mode     fs.FileMode
}

// As root this gives the data dir to another user. Otherwise only its modes are unusual.
func TestNewFilesTakeTheirNeighboursOwner(t *testing.T) {
	t.Parallel()
	uid, gid := os.Geteuid(), os.Getegid()
	if uid == 0 {
		uid, gid = 4321, 8765
	}
	want := func(path string, isDir bool) ownership {
		switch {
		case isDir:
			return ownership{uid, gid, 0o700}
		case strings.HasPrefix(path, "member"):
			return ownership{uid, gid, 0o640}
		default: // the journal is private
			return ownership{uid, gid, 0o600}
		}
	}
	for _, plan := range []crashPlan{editPlan, replayPlan, dropV2Plan} {
		t.Run(plan.name, func(t *testing.T) {
			t.Parallel()
			dir := etcdtest.Copy(t, plan.make(t, plan.from).first().Dir)
			eachName(t, dir, func(path string, info fs.FileInfo) {
				must(t, os.Chown(filepath.Join(dir, path), uid, gid))
				must(t, os.Chmod(filepath.Join(dir, path), want(path, info.IsDir()).mode))
			})
			for _, command := range [][]string{plan.command, {"undo"}} {
				mustExit(t, exitFine, leg{command: command}.on(dir)...)
				eachName(t, dir, func(path string, info fs.FileInfo) {
					stat := info.Sys().(*syscall.Stat_t)
					if got := (ownership{int(stat.Uid), int(stat.Gid), info.Mode().Perm()}); got != want(path, info.IsDir()) {
						t.Errorf("after %s, %s has %+v, want %+v", command[0], path, got, want(path, info.IsDir()))
					}
				})
			}
		})
	}
}

func eachName(t *testing.T, dir string, visit func(relative string, info fs.FileInfo)) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			visit(path, info)
		}
		return err
	}))
}
