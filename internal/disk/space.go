// Package disk wraps the system calls for free space and for etcd's file locks.
package disk

import (
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// SpaceError means that a file system lacks room for a job not yet begun.
type SpaceError struct {
	Dir        string
	Need, Free uint64
}

func (e *SpaceError) Error() string {
	return fmt.Sprintf("%s has %s free, and this needs %s", e.Dir, humanize.IBytes(e.Free), humanize.IBytes(e.Need))
}

// Need returns a *SpaceError unless size bytes can be written in dir.
func Need(dir string, size int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return fmt.Errorf("free space in %s: %w", dir, err)
	}
	blocks := stat.Bavail
	if unix.Geteuid() == 0 {
		blocks = stat.Bfree
	}
	if free := blocks * uint64(stat.Bsize); free < uint64(size) {
		return &SpaceError{Dir: dir, Need: uint64(size), Free: free}
	}
	return nil
}

// NeedScratch is Need for a folder below the temporary directory.
func NeedScratch(dir string, size int64) error {
	if err := Need(dir, size); err != nil {
		return fmt.Errorf("%w; set TMPDIR to a place with more room", err)
	}
	return nil
}

// SameDevice reports whether two paths are known to lie on one file system.
func SameDevice(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

// SameFile reports whether two paths exist, and lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
