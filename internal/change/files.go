package change

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/progress"
)

// Hook is told of each write before it is made, and fails it by returning an
// error. Tests use it to stand for a full disk, an I/O error or a kill.
type Hook func(op, path string) error

// files makes every write of this package.
type files struct {
	hook Hook
}

func (f files) do(op, path string, write func() error) error {
	var err error
	if f.hook != nil {
		err = f.hook(op, path)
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

// owner is who a file belongs to, and its mode.
type owner struct {
	uid, gid int
	mode     fs.FileMode
}

func ownerOf(path string) (owner, error) {
	info, err := os.Stat(path)
	if err != nil {
		return owner{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return owner{int(stat.Uid), int(stat.Gid), info.Mode().Perm()}, nil
}

func (o owner) withMode(mode fs.FileMode) owner {
	o.mode = mode
	return o
}

func self() owner { return owner{uid: -1, gid: -1, mode: 0o600} }

func (o owner) give(file *os.File) error {
	if err := file.Chown(o.uid, o.gid); err != nil {
		// A user may own a file whose group they are not in.
		if o.uid != os.Geteuid() || !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot give it to user %d, who owns its neighbours: %w", o.uid, unwrapPath(err))
		}
	}
	return file.Chmod(o.mode)
}

// create writes and syncs a new file, in place of any leftover of that name.
// After an error the file may be partial.
func (f files) create(path string, o owner, content func(io.Writer) error) error {
	if err := f.remove(path); err != nil {
		return err
	}
	var file *os.File
	err := f.do("create", path, func() (err error) {
		if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
		return o.give(file)
	})
	if file == nil {
		return err
	}
	if err == nil {
		err = f.do("write", path, func() error { return buffered(file, content) })
	}
	if err == nil {
		err = f.do("sync", path, file.Sync)
	}
	return errors.Join(err, file.Close())
}

// replace puts a new file at path atomically and durably.
func (f files) replace(path string, o owner, content func(io.Writer) error) error {
	if err := f.create(staged(path), o, content); err != nil {
		return err
	}
	return f.rename(staged(path), path)
}

// staged returns the name under which a file waits beside its target. etcd
// neither loads, purges nor deletes such a name.
func staged(path string) string { return path + ".etcdmend" }

func (f files) rename(from, to string) error {
	if err := f.do("rename", to, func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	return f.syncDir(filepath.Dir(to))
}

// remove does nothing where there is no file. The caller syncs the folder.
func (f files) remove(path string) error {
	if !exists(path) {
		return nil
	}
	return f.do("remove", path, func() error { return os.RemoveAll(path) })
}

func (f files) syncDir(path string) error {
	return f.do("syncdir", path, func() error {
		dir, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(dir.Sync(), dir.Close())
	})
}

// mkdir makes a private folder, and any that it lies in, durably.
func (f files) mkdir(path string, o owner) error {
	parent := filepath.Dir(path)
	if !exists(parent) {
		if err := f.mkdir(parent, o); err != nil {
			return err
		}
	}
	if !exists(path) {
		err := f.do("mkdir", path, func() error {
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
	return f.syncDir(parent)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// copyFrom writes the first size bytes of a file, or all of them if size is negative.
func copyFrom(w io.Writer, source string, size int64) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if size < 0 {
		size, err = io.Copy(w, file)
	} else {
		size, err = io.CopyN(w, file, size)
	}
	progress.Add(size) // only now, as a counting reader would stop the kernel from copying
	return err
}

func copyOf(source string) func(io.Writer) error {
	return func(w io.Writer) error { return copyFrom(w, source, -1) }
}

func buffered(file *os.File, content func(io.Writer) error) error {
	w := bufio.NewWriterSize(file, 256<<10)
	return errors.Join(content(w), w.Flush())
}
