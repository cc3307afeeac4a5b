package repo

import (
	"cmp"
	"context"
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

// firstHole returns the first between a base and its span's end, or nil. It takes a pack's name for its content.
func (r *Repo) firstHole(ctx context.Context, s *span, reached header) (*hole, error) {
	for parts := s.partsAfter(reached.Index); reached.Index < s.end.Index; {
		// A listing can miss a file that was made meanwhile, so the chain goes by name where the two differ.
		next := part{first: reached.Index + 1}
		isListed := len(parts) > 0 && parts[0].first <= next.first
		if isListed {
			next, parts = parts[0], parts[1:]
		}
		if next.isPack() {
			reached.Index = max(reached.Index, next.last)
			continue
		}
		h, err := r.readHeader(ctx, s.partName(next), s.ID)
		switch {
		case err != nil && !isBroken(err):
			return nil, err
		case h.Index > reached.Index:
			reached = h
		case !isListed && len(parts) > 0:
			return &hole{reached, parts[0].first - 1}, nil
		case !isListed:
			return &hole{reached, s.end.Index}, nil
		}
		// Chunks are numbered, so a count of the names stands in for reading the rest.
		isCountRight := h.Number > 0 && s.lastChunk.Number-h.Number == len(parts) && !slices.ContainsFunc(parts, part.isPack)
		if isCountRight && s.lastChunk.Index > reached.Index {
			reached, parts = s.lastChunk, nil
		}
	}
	return nil, nil
}

// firstLoss is firstHole by every byte, not by names and headers.
func (r *Repo) firstLoss(ctx context.Context, s *span, reached header) (*hole, error) {
	for c := range r.chain(ctx, s, reached.Index, onlyChecked) {
		switch {
		case isBroken(c.err):
		case c.err != nil:
			return nil, c.err
		case c.First > reached.Index+1:
			return &hole{reached, c.First - 1}, nil
		default:
			reached = c.header
		}
	}
	if reached.Index < s.end.Index {
		return &hole{reached, s.end.Index}, nil
	}
	return nil, nil
}

// watchedBase is the one after which a saver looks for holes: the newest when it joined the span, as far as that is still kept.
func (s *saver) watchedBase(in *span) header {
	if s.watchedFrom.ID != in.ID {
		s.watchedFrom = in.bases[len(in.bases)-1]
	} else if s.watchedFrom.Index < in.bases[0].Index {
		s.watchedFrom = in.bases[0]
	}
	return slices.MinFunc([]header{s.watchedFrom, in.bases[len(in.bases)-1]}, func(a, b header) int { return cmp.Compare(a.Index, b.Index) })
}

// mend fills a hole from the member's log. If that no longer has the entries, it makes sure of a base after them.
func (f *follower) mend(ctx context.Context, m *datadir.Member) error {
	if len(f.span.bases) == 0 {
		return nil
	}
	search := f.repo.firstHole
	if f.drill.condemns(&f.base.newest) {
		search = f.repo.firstLoss
	}
	h, err := search(ctx, f.span, f.watchedBase(f.span))
	if h == nil || h.last > committedIndex(m) {
		return err
	}
	if m.Log.Reach(h.before.Index) < h.last {
		if after := slices.IndexFunc(f.span.bases, func(base header) bool { return base.Index >= h.last }); after >= 0 {
			f.watchedFrom = f.span.bases[after]
			return f.mend(ctx, m)
		}
		f.Say(fmt.Sprintf("the repo lacks %s, which etcd has purged, so a new base is due", h))
		f.base.newest, f.base.neededFrom = header{}, h.last
		return nil
	}
	filler := &follower{saver: f.saver, span: f.span, saved: h.before, written: h.before.Written, stamped: h.before.Seen, witness: f.witness}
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
	for f.saved.Index < f.committed {
		if err := f.storeChunk(ctx, replacing, 0); err != nil {
			return err
		}
	}
	return nil
}

// watchEvery is how many uploads come between two looks at the whole span.
const watchEvery = 100

// watchRepo has the saver look again if the repo has lost a chunk, or its newest base. Otherwise it sees to the old chunks.
func (f *follower) watchRepo(ctx context.Context) error {
	if time.Since(f.watched) < watchEvery*f.Interval || f.base.isBusy() || f.isMerging() {
		return nil
	}
	f.watched = time.Now()
	drill, err := f.repo.lastDrill(ctx)
	if err != nil {
		return err
	}
	if isNews := !drill.Time.Equal(f.drill.Time); isNews && drill.condemns(&f.base.newest) {
		return errLookAgain
	}
	files, err := f.repo.inventory(ctx)
	if err != nil {
		return err
	}
	s, err := f.repo.readSpan(ctx, f.span.number, files, outerBases)
	if err != nil {
		return err
	}
	var h *hole
	if s.isRestorable() {
		h, err = f.repo.firstHole(ctx, s, f.watchedBase(s))
	}
	if needsMending := h != nil || !s.isRestorable(); needsMending && f.baseError == nil {
		return errLookAgain
	}
	f.beginMerge(ctx, s)
	return err
}
