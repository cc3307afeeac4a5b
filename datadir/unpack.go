package datadir

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
)

// Limits on archives.
const (
	// defaultUnpackedSize bounds the bytes in an archive: four times the largest db that etcd recommends.
	// It is also held to a thousand times what has been read of it, and 1 GiB more, so that a bomb is refused early.
	defaultUnpackedSize = 32 << 30
	// MaxUnpackedSize is the most that [Options.UnpackedSize] can allow.
	MaxUnpackedSize = 1 << 40
	// maxArchiveFiles bounds the files and folders in an archive.
	maxArchiveFiles = 100_000
	// maxArchiveDepth bounds the folders around a file in an archive.
	maxArchiveDepth = 32
	// maxArchiveNesting bounds the layers. A .tar.gz has two.
	maxArchiveNesting = 4
	// longestZeroRun bounds a run of zero bytes, which packs a thousandfold. The
	// longest that etcd writes is a 64 MB segment.
	longestZeroRun = 2 << 30

	maxRatio, ratioSlack = 1000, 1 << 30
	// readAhead counts as read, so it adds a thousand times itself to the limit.
	readAhead = 32 << 10
	// maxWindow is that of `zstd --long`.
	maxWindow = 128 << 20
	// spareRoom is left free in the temporary directory, or a tenth of what is free if that is less.
	spareRoom = 256 << 20
)

// ErrTooLarge is an archive that unpacks to more than is allowed.
var ErrTooLarge = errors.New("it unpacks to more than the limit")

type compression struct {
	magic, suffix string
	open          func(io.Reader) (io.Reader, error)
}

func openZstd(r io.Reader) (io.Reader, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
}

var compressions = []compression{
	{"\x1f\x8b\x08", ".gz", func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }},
	{"\x28\xb5\x2f\xfd", ".zst", openZstd},
	{"\x50\x2a\x4d\x18", ".zst", openZstd}, // as pzstd begins
	{"\xfd7zXZ\x00", ".xz", func(r io.Reader) (io.Reader, error) { return xz.NewReader(r) }},
	{"\x78\x9c", ".zlib", func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }},
	{"BZh", ".bz2", func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil }},
}

func compressionOf(head []byte) int {
	return slices.IndexFunc(compressions, func(c compression) bool { return bytes.HasPrefix(head, []byte(c.magic)) })
}

func isZip(head []byte) bool     { return bytes.HasPrefix(head, []byte("PK\x03\x04")) }
func isTar(head []byte) bool     { return len(head) > 262 && string(head[257:262]) == "ustar" }
func isArchive(head []byte) bool { return compressionOf(head) >= 0 || isZip(head) || isTar(head) }

type unpacker struct {
	ctx context.Context
	// maxSize is 0 for the default.
	maxSize, maxZeroRun int64
	maxFiles            int
	// room is what may still be written.
	room int64

	layers, files int
	// packed is what has been read of the archive, or the size of a zip.
	packed, size int64
}

func newUnpacker(ctx context.Context, dest string, maxSize int64) *unpacker {
	u := &unpacker{ctx: ctx, maxSize: min(maxSize, MaxUnpackedSize), maxZeroRun: longestZeroRun, maxFiles: maxArchiveFiles, room: MaxUnpackedSize}
	if free, known := disk.RoomFor(dest); known {
		u.room = free - min(free/10, spareRoom)
	}
	return u
}

// Write counts what is read of the archive.
func (u *unpacker) Write(p []byte) (int, error) {
	u.packed += int64(len(p))
	return len(p), nil
}

func (u *unpacker) pipe(source io.Reader, dest string) error {
	return u.stream(bufio.NewReaderSize(io.TeeReader(source, u), readAhead), dest, "content")
}

func (u *unpacker) file(path, dest string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return u.pipe(file, dest)
	}
	head := make([]byte, 4)
	if _, err := file.ReadAt(head, 0); err == nil && isZip(head) {
		u.packed = cmp.Or(u.packed, info.Size())
		return u.zip(path, dest)
	}
	var source io.Reader = file
	if isOutermost := u.packed == 0; isOutermost {
		source = io.TeeReader(file, u)
	}
	return u.stream(bufio.NewReaderSize(source, readAhead), dest, filepath.Base(path))
}

func (u *unpacker) enterLayer() error {
	u.layers++
	if u.layers > maxArchiveNesting {
		return fmt.Errorf("it has more than %d layers of packing", maxArchiveNesting)
	}
	return nil
}

func (u *unpacker) stream(source *bufio.Reader, dest, name string) error {
	head, err := source.Peek(512)
	kind := compressionOf(head)
	if err != nil && !errors.Is(err, io.EOF) { // Peek does not keep it for the next read
		return err
	}
	if kind < 0 && !isTar(head) {
		return u.write(dest, name, source, 0)
	}
	if err := u.enterLayer(); err != nil {
		return err
	}
	if isTar(head) {
		return u.tar(source, dest)
	}
	inner, err := compressions[kind].open(source)
	if err != nil {
		return err
	}
	return u.stream(bufio.NewReaderSize(inner, 256<<10), dest, cmp.Or(strings.TrimSuffix(name, compressions[kind].suffix), "content"))
}

func (u *unpacker) tar(source io.Reader, dest string) error {
	archive := tar.NewReader(source)
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			// A compressed stream checks its sum only at its end.
			_, err = io.Copy(io.Discard, io.LimitReader(source, 1<<20))
			return err
		case err != nil:
		case header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeGNUSparse:
			err = u.write(dest, header.Name, archive, header.Size)
		default:
			err = errors.Join(u.countFiles(1), u.admit(header.Size))
			u.size += header.Size
		}
		if err != nil {
			return err
		}
	}
}

func (u *unpacker) zip(path, dest string) error {
	if err := u.enterLayer(); err != nil {
		return err
	}
	archive, err := zip.OpenReader(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	for _, file := range archive.File {
		if !file.Mode().IsRegular() {
			continue
		}
		content, err := file.Open()
		if err != nil {
			return err
		}
		name := strings.ReplaceAll(file.Name, `\`, "/") // as some Windows tools write it
		if err := errors.Join(u.write(dest, name, content, int64(min(file.UncompressedSize64, 1<<62))), content.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) countFiles(count int) error {
	if u.files += count; u.files > u.maxFiles {
		return fmt.Errorf("it has more than %d files", u.maxFiles)
	}
	return nil
}

// write extracts one file. Names cannot leave dest, and links are never made.
func (u *unpacker) write(dest, name string, content io.Reader, claimed int64) error {
	local := strings.TrimLeft(name, "/")
	depth := strings.Count(filepath.Clean(local), "/")
	switch {
	case !filepath.IsLocal(local):
		return fmt.Errorf("its file %s would lie outside it", text.Word(name))
	case depth > maxArchiveDepth:
		return fmt.Errorf("it has a file %d folders deep, and the limit is %d", depth, maxArchiveDepth)
	}
	path := filepath.Join(dest, name)
	if isDir(filepath.Dir(path)) {
		depth = 0
	}
	// A pipe's own size is not yet known, so a claim is held only to the fixed limit.
	if limit := cmp.Or(u.maxSize, defaultUnpackedSize); claimed > limit-u.size {
		return fmt.Errorf("%w of %s", ErrTooLarge, text.Size(limit))
	}
	if err := cmp.Or(u.countFiles(1+depth), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(u.copySparse(file, content), file.Close())
}

func (u *unpacker) admit(size int64) error {
	if limit := cmp.Or(u.maxSize, min(defaultUnpackedSize, ratioSlack+maxRatio*u.packed)); size > limit-u.size {
		return fmt.Errorf("%w of %s", ErrTooLarge, text.Size(limit))
	}
	return nil
}

// copySparse leaves holes for zeros, which are most of a WAL.
func (u *unpacker) copySparse(file *os.File, content io.Reader) error {
	var size, zeroRun int64
	block, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	for {
		n, readErr := content.Read(block)
		if err := cmp.Or(progress.Add(u.ctx, int64(n)), u.admit(int64(n))); err != nil {
			return err
		}
		zeroRun += int64(n)
		if !bytes.Equal(block[:n], zeros[:n]) {
			zeroRun = 0
			if u.room -= int64(n); u.room < 0 {
				return fmt.Errorf("it does not fit in %s; set TMPDIR to a place with more room", os.TempDir())
			}
			if _, err := file.WriteAt(block[:n], size); err != nil {
				return err
			}
		}
		size += int64(n)
		u.size += int64(n)
		switch {
		case zeroRun > u.maxZeroRun:
			return fmt.Errorf("it has a run of more than %s of zeros, which no etcd file has", text.Size(u.maxZeroRun))
		case errors.Is(readErr, io.EOF):
			return file.Truncate(size)
		case readErr != nil:
			return readErr
		}
	}
}
