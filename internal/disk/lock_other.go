//go:build !linux

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// LockSegment takes the lock that etcd holds on a WAL segment, without waiting.
func LockSegment(file *os.File) error { return flock(file, unix.LOCK_EX) }

func unlockSegment(*os.File) error { return nil }

func segmentHeld(file *os.File) bool { return flockHeld(file) }

// Holder returns the process that has bbolt's lock on a file. Only Linux can tell.
func Holder(string) (pid int, name string) { return 0, "" }
