package disk

import (
	"bytes"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// User is who a file belongs to, or a process runs as.
type User struct{ UID, GID int }

// OwnerOf returns the owner of a file, if it exists.
func OwnerOf(path string) (User, bool) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return User{int(stat.Uid), int(stat.Gid)}, err == nil
}

// IsShutOut reports whether a file exists, and its mode keeps this user from reading or writing it.
func (u User) IsShutOut(path string) bool {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || u.UID == 0 {
		return false
	}
	const byOwner, byGroup, byAll = 0o600, 0o060, 0o006
	if u.UID == int(stat.Uid) {
		return stat.Mode&byOwner != byOwner
	}
	// The user's other groups are not known, but root's is unlikely to be among them.
	mayBeInGroup := stat.Gid != 0 || u.GID == 0
	groupLetsIn := mayBeInGroup && stat.Mode&byGroup == byGroup
	return !groupLetsIn && stat.Mode&byAll != byAll
}

// Attributes returns a file's extended attributes, such as its SELinux label. A file system without them gives none.
func Attributes(path string) map[string][]byte {
	const maxSize = 64 << 10 // Linux's limit on the names, and on each value
	buffer := make([]byte, maxSize)
	size, err := unix.Listxattr(path, buffer)
	if err != nil {
		return nil
	}
	attributes := map[string][]byte{}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if size, err := unix.Getxattr(path, name, buffer); err == nil {
			attributes[name] = bytes.Clone(buffer[:size])
		}
	}
	return attributes
}

// SetAttributes gives a file those extended attributes that it does not have already.
func SetAttributes(file *os.File, attributes map[string][]byte) error {
	inherited := Attributes(file.Name())
	for name, value := range attributes {
		isOfContent := name == "security.ima" || name == "security.evm"
		if own, has := inherited[name]; isOfContent || (has && bytes.Equal(own, value)) {
			continue
		}
		if err := unix.Fsetxattr(int(file.Fd()), name, value, 0); err != nil {
			return fmt.Errorf("cannot give it the extended attribute %q: %w", name, err)
		}
	}
	return nil
}
