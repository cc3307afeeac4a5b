package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// readSize keeps a buffer inside a core's cache while system calls stay rare.
const readSize = 256 << 10

// window is a reusable view of part of a file.
type window struct {
	file  io.ReaderAt
	size  int64
	buf   []byte
	start int64
	err   error
	// lost are the blocks so far that gave an I/O error. They read as zeros.
	lost disk.Blocks
}

// at returns the bytes from offset on: at least want of them, unless the file
// ends first or err is set. They are valid until the next call.
func (w *window) at(offset, want int64) []byte {
	want = min(want, w.size-offset)
	if want <= 0 || w.err != nil {
		return nil
	}
	if offset >= w.start && offset+want <= w.start+int64(len(w.buf)) {
		return w.buf[offset-w.start:]
	}
	length := min(max(want, readSize), w.size-offset)
	if int64(cap(w.buf)) < length {
		w.buf = make([]byte, length)
	}
	w.buf, w.start = w.buf[:length], offset
	n, err := w.file.ReadAt(w.buf, offset)
	lost, err := disk.Lost(err)
	w.lost.Add(lost...)
	if int64(n) < length {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("the file shrank while it was read: %w", io.ErrUnexpectedEOF)
		}
		w.buf = w.buf[:0]
		w.err = err
	}
	return w.buf
}

var zeros [4096]byte

// nextNonZero returns the offset of the first non-zero byte from offset on, or
// the file's size.
func (w *window) nextNonZero(offset int64) int64 {
	for offset < w.size {
		b := w.at(offset, 1)
		if len(b) == 0 {
			break
		}
		b = b[:min(len(b), len(zeros))]
		if !bytes.Equal(b, zeros[:len(b)]) {
			return offset + int64(len(b)-len(bytes.TrimLeft(b, "\x00")))
		}
		offset += int64(len(b))
	}
	return w.size
}

// hasZeroPiece is etcd's test for a torn write: split at sector boundaries,
// some piece of the bytes in [from, to) is all zero.
func (w *window) hasZeroPiece(from, to int64) bool {
	for from < to {
		length := min(sectorSize-from%sectorSize, to-from)
		b := w.at(from, length)
		if int64(len(b)) < length {
			return false
		}
		if bytes.Equal(b[:length], zeros[:length]) {
			return true
		}
		from += length
	}
	return false
}
