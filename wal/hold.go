package wal

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// writePatience is how long a record that is not whole may still be one that etcd is writing.
const writePatience = 2 * time.Second

// Hold returns the segments of a running member as they were at one moment, whatever etcd
// appends or purges later. That moment is before any snapshot
// in the last segment that isLater accepts. The caller passes the result to [Release].
func Hold(segments []Segment, isLater func(Snapshot) bool) (held []Segment, err error) {
	for i, segment := range segments {
		file, err := disk.Open(segment.Path)
		if err != nil {
			return nil, errors.Join(err, Release(held))
		}
		segment.held = &heldFile{file: file, end: segment.Size}
		held = append(held, segment)
		if i == len(segments)-1 {
			if err := segment.held.findEnd(isLater); err != nil {
				return nil, errors.Join(err, Release(held))
			}
			held[i].Size = max(segment.Size, segment.held.end)
		}
	}
	return held, nil
}

// Release closes the files of the segments that [Hold] returned, and ignores others.
func Release(segments []Segment) (err error) {
	for _, segment := range segments {
		if segment.held != nil && segment.held.file != nil {
			err = errors.Join(err, segment.held.file.Close())
			segment.held.file = nil
		}
	}
	return err
}

// heldFile reads as zeros from its end on, like a segment that nothing more was written to.
type heldFile struct {
	file *disk.File
	end  int64
}

func (h *heldFile) ReadAt(p []byte, offset int64) (int, error) {
	written := int(min(max(h.end-offset, 0), int64(len(p))))
	n, err := h.file.ReadAt(p[:written], offset)
	if n < written {
		return n, err
	}
	clear(p[written:])
	return len(p), err
}

// Close leaves the file open for the next reader.
func (*heldFile) Close() error { return nil }

func (h *heldFile) findEnd(isLater func(Snapshot) bool) error {
	scanner, err := scanFrom(h.file, 0, 0)
	if err != nil {
		return err
	}
	for scanner.Next() {
		r := scanner.Record()
		if r.Damage != Sound {
			return h.endUnlessDamaged(r.Offset, r.Seed)
		}
		if r.Type != SnapshotRecord {
			continue
		}
		if snapshot, err := r.Snapshot(); err == nil && isLater(snapshot) {
			h.end = r.Offset
			return nil
		}
	}
	h.end = scanner.offset
	return scanner.Err()
}

// endUnlessDamaged ends the file before a record that was being written. Real damage stays in view.
func (h *heldFile) endUnlessDamaged(offset int64, seed uint32) error {
	for pause := time.Millisecond; pause < writePatience; pause *= 2 {
		scanner, err := scanFrom(h.file, offset, seed)
		if err != nil {
			return err
		}
		if !scanner.Next() || scanner.Record().Damage == Sound {
			h.end = offset
			return scanner.Err()
		}
		time.Sleep(pause)
	}
	return nil
}

// growingFile is a segment that etcd may be writing to.
type growingFile interface {
	io.ReaderAt
	Stat() (os.FileInfo, error)
}

// scanFrom reads a file that may have grown, from a record's Offset and Seed.
func scanFrom(file growingFile, offset int64, seed uint32) (*Scanner, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	scanner := NewScanner(file, info.Size())
	scanner.seek(offset, seed)
	return scanner, nil
}

// segmentFile is an open segment.
type segmentFile interface {
	io.ReaderAt
	io.Closer
}

func (s Segment) open() (segmentFile, error) {
	if s.held != nil {
		return s.held, nil
	}
	return disk.Open(s.Path)
}
