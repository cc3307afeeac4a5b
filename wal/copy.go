package wal

import (
	"io"
	"slices"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/progress"
)

// MayHideEnd reports whether the fault is an I/O error that no record follows. Zeros in
// its place would pass for the end of the log, or for a torn write.
func (f *Fault) MayHideEnd() bool { return f.Damage == IOError && !f.Followed }

// CopySegment writes the bytes in [from, to) of a segment. It writes zeros for a block that gives
// an I/O error only if they hide nothing: in the unused space, or in a fault that records follow.
func (l *Log) CopySegment(w io.Writer, index int, from, to int64) error {
	segment := &l.Segments[index]
	file, err := segment.open()
	if err != nil {
		return err
	}
	defer file.Close()
	lost, err := disk.Salvage(w, progress.ReaderAt(l.context(), file), from, to)
	for _, block := range lost {
		staysVisible := slices.ContainsFunc(l.Faults, func(f Fault) bool {
			hasBlock := f.Segment == index && f.Offset <= block && block < f.Offset+f.Size
			return hasBlock && f.Followed
		})
		if !staysVisible && !slices.Contains(segment.LostSpace, block) {
			return &disk.LostError{Path: segment.Path, Blocks: disk.Blocks{block}}
		}
	}
	return err
}
