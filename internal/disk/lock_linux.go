package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// LockSegment takes the lock that etcd holds on a WAL segment, without waiting.
func LockSegment(file *os.File) error {
	return asLocked(unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
}

func unlockSegment(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

func segmentHeld(file *os.File) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// OpenElsewhere reports whether the kernel knows of another handle on the file,
// such as that of an etcd waiting for its lock. A write lease is granted only
// when there is none.
func OpenElsewhere(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing drops it too
	}
	return err == unix.EAGAIN //nolint:errorlint // a bare errno
}
