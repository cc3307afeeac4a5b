package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAdoptNamesAnUnnamedFile(t *testing.T) {
	dir := t.TempDir()
	file, err := CreateUnnamed(dir)
	must(t, err)
	defer file.Close()
	_, err = file.WriteString("content")
	must(t, err)
	if names, err := os.ReadDir(dir); err != nil || len(names) > 0 {
		t.Fatalf("the folder has %v: %v", names, err)
	}
	path, owner := filepath.Join(dir, "file"), Self()
	owner.Mode = 0o640

	must(t, Writer{}.Adopt(path, owner, PathOf(file), func(io.Writer) error { return errors.New("it was copied") }))

	requireFile(t, path, "content")
	if got, err := OwnerOf(path); err != nil || got.Mode != owner.Mode {
		t.Errorf("it has the mode %v: %v", got.Mode, err)
	}
}

// A file that has lost its name cannot be linked again.
func TestAdoptCopiesWhatItCannotLink(t *testing.T) {
	dir := t.TempDir()
	file, err := os.CreateTemp(dir, "")
	must(t, err)
	defer file.Close()
	_, err = file.WriteString("content")
	must(t, errors.Join(err, os.Remove(file.Name())))
	path := filepath.Join(dir, "file")

	must(t, Writer{}.Adopt(path, Self(), PathOf(file), CopyOf(t.Context(), PathOf(file))))

	requireFile(t, path, "content")
}
