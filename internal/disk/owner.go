package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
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

// IsShutOut reports whether a file exists, and its mode keeps this user from reading or writing it, or from entering a folder.
func (u User) IsShutOut(path string) bool {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return u.lacks(path, unix.R_OK|unix.W_OK|unix.X_OK)
	}
	return u.lacks(path, unix.R_OK|unix.W_OK)
}

// CannotRead is IsShutOut for a file that is only read. Its folder counts too.
func (u User) CannotRead(path string) bool {
	return u.lacks(path, unix.R_OK) || u.lacks(filepath.Dir(path), unix.X_OK)
}

func (u User) lacks(path string, access uint32) bool {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || u.UID == 0 {
		return false
	}
	mode, byOwner, byGroup, byAll := uint32(stat.Mode), access<<6, access<<3, access //nolint:unconvert // it has 16 bits on macOS
	if u.UID == int(stat.Uid) {
		return mode&byOwner != byOwner
	}
	// The user's other groups are not known, but root's is unlikely to be among them.
	mayBeInGroup := stat.Gid != 0 || u.GID == 0
	groupLetsIn := mayBeInGroup && mode&byGroup == byGroup
	return !groupLetsIn && mode&byAll != byAll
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
