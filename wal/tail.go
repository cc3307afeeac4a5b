package wal

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Tail follows a log that etcd is writing, from one segment into the next. It takes no lock.
// It cannot go on past damage, so a block that gives an I/O error is an error to it.
type Tail struct {
	segment Segment
	file    *os.File
	// next is where the next record will be, and last the one before it, if that was read.
	next, last cursor
	buffer     []byte
}

type cursor struct {
	offset int64
	seed   uint32
}

// TailFrom returns a tail that begins at or before the entry at index, or before the log's end if it
// has no such entry. It returns [ErrChanged] if the file is no longer the one that was read. The caller closes it.
func (l *Log) TailFrom(index uint64) (*Tail, error) {
	from := l.Segments[len(l.Segments)-1]
	start := cursor{from.End, from.CRC}
	s, hasEntry := l.spanOf(index)
	if !hasEntry {
		s, hasEntry = l.spanOf(l.Last())
		hasEntry = hasEntry && s.Segment == len(l.Segments)-1
	}
	if hasEntry {
		from, start = l.Segments[s.Segment], cursor{s.Offset, s.seed}
	}
	file, err := os.Open(from.Path)
	if err != nil {
		return nil, err
	}
	isDamaged := slices.ContainsFunc(l.Faults, func(f Fault) bool { return l.Segments[f.Segment].Seq == from.Seq && f.Offset < from.End })
	if !isDamaged {
		if err := requireChain(file, start, cursor{from.End, from.CRC}); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return &Tail{segment: from.Segment, file: file, next: start, last: start}, nil
}

// requireChain reads again what is known of a segment, as a restore may have put another log under its name.
func requireChain(file *os.File, at, end cursor) error {
	scanner, err := scanFrom(file, at.offset, at.seed)
	if err != nil {
		return err
	}
	for at.offset < end.offset && scanner.nextWhole() {
		at = cursor{scanner.record.Offset + scanner.record.Size, scanner.record.CRC}
	}
	if at != end {
		return errors.Join(ErrChanged, scanner.Err())
	}
	return nil
}

// Close releases the file.
func (t *Tail) Close() error { return t.file.Close() }

// Path returns the segment that the tail has come to.
func (t *Tail) Path() string { return t.segment.Path }

// Read calls visit for each whole record that is new. It returns [ErrChanged] if the log
// was replaced, or has purged what comes next. After any error the tail is of no more use.
func (t *Tail) Read(visit func(*Record) error) error {
	for {
		// The listing comes first: a segment is finished before the next one appears.
		segments, listErr := List(filepath.Dir(t.segment.Path))
		if err := t.readSegment(visit); err != nil {
			return err
		}
		next := slices.IndexFunc(segments, func(s Segment) bool { return s.Seq == t.segment.Seq+1 })
		if next < 0 {
			return errors.Join(listErr, t.requireInPlace())
		}
		file, err := os.Open(segments[next].Path)
		if err != nil {
			return err
		}
		_ = t.file.Close() // read-only
		t.segment, t.file = segments[next], file
		t.next.offset = 0
		t.last = t.next
	}
}

func (t *Tail) requireInPlace() error {
	open, err := t.file.Stat()
	if named, statErr := os.Stat(t.segment.Path); err == nil && (statErr != nil || !os.SameFile(open, named)) {
		return ErrChanged
	}
	return err
}

// readSegment reads the last record again, which shows a file that was rewritten in place.
func (t *Tail) readSegment(visit func(*Record) error) error {
	scanner, err := scanFrom(t.file, t.last.offset, t.last.seed)
	if err != nil {
		return err
	}
	scanner.win.buf = t.buffer[:0]
	defer func() { t.buffer = scanner.win.buf }()
	if t.last != t.next && (!scanner.nextWhole() || scanner.record.CRC != t.next.seed) {
		return errors.Join(ErrChanged, scanner.Err())
	}
	for scanner.nextWhole() {
		r := scanner.Record()
		if breaksChain := r.Type == CRCRecord && t.next.seed != 0 && r.CRC != t.next.seed; breaksChain {
			return ErrChanged
		}
		t.last, t.next = t.next, cursor{r.Offset + r.Size, r.CRC}
		if err := visit(r); err != nil {
			return err
		}
	}
	if errors.Is(scanner.Err(), io.ErrUnexpectedEOF) { // a starting etcd cuts the file, and lengthens it again
		return ErrChanged
	}
	return scanner.Err()
}

// nextWhole is Next, but stops at what etcd has yet to write, and does not search past it.
func (s *Scanner) nextWhole() bool {
	s.resyncs = maxResyncs
	isUnwritten := bytes.HasPrefix(s.win.at(s.offset, wordSize), zeros[:wordSize])
	return !isUnwritten && s.Next() && s.record.Damage == Sound
}
