// Package badblock makes blocks of a file give an I/O error to etcdmend's readers in
// this process. A mark belongs to the file, not to its name: it follows a rename or a
// link, and a file that replaces the marked one is sound.
package badblock

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/disk"
)

type mark struct {
	file  os.FileInfo
	block int64
}

var (
	mutex sync.Mutex
	marks []*mark
)

func init() { disk.WrapReadsForTesting(wrap) }

// Mark loses the block that has the byte at offset, until the test ends, and returns the block's
// offset. It fills the block with junk, which is what another process or a plain copy gets.
func Mark(tb testing.TB, path string, offset int64) (block int64) {
	tb.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(tb, err)
	info, err := file.Stat()
	must(tb, err)
	if offset >= info.Size() {
		tb.Fatalf("%s has no offset %d", path, offset)
	}
	m := &mark{info, offset - offset%disk.BlockSize}
	_, err = file.WriteAt(bytes.Repeat([]byte{0xEE}, int(min(disk.BlockSize, info.Size()-m.block))), m.block)
	must(tb, err)
	mutex.Lock()
	defer mutex.Unlock()
	marks = append(marks, m)
	tb.Cleanup(func() {
		mutex.Lock()
		defer mutex.Unlock()
		marks = slices.DeleteFunc(marks, func(other *mark) bool { return other == m })
		_ = file.Close() // open until now, so that no new file got its inode
	})
	return m.block
}

// MarkCopy gives the copy of a file or a folder the marks of the original.
func MarkCopy(tb testing.TB, original, copied string) {
	tb.Helper()
	must(tb, filepath.Walk(original, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(original, path)
		for _, block := range blocksOf(info) {
			Mark(tb, filepath.Join(copied, name), block)
		}
		return err
	}))
}

func blocksOf(file os.FileInfo) (blocks disk.Blocks) {
	mutex.Lock()
	defer mutex.Unlock()
	for _, m := range marks {
		if os.SameFile(m.file, file) && m.block < file.Size() {
			blocks.Add(m.block)
		}
	}
	return blocks
}

func wrap(file *os.File) io.ReaderAt {
	if info, err := file.Stat(); err == nil {
		if bad := blocksOf(info); len(bad) > 0 {
			return failingFile{file, bad}
		}
	}
	return file
}

// failingFile reads as the kernel does: up to the first bad block, and then it fails.
type failingFile struct {
	*os.File
	bad disk.Blocks
}

func (f failingFile) ReadAt(p []byte, offset int64) (int, error) {
	bad := f.bad.Within(offset, offset+int64(len(p)))
	if len(bad) == 0 {
		return f.File.ReadAt(p, offset)
	}
	n, _ := f.File.ReadAt(p[:max(bad[0]-offset, 0)], offset)
	return n, &fs.PathError{Op: "read", Path: f.Name(), Err: syscall.EIO}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
