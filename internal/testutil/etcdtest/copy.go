package etcdtest

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Copy copies a stopped member's directory, or one file, to a temporary place
// and returns the new path.
func Copy(t T, source string) string {
	t.Helper()
	dest := filepath.Join(t.TempDir(), filepath.Base(source))
	Must(t, CopyTo(source, dest))
	return dest
}

// CopyTo copies source to dest, less the space that the WAL has preallocated:
// its spare *.tmp segment, and the zeros after its last record.
func CopyTo(source, dest string) error {
	return filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(source, path)
		if err != nil {
			return err
		}
		target := filepath.Join(dest, relative)
		if entry.IsDir() {
			return os.MkdirAll(target, 0o700)
		}
		if filepath.Ext(path) == ".tmp" {
			return nil
		}
		return copyFile(path, target)
	})
}

func copyFile(source, dest string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	used := lengthBeforeZeros(content)
	size := len(content)
	if filepath.Ext(source) == ".wal" {
		size = min(size, endOfFrames(content, used))
	}
	if err := os.WriteFile(dest, content[:used], 0o600); err != nil {
		return err
	}
	// The rest is a hole, so that nobody has to sync a backend's 16 MB of reserve.
	return os.Truncate(dest, int64(size))
}

func lengthBeforeZeros(content []byte) int {
	var zeros [4096]byte
	for bytes.HasSuffix(content, zeros[:]) {
		content = content[:len(content)-len(zeros)]
	}
	return len(bytes.TrimRight(content, "\x00"))
}

// endOfFrames returns the end of the frame that holds the last of the used
// bytes, since a record may itself end in zeros. A damaged segment is kept whole.
func endOfFrames(segment []byte, used int) int {
	const wordSize = 8
	end := 0
	for end < used {
		if end+wordSize > len(segment) {
			return len(segment)
		}
		word := binary.LittleEndian.Uint64(segment[end:])
		size, padding := word<<8>>8, word>>56&7
		if word == 0 || size > uint64(len(segment)) {
			return len(segment)
		}
		end += wordSize + int(size+padding)
	}
	return end
}

// TrimDB cuts a db at its last page. It leaves alone one that does not open.
func TrimDB(t T, path string) {
	db, err := snapdb.Open(path)
	if err != nil {
		return
	}
	defer db.Close()
	if db.Size > db.Allocated() {
		Must(t, os.Truncate(path, db.Allocated()))
	}
}
