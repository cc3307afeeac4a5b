package repo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/refusal"
)

// A value that rots once etcd has purged its entry goes into every later base. The saver cannot see that, as it
// may have no key to the repo. So whoever proves a moment holds its base against other stretches of the timeline.

// Only so much is compared, as a busy cluster has hundreds of bases, and a restore cannot wait for them all.
const comparedLog, comparedSpans = 512 << 20, 2

// stretch is a base of a span, with the log from there up to an index. Of a kept base it has only the name.
type stretch struct {
	span *span
	base header
	upTo uint64
}

// stretchesBeside returns those of the timeline to compare a base with. near has the next base, the longest small
// stretches that lead to this one, and the first base, which has most of the rows that no log has. far has the other bases.
func (s *span) stretchesBeside(base header) (near, far []stretch) {
	var bases []stretch
	for _, other := range s.timeline {
		for _, h := range other.bases {
			if other.isRestorable() && h.Name != base.Name {
				bases = append(bases, stretch{other, h, h.Index})
			}
		}
		for _, kept := range other.kept {
			far = append(far, stretch{other, header{Name: other.baseName(kept.Index)}, kept.Index})
		}
	}
	slices.SortStableFunc(bases, func(a, b stretch) int { return cmp.Compare(a.upTo, b.upTo) })
	next := sort.Search(len(bases), func(i int) bool { return bases[i].upTo > base.Index })
	near = stretchesUpTo(stretch{s, base, base.Index}, bases[:next])
	for i, each := range bases {
		switch {
		case slices.ContainsFunc(near, func(leading stretch) bool { return leading.base.Name == each.base.Name }):
		case i == 0, i == next:
			near = append(near, each)
		default:
			far = append(far, each)
		}
	}
	return near, far
}

// stretchesUpTo goes back from a base through the earlier ones, with one stretch for each span. It always takes the nearest.
func stretchesUpTo(last stretch, earlier []stretch) (found []stretch) {
	var logged int64
	later := last
	for _, each := range slices.Backward(earlier) {
		end := later.base
		if each.span.number != later.span.number {
			end = each.span.end
		}
		logged += end.Logged - each.base.Logged
		goesOn := len(found) > 0 && each.span == later.span
		switch {
		case len(found) > 0 && logged > comparedLog, !goesOn && len(found) == comparedSpans:
			return found
		case goesOn:
			found[len(found)-1].base = each.base
		default:
			found = append(found, stretch{each.span, each.base, min(end.Index, last.upTo)})
		}
		later = each
	}
	return found
}

// Others fetches the stretches to compare the window with. The caller closes them, also after an error.
// A later span counts only for a past moment, as whoever reads a span to its end has chosen to stop there.
func (w *Window) Others(ctx context.Context, isPast bool) (members []*datadir.Member, err error) {
	near, _ := w.span.stretchesBeside(w.base)
	for _, each := range near {
		if !isPast && each.span != w.span && each.upTo > w.base.Index {
			continue
		}
		m, err := w.open(ctx, each)
		if err != nil {
			return members, err
		}
		if m != nil {
			members = append(members, m)
		}
	}
	return members, nil
}

// open returns nil for a stretch whose base is damaged, or is of a span from before a change of keys that cannot be read.
func (w *Window) open(ctx context.Context, s stretch) (*datadir.Member, error) {
	base, err := w.repo.readHeader(ctx, s.base.Name, s.span.ID)
	var other *Window
	if err == nil {
		only := *s.span
		only.bases = []header{base}
		other, err = w.repo.openSpan(ctx, &only, Want{Index: s.upTo}, nil)
	}
	switch {
	case isBroken(err), refusal.CodeOf(err) == refusal.Damaged, errors.Is(err, ErrEncrypted):
		return nil, nil
	case err != nil:
		return nil, err
	}
	other.Member.Path += "/" + base.Name
	return other.Member, nil
}

// requireUndisputed takes one stretch at a time, to need little room.
func (w *Window) requireUndisputed(ctx context.Context, withAll bool) error {
	stretches, far := w.span.stretchesBeside(w.base)
	// Each span has its own trial, so only the last needs the bases of all.
	isLast := w.span == slices.MaxFunc(w.span.timeline, byRecency)
	for _, each := range far {
		if withAll && (isLast || each.span == w.span) {
			stretches = append(stretches, each)
		}
	}
	for _, each := range stretches {
		if err := w.compare(ctx, each); err != nil {
			return err
		}
	}
	return nil
}

func (w *Window) compare(ctx context.Context, s stretch) error {
	other, err := w.open(ctx, s)
	if other == nil {
		return err
	}
	defer other.Close()
	disputes, err := timeline.Disputes(proof.Hearing{Member: w.Member, GivenUp: []*datadir.Member{other}})
	if err == nil && len(disputes.Losses) > 0 {
		return refusal.New(refusal.Diverged, "%s", disputes.Losses[0])
	}
	return err
}
