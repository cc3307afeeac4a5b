package durable

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireFile(t *testing.T, path, want string) {
	t.Helper()
	if content, err := os.ReadFile(path); err != nil || string(content) != want {
		t.Fatalf("%s has %q, want %q: %v", path, content, want, err)
	}
}

func TestReplaceLeavesTheOldFileOrTheNew(t *testing.T) {
	order := []string{"create", "write", "sync", "rename", "syncdir"}
	for position, failing := range order {
		t.Run(failing, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			must(t, os.WriteFile(path, []byte("old"), 0o600))
			var ops []string
			w := Writer{Hook: func(op, _ string) error {
				ops = append(ops, op)
				if op == failing {
					return syscall.ENOSPC
				}
				return nil
			}}

			err := w.Replace(path, Self(), Bytes([]byte("new")))

			if !errors.Is(err, syscall.ENOSPC) || !slices.Equal(ops, order[:position+1]) {
				t.Fatalf("got %v after %q", err, ops)
			}
			want := "old"
			if failing == "syncdir" {
				want = "new"
			}
			requireFile(t, path, want)
			must(t, Writer{}.Replace(path, Self(), Bytes([]byte("again"))))
			requireFile(t, path, "again")
		})
	}
}

func TestCreateDoesNotWriteThroughALeftoverLink(t *testing.T) {
	dir := t.TempDir()
	path, other := filepath.Join(dir, "file"), filepath.Join(dir, "other")
	must(t, os.WriteFile(other, []byte("other"), 0o600))
	must(t, os.Symlink(other, path))

	must(t, Writer{}.Create(path, Self(), Bytes([]byte("new"))))

	requireFile(t, path, "new")
	requireFile(t, other, "other")
}

func TestMkdirSyncsEachNewFolder(t *testing.T) {
	root := t.TempDir()
	var synced []string
	w := Writer{Hook: func(op, path string) error {
		if op == "syncdir" {
			synced = append(synced, path)
		}
		return nil
	}}

	must(t, w.Mkdir(filepath.Join(root, "a", "b"), Self()))

	if want := []string{root, filepath.Join(root, "a")}; !slices.Equal(synced, want) {
		t.Errorf("synced %q, want %q", synced, want)
	}
}

// A link would leave a member's db with a second name after a kill.
func TestAdoptCopiesANamedFile(t *testing.T) {
	dir := t.TempDir()
	source, path := filepath.Join(dir, "source"), filepath.Join(dir, "file")
	must(t, os.WriteFile(source, []byte("content"), 0o600))

	must(t, Writer{}.Adopt(path, Self(), source, CopyOf(t.Context(), source)))

	must(t, os.Truncate(source, 1))
	requireFile(t, path, "content")
}
