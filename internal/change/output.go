package change

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// RequireOutside returns an error if path is in a folder that etcd reads, where
// a new file could change what it starts from.
func RequireOutside(path string, l *datadir.Layout) error {
	if l.Form != datadir.Directory {
		return nil
	}
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	for _, dir := range []string{l.SnapDir, l.WALDir} {
		if own, err := os.Stat(dir); err == nil && os.SameFile(own, folder) {
			return fmt.Errorf("--output: %s is among the member's own files; name a file elsewhere", path)
		}
	}
	return nil
}

// RequireNew returns an error if path is taken, or its folder does not exist.
func RequireNew(path string) error {
	if exists(path) {
		return Refuse("%s exists, and is never overwritten; name a new file", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	return nil
}

// WriteNew makes a file of about size bytes that appears whole or not at all,
// and never in place of another.
func WriteNew(path string, size int64, hook Hook, content func(io.Writer) error) error {
	f, dir := files{hook}, filepath.Dir(path)
	if err := RequireNew(path); err != nil {
		return err
	}
	if err := disk.Need(dir, size); err != nil {
		return Refuse("%v", err)
	}
	defer disk.Unfinished(staged(path))()
	err := f.create(staged(path), self(), content)
	if err == nil {
		err = f.do("rename", path, func() error { return renameNew(staged(path), path) })
	}
	if err != nil {
		_ = f.remove(staged(path)) // the error that matters is the first
		return notWritten(path+" was not written", err)
	}
	return errors.Join(f.remove(staged(path)), f.syncDir(dir))
}

// linkNew gives a file a name that must be free. A link fails if it is not;
// where the file system has no links, a rename has to do.
func linkNew(from, to string) error {
	err := os.Link(from, to)
	if err == nil || errors.Is(err, fs.ErrExist) || exists(to) {
		return err
	}
	return os.Rename(from, to)
}
