package repo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
)

// hole is a run of entries that no chunk with a sound header has.
type hole struct {
	// before is the base or the chunk that it follows.
	before header
	last   uint64
}

func (h *hole) String() string { return text.Span("entry", h.before.Index+1, h.last) }

// chunksAfter returns the first index of those that have the entries after an index. The first may begin before that.
func (s *span) chunksAfter(index uint64) []uint64 {
	from, _ := slices.BinarySearch(s.chunks, index+2)
	return s.chunks[max(from-1, 0):]
}

// firstHole returns the first between a span's newest base and its end, or nil.
func (r *Repo) firstHole(ctx context.Context, s *span) (*hole, error) {
	reached := s.bases[len(s.bases)-1]
	chunks := s.chunksAfter(reached.Index)
	for i := 0; reached.Index < s.end.Index; {
		// A listing can miss a file that was made meanwhile, so the chain goes by name where the two differ.
		h, err := header{}, error(nil)
		if i < len(chunks) && chunks[i] <= reached.Index+1 {
			h, err = r.readHeader(ctx, s.chunkName(chunks[i]), s.ID)
			i++
		} else if h, err = r.readHeader(ctx, s.chunkName(reached.Index+1), s.ID); errors.As(err, new(*pieceError)) {
			if i < len(chunks) {
				return &hole{reached, chunks[i] - 1}, nil
			}
			return &hole{reached, s.end.Index}, nil
		}
		if err != nil && !errors.As(err, new(*pieceError)) {
			return nil, err
		}
		if h.Index > reached.Index {
			reached = h
		}
		// Chunks are numbered, so a count of the names stands in for reading the rest.
		if isCountRight := h.Number > 0 && s.lastChunk.Number-h.Number == len(chunks)-i; isCountRight && s.lastChunk.Index > reached.Index {
			reached, i = s.lastChunk, len(chunks)
		}
	}
	return nil, nil
}

// mend fills the holes after the newest base from the member's log. If that no longer has the entries, it has a new base taken.
func (f *follower) mend(ctx context.Context, m *datadir.Member) error {
	if len(f.span.bases) == 0 {
		return nil
	}
	h, err := f.repo.firstHole(ctx, f.span)
	if h == nil || h.last > committedIndex(m) {
		return err
	}
	if m.Log.Reach(h.before.Index) < h.last {
		f.Say(fmt.Sprintf("the repo lacks %s, which etcd has purged, so a new base is due", h))
		f.base.newest, f.base.neededFrom = header{}, h.last
		return nil
	}
	filler := &follower{saver: f.saver, span: f.span, saved: h.before, written: h.before.Written, stamped: h.before.Seen}
	filler.revision = h.before.Revision
	if err := filler.readLog(ctx, m, h.last, filler.refill); err != nil {
		return err
	}
	if err := filler.refill(ctx); err != nil {
		return err
	}
	f.Say(fmt.Sprintf("stored %s again, which the repo had lost", h))
	return errLookAgain
}

// refill replaces, as the name may be that of a damaged chunk. It leaves the chunk without a number, as it may stand for several.
func (f *follower) refill(ctx context.Context) error {
	if f.committed == f.saved.Index {
		return nil
	}
	return f.storeChunk(ctx, replacing, 0)
}

// watchEvery is how many uploads come between two looks for a hole.
const watchEvery = 100

// watchForHoles has the saver look again if the repo has lost a chunk, or its newest base.
func (f *follower) watchForHoles(ctx context.Context) error {
	if time.Since(f.watched) < watchEvery*f.Interval || f.base.isBusy() || f.baseError != nil {
		return nil
	}
	f.watched = time.Now()
	s := &span{number: f.span.number}
	if err := f.repo.readSpan(ctx, s); err != nil {
		return err
	}
	if !s.isRestorable() {
		return errLookAgain
	}
	h, err := f.repo.firstHole(ctx, s)
	if h != nil {
		return errLookAgain
	}
	return err
}
