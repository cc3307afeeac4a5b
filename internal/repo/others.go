package repo

import (
	"context"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/refusal"
)

// A value that rots once etcd has purged its entry goes into every later base. The saver cannot see that, as it
// may have no key to the repo. So whoever proves a moment holds its base against other stretches of the span.

// comparedLog bounds those, as a busy cluster has hundreds of bases, and a restore cannot wait for them all.
const comparedLog = 512 << 20

// stretch is a base, with the log from there up to an index.
type stretch struct {
	base header
	upTo uint64
}

// stretchesBeside returns those to compare a base with. near has the next base, the longest small stretch that leads
// to this one, and the first base, which has most of the rows that no log has. far has the other bases.
func (s *span) stretchesBeside(base header) (near, far []stretch) {
	own := slices.IndexFunc(s.bases, func(h header) bool { return h.Name == base.Name })
	from := max(own-1, 0)
	for from > 0 && base.Logged-s.bases[from-1].Logged <= comparedLog {
		from--
	}
	for i, h := range s.bases {
		switch i {
		case own:
		case from:
			near = append(near, stretch{h, base.Index})
		case 0, own + 1:
			near = append(near, stretch{h, h.Index})
		default:
			far = append(far, stretch{h, h.Index})
		}
	}
	return near, far
}

// Others fetches the stretches to compare the window with. The caller closes them, also after an error.
func (w *Window) Others(ctx context.Context) (members []*datadir.Member, err error) {
	near, _ := w.span.stretchesBeside(w.base)
	for _, each := range near {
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

// open returns nil for a stretch whose base is damaged.
func (w *Window) open(ctx context.Context, s stretch) (*datadir.Member, error) {
	only := *w.span
	only.bases = []header{s.base}
	other, err := w.repo.openSpan(ctx, &only, Want{Index: s.upTo}, nil)
	if refusal.CodeOf(err) == refusal.Damaged {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	other.Member.Path += "/" + s.base.Name
	return other.Member, nil
}

// requireUndisputed takes one stretch at a time, to need little room.
func (w *Window) requireUndisputed(ctx context.Context, withAll bool) error {
	stretches, far := w.span.stretchesBeside(w.base)
	if withAll {
		stretches = append(stretches, far...)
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
