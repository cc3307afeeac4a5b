package datadir

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/progress"
)

// Limits on archives, well above real use.
const (
	// MaxUnpackedSize bounds the bytes in an archive.
	MaxUnpackedSize = 1 << 40
	// MaxArchiveFiles bounds the files in an archive.
	MaxArchiveFiles = 100_000
	// MaxArchiveNesting bounds the layers. A .tar.gz has two.
	MaxArchiveNesting = 4
	// MaxZeroRun bounds a run of zero bytes, which packs a thousandfold. The
	// longest that etcd writes is a 64 MB segment.
	MaxZeroRun = 2 << 30
)

var errArchive = errors.New("is an archive, which cannot be changed; unpack it first")

type archiveFormat int

const (
	notArchive archiveFormat = iota
	gzipFormat
	zipFormat
	tarFormat
)

func archiveKind(head []byte) archiveFormat {
	switch {
	case bytes.HasPrefix(head, []byte{0x1f, 0x8b, 0x08}):
		return gzipFormat
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return zipFormat
	case len(head) > 262 && string(head[257:262]) == "ustar":
		return tarFormat
	}
	return notArchive
}

// unpack extracts the archive at l.Path to a temporary folder, and locates the
// one member or file in it.
func (l *Layout) unpack(ctx context.Context) (err error) {
	if l.unpacked, err = disk.MakeTemp(); err != nil {
		return err
	}
	u := unpacker{ctx: ctx, maxSize: MaxUnpackedSize, maxZeroRun: MaxZeroRun, maxFiles: MaxArchiveFiles}
	for archive, dest := l.Path, l.unpacked; ; {
		if err := u.file(archive, dest); err != nil {
			return fmt.Errorf("unpack %s: %w", l.Path, err)
		}
		found, err := l.findIn(dest)
		if err != nil {
			return err
		}
		if err = l.locate(found); !errors.Is(err, errArchive) {
			return err
		}
		archive, dest = found, found+"!"
	}
}

// findIn returns the one thing below dir that is etcd data or an archive.
func (l *Layout) findIn(dir string) (string, error) {
	var folders, files []string
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		probe, err := Locate(path, "")
		switch {
		case entry.Name() == "__MACOSX":
			return fs.SkipDir
		case entry.IsDir() && err == nil && probe.isWrapper(): // the folder in it is all that was packed
		case entry.IsDir() && err == nil && probe.holdsMember():
			folders = append(folders, path)
			return fs.SkipDir
		case !entry.IsDir() && (err == nil || errors.Is(err, errArchive)):
			files = append(files, path)
		}
		return nil
	})
	if len(folders) == 0 {
		folders = files
	}
	switch {
	case err != nil:
		return "", err
	case len(folders) == 0:
		return "", fmt.Errorf("%s %w: the archive has no data dir, backup, WAL or snapshot", l.Path, ErrNotEtcd)
	case len(folders) > 1:
		return "", fmt.Errorf("%s holds more than one member or backup (%s, %s); unpack it and name one",
			l.Path, text.Word(l.Display(folders[0])), text.Word(l.Display(folders[1])))
	}
	return folders[0], nil
}

// holdsMember reports a folder whose files belong together, unlike a folder around one backup.
func (l *Layout) holdsMember() bool {
	severalFiles := len(l.Segments)+len(l.Snaps)+len(l.SnapDBs) > 1
	dbWithSnap := l.DB != "" && len(l.Snaps) > 0
	return l.Form == Directory || severalFiles || dbWithSnap
}

// isWrapper reports a folder that holds a wal or a snap folder, and is not known to
// have lost the other.
func (l *Layout) isWrapper() bool {
	return filepath.Base(l.Path) != "member" && l.WALDir == filepath.Join(l.Path, "wal") && isDir(l.WALDir) != isDir(l.SnapDir)
}

type unpacker struct {
	ctx                 context.Context
	maxSize, maxZeroRun int64
	maxFiles            int

	layers, files int
	size          int64
}

func (u *unpacker) file(path, dest string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	source := bufio.NewReaderSize(file, 256<<10)
	if head, _ := source.Peek(512); archiveKind(head) == zipFormat {
		return u.zip(path, dest)
	}
	return u.stream(source, dest, cmp.Or(strings.TrimSuffix(filepath.Base(path), ".gz"), "content"))
}

func (u *unpacker) enterLayer() error {
	u.layers++
	if u.layers > MaxArchiveNesting {
		return fmt.Errorf("it has more than %d layers of packing", MaxArchiveNesting)
	}
	return nil
}

func (u *unpacker) stream(source *bufio.Reader, dest, name string) error {
	head, _ := source.Peek(512) // a short or broken stream fails when it is read
	kind := archiveKind(head)
	if kind != gzipFormat && kind != tarFormat {
		return u.write(dest, name, source, 0)
	}
	if err := u.enterLayer(); err != nil {
		return err
	}
	if kind == tarFormat {
		return u.tar(source, dest)
	}
	inner, err := gzip.NewReader(source)
	if err != nil {
		return err
	}
	return u.stream(bufio.NewReaderSize(inner, 256<<10), dest, name)
}

func (u *unpacker) tar(source io.Reader, dest string) error {
	archive := tar.NewReader(source)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// gzip checks its CRC only at the end of the stream.
			_, err = io.Copy(io.Discard, io.LimitReader(source, 1<<20))
			return err
		}
		if err == nil && (header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeGNUSparse) {
			err = u.write(dest, header.Name, archive, header.Size)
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

// write extracts one file. Names cannot leave dest, and links are never made.
func (u *unpacker) write(dest, name string, content io.Reader, claimed int64) error {
	u.files++
	if u.files > u.maxFiles {
		return fmt.Errorf("it has more than %d files", u.maxFiles)
	}
	if err := u.admit(claimed); err != nil {
		return err
	}
	if !filepath.IsLocal(strings.TrimLeft(name, "/")) {
		return fmt.Errorf("its file %s would lie outside it", text.Word(name))
	}
	path := filepath.Join(dest, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := disk.NeedScratch(filepath.Dir(path), claimed); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(u.copySparse(file, content), file.Close())
}

func (u *unpacker) admit(size int64) error {
	if size > u.maxSize-u.size {
		return fmt.Errorf("it unpacks to more than the limit of %s", humanize.IBytes(uint64(u.maxSize)))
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
			if _, err := file.WriteAt(block[:n], size); err != nil {
				return err
			}
		}
		size += int64(n)
		u.size += int64(n)
		switch {
		case zeroRun > u.maxZeroRun:
			return fmt.Errorf("it has a run of more than %s of zeros, which no etcd file has", humanize.IBytes(uint64(u.maxZeroRun)))
		case errors.Is(readErr, io.EOF):
			return file.Truncate(size)
		case readErr != nil:
			return readErr
		}
	}
}
