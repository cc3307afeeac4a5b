// Package disk wraps the system calls for free space and for etcd's file locks.
package disk

import (
	"fmt"
	"math"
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
	if free := freeBytes(&stat, unix.Geteuid()); free < uint64(size) {
		return &SpaceError{Dir: dir, Need: uint64(size), Free: free}
	}
	return nil
}

func freeBytes(stat *unix.Statfs_t, uid int) uint64 {
	if uid == 0 { // some blocks are kept for root
		return stat.Bfree * uint64(stat.Bsize)
	}
	return stat.Bavail * uint64(stat.Bsize)
}

// RoomFor returns how much a folder's owner can still write in it. Some file systems do not say.
func RoomFor(dir string) (room int64, known bool) {
	var stat unix.Statfs_t
	owner, _ := OwnerOf(dir)
	if unix.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
		return 0, false
	}
	return int64(min(freeBytes(&stat, owner.UID), math.MaxInt64/2)), true
}

// Used returns the space that all files take on a folder's file system.
func Used(dir string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return 0
	}
	return int64(stat.Blocks-stat.Bfree) * int64(stat.Bsize) //nolint:unconvert // it has 32 bits on macOS
}

// Allocated returns the space that a file takes, or 0 if there is none.
func Allocated(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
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
