package durable

import (
	"cmp"
	"context"
	"encoding/hex"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/progress"
)

// CopyFrom writes the first size bytes of a file. It fails at a block that gives an I/O error.
func CopyFrom(ctx context.Context, w io.Writer, source string, size int64) error {
	return copyInPieces(ctx, w, source, size, func() error { return nil })
}

// copyInPieces leaves the copying to the kernel, which a counting reader would not.
func copyInPieces(ctx context.Context, w io.Writer, source string, size int64, afterPiece func() error) error {
	defer progress.Begin(ctx, "copying "+filepath.Base(source), size)()
	const piece = 32 << 20
	file, err := disk.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	for from := int64(0); from < size; from += piece {
		to := min(from+piece, size)
		if err := cmp.Or(file.CopyExactly(w, from, to), afterPiece(), progress.Add(ctx, to-from)); err != nil {
			return err
		}
	}
	return nil
}

// CopyOf returns the content of a whole file.
func CopyOf(ctx context.Context, source string) Content {
	return func(w io.Writer) error {
		info, err := os.Stat(source)
		if err != nil {
			return err
		}
		return CopyFrom(ctx, w, source, info.Size())
	}
}

// Checksum is a file's CRC-32C in hex.
type Checksum string

// ChecksumOf returns that of some content.
func ChecksumOf(content Content) (Checksum, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	err := content(sum)
	return Checksum(hex.EncodeToString(sum.Sum(nil))), err
}

// ChecksumOfFile returns that of a whole file.
func ChecksumOfFile(ctx context.Context, path string) (Checksum, error) {
	return ChecksumOf(CopyOf(ctx, path))
}

// Save creates a copy of a whole file, with zeros for the lost blocks that it returns.
// The checksum is of what the copy should hold, and so also shows a fault in making it.
func (w Writer) Save(ctx context.Context, path string, o Owner, source string) (sum Checksum, lost disk.Blocks, err error) {
	file, err := disk.Open(source)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", nil, err
	}
	salvage := func(out io.Writer) (err error) {
		defer progress.Begin(ctx, "reading "+filepath.Base(source), info.Size())()
		lost, err = disk.Salvage(out, progress.ReaderAt(ctx, file), 0, info.Size())
		return err
	}
	if sum, err = ChecksumOf(salvage); err != nil {
		return "", nil, err
	}
	if len(lost) > 0 { // the kernel would stop at such a block, or on btrfs clone it
		err = w.Create(path, o, salvage)
		return sum, lost, err
	}
	// Nothing is about to read the copy, so it leaves the page cache to the db.
	return sum, nil, w.create(path, o, func(out *os.File) error {
		return copyInPieces(ctx, out, source, info.Size(), func() error { return disk.Evict(out) })
	})
}
