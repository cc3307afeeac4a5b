package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// LockDB takes the lock that bbolt takes to write, without waiting.
func LockDB(file *os.File) error { return flock(file, unix.LOCK_EX) }

// Unlock drops a file's locks and closes it. Closing alone would leave them
// with any child that is between fork and exec.
func Unlock(file *os.File) error {
	return errors.Join(flock(file, unix.LOCK_UN), unlockSegment(file), file.Close())
}

// DBLocked reports whether a writer has the backend open. It never waits.
func DBLocked(path string) (bool, error) { return probe(path, flockHeld) }

// SegmentLocked reports whether etcd has the WAL segment open. It never waits.
func SegmentLocked(path string) (bool, error) { return probe(path, segmentHeld) }

func probe(path string, held func(*os.File) bool) (bool, error) {
	// O_NONBLOCK keeps a FIFO from hanging the open.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	return held(file), file.Close()
}

func flockHeld(file *os.File) bool {
	err := flock(file, unix.LOCK_SH)
	if err == nil {
		_ = flock(file, unix.LOCK_UN) // closing drops it too
	}
	return errors.Is(err, ErrLocked)
}

func flock(file *os.File, how int) error {
	return asLocked(unix.Flock(int(file.Fd()), how|unix.LOCK_NB))
}

func asLocked(err error) error {
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EACCES) {
		return ErrLocked
	}
	return err
}

// Duplicate returns a second handle that shares the first one's locks.
func Duplicate(file *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
