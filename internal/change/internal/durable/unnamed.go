package durable

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// An unnamed file lies on a file system, but in no folder, and goes with its last handle. So a
// new db can be written where it will be needed, and leave no trace if the job stops or is killed.

// PathOf returns a path that leads this process to an open file. Once the file is closed, it may lead to another.
func PathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

// IsUnnamed reports whether a path leads to an unnamed file.
func IsUnnamed(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}

// HasItsRoom reports whether [Writer.Adopt] can give a file a name in a folder, and so needs no more room there.
func HasItsRoom(source, dir string) bool { return IsUnnamed(source) && disk.SameDevice(source, dir) }

// Adopt is [Writer.Create] for content that is also in the file at source. If that file
// is unnamed, and on the right file system, it gets the name and nothing is copied.
func (w Writer) Adopt(path string, o Owner, source string, content Content) error {
	if !IsUnnamed(source) {
		return w.Create(path, o, content)
	}
	file, err := os.OpenFile(source, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(w.name(file, path, o, content), file.Close())
}

func (w Writer) name(file *os.File, path string, o Owner, content Content) error {
	if err := w.Remove(path); err != nil {
		return err
	}
	var linkErr error
	err := w.Do("link", path, func() error {
		linkErr = link(file, path)
		if linkErr == nil {
			return o.give(file)
		}
		return linkErr
	})
	if linkErr != nil {
		return w.Create(path, o, content)
	}
	if err != nil {
		return err
	}
	return w.Do("sync", path, file.Sync)
}
