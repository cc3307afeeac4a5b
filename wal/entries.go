package wal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sort"

	"github.com/etcdmend/etcdmend/progress"
)

// ErrChanged means that a segment no longer holds what Read found in it.
var ErrChanged = errors.New("the WAL changed while it was read")

// Entries yields the entries in force with from <= index <= to, in order. It
// passes over gaps; see [Log.Reach]. Each entry is valid until the next.
func (l *Log) Entries(from, to uint64) iter.Seq2[*Entry, error] {
	spans := l.spansFrom(from)
	return l.entriesOf(spans[:sort.Search(len(spans), func(i int) bool { return spans[i].first > to })], from, to)
}

// Written is like Entries, but yields every entry record in the order written,
// with those that were later replaced.
func (l *Log) Written(from, to uint64) iter.Seq2[*Entry, error] {
	return l.entriesOf(l.written, from, to)
}

func (l *Log) entriesOf(spans []span, from, to uint64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		reader := spanReader{ctx: l.context(), segment: -1}
		defer reader.close()
		for _, s := range spans {
			if s.last < from || s.first > to {
				continue
			}
			if err := reader.seek(l.Segments[s.Segment].Segment, s); err != nil {
				yield(nil, err)
				return
			}
			for index := s.first; index <= min(s.last, to); index++ {
				if err := reader.next(index); err != nil {
					yield(nil, fmt.Errorf("%s: %w", l.Segments[s.Segment].Path, err))
					return
				}
				if index >= from && !yield(&reader.entry, nil) {
					return
				}
			}
		}
	}
}

type spanReader struct {
	ctx     context.Context
	segment int
	file    segmentFile
	scanner Scanner
	entry   Entry
}

func (r *spanReader) seek(segment Segment, s span) error {
	if r.segment != s.Segment {
		r.close()
		file, err := segment.open()
		if err != nil {
			return err
		}
		r.file, r.segment = file, s.Segment
		r.scanner = Scanner{win: window{file: progress.ReaderAt(r.ctx, r.file), size: segment.Size, buf: r.scanner.win.buf[:0]}}
	}
	r.scanner.seek(s.Offset, s.seed)
	return nil
}

func (r *spanReader) next(index uint64) error {
	for r.scanner.Next() && r.scanner.record.Damage == Sound {
		record := r.scanner.Record()
		if record.Type != EntryRecord {
			continue
		}
		r.entry.Position = Position{Segment: r.segment, Offset: record.Offset}
		if record.Entry(&r.entry) != nil || r.entry.Index != index {
			break
		}
		return nil
	}
	if err := r.scanner.Err(); err != nil {
		return err
	}
	return ErrChanged
}

func (r *spanReader) close() {
	if r.file != nil {
		_ = r.file.Close() // read-only
	}
}
