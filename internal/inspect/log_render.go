package inspect

import (
	"context"
	"io"
	"runtime"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
)

const (
	// partEntries is how many entries one worker takes at a time.
	partEntries = 4096
	// maxParts bounds the work for a log whose indexes are far apart.
	maxParts   = 1 << 16
	maxWorkers = 4
	// blockSize is how much text is written at once. A worker may run
	// blocksAhead of the writer, which holds a part of typical entries.
	blockSize   = 256 << 10
	blocksAhead = 24
)

// EntryFormat appends an entry's line to dst. It is called from several goroutines.
type EntryFormat func(dst []byte, e *entries.Entry) []byte

// RenderEntries writes the selected entries in order, and formats them on several cores.
//
// The indexes are cut into parts, which are dealt to the workers in turn: of two
// workers, one formats parts 0, 2, 4 and the other 1, 3, 5. The writer drains the
// workers in the same turn, so the lines come out in order without any sorting.
func RenderEntries(out io.Writer, m *datadir.Member, f EntryFilter, format EntryFormat) error {
	parts := f.split(m)
	workers := make([]*worker, min(runtime.GOMAXPROCS(0), maxWorkers, len(parts)))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	for i := range workers {
		w := &worker{member: m, format: format, full: make(chan block, blocksAhead), spare: make(chan []byte, blocksAhead+2)}
		workers[i] = w
		running.Go(func() {
			for part := i; part < len(parts) && ctx.Err() == nil; part += len(workers) {
				w.render(ctx, parts[part])
			}
		})
	}
	for part := range parts {
		if err := workers[part%len(workers)].drain(out); err != nil {
			return err
		}
	}
	return nil
}

// split cuts a filter into parts whose listings can be joined.
func (f EntryFilter) split(m *datadir.Member) []EntryFilter {
	first, last := max(f.From, m.Log.First()), min(f.last(), m.Log.Last())
	if f.Overwritten || f.Limit != 0 || f.indexed() || first > last {
		return []EntryFilter{f}
	}
	size := max(partEntries, (last-first)/maxParts)
	var parts []EntryFilter
	for ; last-first >= size; first += size {
		f.From, f.To = first, first+size-1
		parts = append(parts, f)
	}
	f.From, f.To = first, last
	return append(parts, f)
}

// block is some lines of a part. The last one carries the part's error.
type block struct {
	text []byte
	last bool
	err  error
}

type worker struct {
	member *datadir.Member
	format EntryFormat
	full   chan block
	spare  chan []byte
}

func (w *worker) render(ctx context.Context, part EntryFilter) {
	b := block{text: w.buffer()}
	for e, err := range Entries(w.member, part) {
		if err != nil {
			b.err = err
			break
		}
		b.text = w.format(b.text, e)
		if len(b.text) >= blockSize {
			if !w.send(ctx, b) {
				return
			}
			b.text = w.buffer()
		}
	}
	b.last = true
	w.send(ctx, b)
}

func (w *worker) buffer() []byte {
	select {
	case used := <-w.spare:
		return used[:0]
	default:
		return make([]byte, 0, blockSize+blockSize/8)
	}
}

func (w *worker) send(ctx context.Context, b block) bool {
	select {
	case w.full <- b:
		return true
	case <-ctx.Done():
		return false
	}
}

// drain writes the worker's next part.
func (w *worker) drain(out io.Writer) error {
	for {
		b := <-w.full
		if _, err := out.Write(b.text); err != nil {
			return err
		}
		// There is always room: no more buffers are made than can be in flight.
		w.spare <- b.text
		if b.last {
			return b.err
		}
	}
}
