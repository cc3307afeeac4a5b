package newfile

import (
	"errors"

	"golang.org/x/sys/unix"
)

// renameNew gives a file a name that must be free. Where the file system can do
// that in one step, a crash leaves no second name behind.
func renameNew(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if err == nil || errors.Is(err, unix.EEXIST) {
		return err
	}
	return linkNew(from, to)
}
