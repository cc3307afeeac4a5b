// Package durable writes files so that they survive a crash. Only package change
// and those below it can import it.
package durable

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// Slack is the room to keep for the journal's own file, and for bbolt to grow.
const Slack = 1 << 20

// Content writes the bytes of a file.
type Content = func(io.Writer) error

// Writer tells its hook of each write before it makes it.
type Writer struct {
	Hook job.Hook
}

// Do makes one write, and names it in any error.
func (w Writer) Do(op, path string, write func() error) error {
	var err error
	if w.Hook != nil {
		err = w.Hook(op, path)
	}
	if err == nil {
		err = write()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", op, path, unwrapPath(err))
	}
	return nil
}

func unwrapPath(err error) error {
	if pathErr, ok := err.(*fs.PathError); ok { //nolint:errorlint // only the outermost repeats our path
		return pathErr.Err
	}
	return err
}

// Owner is who a file belongs to, and its mode.
type Owner struct {
	uid, gid int
	Mode     fs.FileMode
	// Attributes are the extended ones.
	Attributes map[string][]byte
}

// OwnerOf returns the owner and mode of a file.
func OwnerOf(path string) (Owner, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Owner{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return Owner{uid: int(stat.Uid), gid: int(stat.Gid), Mode: info.Mode().Perm()}, nil
}

// Self is the user of this process, with a private mode.
func Self() Owner { return Owner{uid: -1, gid: -1, Mode: 0o600} }

// User is another user, with their own group and a private mode.
func User(uid int) Owner {
	o := Owner{uid: uid, gid: -1, Mode: 0o600}
	if found, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		o.gid, _ = strconv.Atoi(found.Gid) // it is a number on Unix
	}
	return o
}

// IsRoot reports whether the owner is root.
func (o Owner) IsRoot() bool { return o.uid == 0 }

func (o Owner) give(file *os.File) error {
	if err := file.Chown(o.uid, o.gid); err != nil {
		// A user may own a file whose group they are not in.
		if o.uid != os.Geteuid() || !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot give it to user %d, who owns its neighbours: %w", o.uid, unwrapPath(err))
		}
	}
	return errors.Join(disk.SetAttributes(file, o.Attributes), file.Chmod(o.Mode))
}

// Create writes and syncs a new file, in place of any leftover of that name.
// After an error the file may be partial.
func (w Writer) Create(path string, o Owner, content Content) error {
	return w.create(path, o, func(file *os.File) error { return Buffered(file, content) })
}

func (w Writer) create(path string, o Owner, fill func(*os.File) error) error {
	if err := w.Remove(path); err != nil {
		return err
	}
	var file *os.File
	err := w.Do("create", path, func() (err error) {
		if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		return o.give(file)
	})
	if file == nil {
		return err
	}
	if err == nil {
		err = w.Do("write", path, func() error { return fill(file) })
	}
	if err == nil {
		err = w.Do("sync", path, file.Sync)
	}
	return errors.Join(err, file.Close())
}

// Replace puts a new file at path atomically and durably.
func (w Writer) Replace(path string, o Owner, content Content) error {
	if err := w.Create(Staged(path), o, content); err != nil {
		return err
	}
	return w.Rename(Staged(path), path)
}

// Staged returns the name under which a file waits beside its target. etcd
// neither loads, purges nor deletes such a name.
func Staged(path string) string { return path + ".etcdmend" }

// Rename also syncs the folder.
func (w Writer) Rename(from, to string) error {
	if err := w.Do("rename", to, func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	return w.SyncDir(filepath.Dir(to))
}

// Link gives a file a second name, in place of any leftover of that name. It reports false
// where the file system does not allow that. The caller syncs the folder.
func (w Writer) Link(from, to string) (isLinked bool, err error) {
	if err := w.Remove(to); err != nil {
		return false, err
	}
	err = w.Do("link", to, func() error {
		file, err := filepath.EvalSymlinks(from)
		isLinked = err == nil && os.Link(file, to) == nil
		return nil
	})
	return isLinked, err
}

// Remove does nothing where there is no file. The caller syncs the folder.
func (w Writer) Remove(path string) error {
	if !Exists(path) {
		return nil
	}
	return w.Do("remove", path, func() error { return os.RemoveAll(path) })
}

// SyncDir makes the names in a folder durable.
func (w Writer) SyncDir(path string) error {
	return w.Do("syncdir", path, func() error {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(dir.Sync(), dir.Close())
	})
}

// Mkdir makes a private folder, and any that it lies in, durably.
func (w Writer) Mkdir(path string, o Owner) error {
	parent := filepath.Dir(path)
	if !Exists(parent) {
		if err := w.Mkdir(parent, o); err != nil {
			return err
		}
	}
	if !Exists(path) {
		err := w.Do("mkdir", path, func() error {
			if err := os.Mkdir(path, 0o700); err != nil {
				return err
			}
			if os.Geteuid() != 0 {
				return nil
			}
			return os.Lchown(path, o.uid, o.gid)
		})
		if err != nil {
			return err
		}
	}
	return w.SyncDir(parent)
}

// Exists reports whether a name is taken, if only by a dangling link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// NearestExisting returns a folder, or else the nearest one above it that exists.
func NearestExisting(dir string) string {
	for !Exists(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

// Bytes returns content that is in memory.
func Bytes(content []byte) Content {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

// Buffered writes content to a file in large pieces.
func Buffered(file *os.File, content Content) error {
	w := bufio.NewWriterSize(file, 256<<10)
	return errors.Join(content(w), w.Flush())
}

// Denied reports whether err is for want of write access.
func Denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

// NotWritten is a refusal, unless the job lacked access or was cancelled.
func NotWritten(outcome string, cause error) error {
	cancelled := errors.Is(cause, context.Canceled) || errors.Is(cause, context.DeadlineExceeded)
	if cancelled || Denied(cause) {
		return fmt.Errorf("%s: %w", outcome, cause)
	}
	return refusal.New(refusal.WriteFailed, "%s: %v", outcome, cause)
}
