// Package newfile writes the new files that a user asks for: backups, exports and
// reports. It never overwrites one.
package newfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// RequireOutside returns an error if path is in a folder that etcd reads, where
// a new file could change what it starts from.
func RequireOutside(path string, l *datadir.Layout) error {
	if l.Form != datadir.Directory {
		return nil
	}
	if folder := filepath.Dir(path); disk.SameFile(folder, l.SnapDir) || disk.SameFile(folder, l.WALDir) {
		return fmt.Errorf("%s is among the member's own files; name a file elsewhere", path)
	}
	return nil
}

// RequireNew returns an error if path is taken, or its folder does not exist.
func RequireNew(path string) error {
	if durable.Exists(path) {
		return refusal.New(refusal.OutputExists, "%s exists, and is never overwritten; name a new file", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("the output's folder: %w", err)
	}
	return nil
}

// Write makes a file of about size bytes that appears whole or not at all,
// and never in place of another.
func Write(path string, size int64, hook job.Hook, content func(io.Writer) error) error {
	return write(path, size, hook, "", content)
}

// Adopt is Write for a scratch file. If that lies unnamed on the same file system, nothing is copied.
func Adopt(ctx context.Context, path, source string, hook job.Hook) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	size := info.Size()
	if durable.HasItsRoom(source, filepath.Dir(path)) {
		size = 0
	}
	return write(path, size, hook, source, durable.CopyOf(ctx, source))
}

func write(path string, size int64, hook job.Hook, source string, content durable.Content) error {
	f := durable.Writer{Hook: hook}
	dir := filepath.Dir(path)
	if err := RequireNew(path); err != nil {
		return err
	}
	if err := disk.Need(dir, size); err != nil {
		return refusal.New(refusal.NoSpace, "%v", err)
	}
	defer disk.Unfinished(durable.Staged(path))()
	err := f.Adopt(durable.Staged(path), durable.Self(), source, content)
	if err == nil {
		err = f.Do("rename", path, func() error { return renameNew(durable.Staged(path), path) })
	}
	if err != nil {
		_ = f.Remove(durable.Staged(path)) // the error that matters is the first
		return durable.NotWritten(path+" was not written", err)
	}
	return errors.Join(f.Remove(durable.Staged(path)), f.SyncDir(dir))
}

// WriteBytes is Write for content that is in memory.
func WriteBytes(path string, hook job.Hook, content []byte) error {
	return Write(path, int64(len(content)), hook, durable.Bytes(content))
}

// linkNew gives a file a name that must be free. A link fails if it is not;
// where the file system has no links, a rename has to do.
func linkNew(from, to string) error {
	err := os.Link(from, to)
	if err == nil || errors.Is(err, fs.ErrExist) || durable.Exists(to) {
		return err
	}
	return os.Rename(from, to)
}
