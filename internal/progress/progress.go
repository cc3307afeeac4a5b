// Package progress counts the bytes that the process has read or copied, for a
// progress bar to poll. Callers add once a system call, never once a record.
package progress

import (
	"io"
	"sync/atomic"
)

var handled atomic.Int64

// Add counts bytes.
func Add[N int | int64](bytes N) { handled.Add(int64(bytes)) }

// Bytes returns the count so far.
func Bytes() int64 { return handled.Load() }

// ReaderAt counts what is read through it.
type ReaderAt struct{ Source io.ReaderAt }

// ReadAt implements io.ReaderAt.
func (r ReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.Source.ReadAt(p, offset)
	Add(n)
	return n, err
}
