package durable

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// CreateUnnamed makes an unnamed file on the file system of a folder, and does not change the folder.
func CreateUnnamed(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	if !IsUnnamed(PathOf(file)) { // as without /proc
		return nil, errors.Join(errors.ErrUnsupported, file.Close())
	}
	return file, nil
}

func link(file *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, PathOf(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}
