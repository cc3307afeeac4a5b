package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
)

// BlockSize is the unit in which a file is lost.
const BlockSize = 4096

// SectorSize is the least that a disk writes at once.
const SectorSize = 512

// Blocks are the offsets of blocks, in ascending order.
type Blocks []int64

// Within returns the blocks that have any of the bytes in [from, to).
func (b Blocks) Within(from, to int64) Blocks {
	if from >= to {
		return nil
	}
	first, _ := slices.BinarySearch(b, from-from%BlockSize)
	end, _ := slices.BinarySearch(b, to)
	return b[first:end]
}

// Add takes in the blocks that b lacks.
func (b *Blocks) Add(offsets ...int64) {
	for _, offset := range offsets {
		if i, has := slices.BinarySearch(*b, offset); !has {
			*b = slices.Insert(*b, i, offset)
		}
	}
}

// LostError is a read that is whole, but has zeros for some lost blocks.
type LostError struct {
	Path   string
	Blocks Blocks
}

func (e *LostError) Error() string {
	return fmt.Sprintf("%s gives an I/O error at offset %d", e.Path, e.Blocks[0])
}

func (*LostError) Unwrap() error { return syscall.EIO }

// Lost splits the error of a read into the lost blocks, or else any other failure.
func Lost(err error) (Blocks, error) {
	if lost, ok := errors.AsType[*LostError](err); ok {
		return lost.Blocks, nil
	}
	return nil, err
}

// File reads a file around its lost blocks: those that give an I/O error, as a bad
// sector does, and any damage on a file system with checksums.
//
// Zeros in their place could pass for data, or for the end of a log. So every read that
// touches one returns a [LostError], and only a caller that asks [Lost] goes on. A block
// stays lost while the file is open: a disk takes seconds to fail, and a block that
// came and went would make two passes disagree. File is safe for concurrent use.
type File struct {
	file   *os.File
	source io.ReaderAt

	mutex sync.RWMutex
	lost  Blocks
}

var wrapForTesting atomic.Pointer[func(*os.File) io.ReaderAt]

// WrapReadsForTesting makes each File that is opened from now on read through wrap's result.
func WrapReadsForTesting(wrap func(*os.File) io.ReaderAt) { wrapForTesting.Store(&wrap) }

// Open opens a file for reading.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file, source: file}
	if wrap := wrapForTesting.Load(); wrap != nil {
		f.source = (*wrap)(file)
	}
	return f, nil
}

// FromCopy reads an open copy of a file, in which the blocks that the original had lost are lost too.
func FromCopy(file *os.File, lost Blocks) *File { return &File{file: file, source: file, lost: lost} }

// Name returns the path that was opened.
func (f *File) Name() string { return f.file.Name() }

// Stat describes the open file.
func (f *File) Stat() (os.FileInfo, error) { return f.file.Stat() }

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }

// ReadAt is that of [io.ReaderAt]. With a [LostError] it has filled all of p.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if !f.hasLost(offset, offset+int64(len(p))) {
		if n, err := f.source.ReadAt(p, offset); !errors.Is(err, syscall.EIO) {
			return n, err
		}
	}
	var lost Blocks
	for done := 0; done < len(p); {
		at := offset + int64(done)
		block := at - at%BlockSize
		piece := p[done:min(len(p), int(block+BlockSize-offset))]
		n, err := f.readInBlock(piece, at)
		switch {
		case errors.Is(err, syscall.EIO):
			clear(piece)
			lost = append(lost, block)
		case err != nil && len(lost) > 0: // an end of file must not vouch for the zeros before it
			return 0, &os.PathError{Op: "read", Path: f.Name(), Err: syscall.EIO}
		case err != nil:
			return done + n, err
		}
		done += len(piece)
	}
	if len(lost) > 0 {
		return len(p), &LostError{f.Name(), lost}
	}
	return len(p), nil
}

func (f *File) readInBlock(p []byte, offset int64) (int, error) {
	if f.hasLost(offset, offset+1) {
		return 0, syscall.EIO
	}
	n, err := f.source.ReadAt(p, offset)
	if !errors.Is(err, syscall.EIO) {
		return n, err
	}
	if file, isPlain := f.source.(*os.File); isPlain && readDirect(file, p, offset) {
		return len(p), nil
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.lost.Add(offset - offset%BlockSize)
	return 0, err
}

func (f *File) hasLost(from, to int64) bool {
	f.mutex.RLock()
	defer f.mutex.RUnlock()
	return len(f.lost.Within(from, to)) > 0
}

// CopyExactly writes the bytes in [from, to), in the kernel where it can. It fails at a lost block.
func (f *File) CopyExactly(w io.Writer, from, to int64) error {
	var content io.Reader = io.NewSectionReader(f.source, from, to-from)
	if file, isPlain := f.source.(*os.File); isPlain {
		if _, err := file.Seek(from, io.SeekStart); err != nil {
			return err
		}
		content = file
	}
	_, err := io.CopyN(w, content, to-from)
	return err
}

// Salvage writes the bytes in [from, to) of a [File], with zeros for the lost blocks that it returns.
func Salvage(w io.Writer, file io.ReaderAt, from, to int64) (lost Blocks, err error) {
	buffer := make([]byte, min(1<<20, max(to-from, 0)))
	for ; from < to; from += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), to-from)]
		_, err := file.ReadAt(buffer, from)
		blocks, err := Lost(err)
		if err != nil {
			return nil, err
		}
		lost.Add(blocks...)
		if _, err := w.Write(buffer); err != nil {
			return nil, err
		}
	}
	return lost, nil
}
