package repo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/refusal"
)

// Want says which part of a repo is needed. Its zero value is the newest moment.
type Want struct {
	// Span, unless it is 0, is the only one to read.
	Span int
	// One of these may name a moment.
	Revision int64
	Index    uint64
	Time     time.Time
	// ToTheEnd also wants all that came after the moment. Without a moment, that is the whole span.
	ToTheEnd bool
	// LogUpTo also wants the entries up to that index, as far as there are any.
	LogUpTo uint64
	// IsLoose takes a moment that the repo does not have for the nearest that it has.
	IsLoose bool
	// EndIfLastBase also wants the rest of the span, unless that has a later base.
	EndIfLastBase bool

	// baseBy, unless it is 0, is the last index that a base is best taken from.
	baseBy uint64
}

// widenedBy makes a wanted time cover the place that any saver gives it, since the headers may be by a wrong clock.
func (w Want) widenedBy(notes testimony) Want {
	at := w.Time.UnixMicro()
	for _, stamps := range notes {
		var before, after uint64
		hasSeenLater := false
		for _, s := range stamps {
			if s.Seen <= at {
				before = max(before, s.Index)
			}
			if s.Quiet <= at {
				after = max(after, s.Index+1)
			}
			hasSeenLater = hasSeenLater || s.Seen > at
		}
		if before != 0 && hasSeenLater {
			w.baseBy, w.LogUpTo = min(cmp.Or(w.baseBy, before), before), max(w.LogUpTo, after)
		}
	}
	return w
}

func (w Want) hasMoment() bool { return w.Revision != 0 || w.Index != 0 || !w.Time.IsZero() }

// compare says whether a header is before the moment, at it or after it.
func (w Want) compare(h header) int {
	switch {
	case w.Revision != 0:
		return cmp.Compare(h.Revision, w.Revision)
	case w.Index != 0:
		return cmp.Compare(h.Index, w.Index)
	}
	return h.Seen.Compare(w.Time)
}

func (w Want) isIn(s *span) bool { return w.compare(s.bases[0]) <= 0 && w.compare(s.end) >= 0 }

// bases returns those of a span, the best first. One after the moment may still have it in its own history.
func (w Want) bases(s *span) []header {
	if !w.hasMoment() && w.ToTheEnd {
		return s.bases
	}
	// A base at the very revision may have later leases and compactions, so it counts as later.
	later := slices.IndexFunc(s.bases, func(base header) bool {
		return w.hasMoment() && (w.compare(base) > 0 || base.Revision == w.Revision || (w.baseBy != 0 && base.Index > w.baseBy))
	})
	if later < 0 {
		later = len(s.bases)
	}
	ordered := slices.Clone(s.bases)
	slices.Reverse(ordered[:later])
	return ordered
}

// isMetBy reports whether nothing after a header is needed. A time needs every entry that may have come before it.
func (w Want) isMetBy(h header) bool {
	if w.ToTheEnd || !w.hasMoment() || h.Index < w.LogUpTo {
		return false
	}
	if w.Time.IsZero() {
		return w.compare(h) >= 0
	}
	return len(h.Stamps) > 0 && h.Stamps[len(h.Stamps)-1].Quiet > w.Time.UnixMicro()
}

// restorable returns the spans that may be read, the newest first.
func (r *Repo) restorable(spans []*span, number int) ([]*span, error) {
	// A span that is damaged may have been the newest, so a reader must choose for itself.
	for _, s := range spans {
		supersedes := func(other *span) bool {
			isNewer := byRecency(other, s) > 0
			if s.Timeline == 0 { // only its number is known
				isNewer = other.number > s.number
			}
			return other.isRestorable() && isNewer
		}
		if number == 0 && !s.isRestorable() && !s.pruned && !slices.ContainsFunc(spans, supersedes) {
			return nil, refusal.New(refusal.Damaged, "span %d of %s, its newest, has no sound base. `etcdmend repo list` shows the older spans, which --span selects", s.number, r.Location)
		}
	}
	spans = slices.DeleteFunc(slices.Clone(spans), func(s *span) bool { return !s.isRestorable() || (number != 0 && s.number != number) })
	if len(spans) == 0 {
		return nil, refusal.New(refusal.OutOfReach, "%s has no such span with a base; see `etcdmend repo list`", r.Location)
	}
	slices.SortFunc(spans, func(a, b *span) int { return byRecency(b, a) })
	if rival := rivalOf(spans[0], spans, spans[0].used); rival != nil {
		return nil, r.refuseRivals(spans[0], rival, inDoubtNow)
	}
	return spans, nil
}

func (r *Repo) choose(spans []*span, want Want) (chosen *span, notes []string, err error) {
	kept := keptMoments(spans)
	spans, err = r.restorable(spans, want.Span)
	if err != nil {
		return nil, nil, err
	}
	chosen = spans[0]
	if want.hasMoment() {
		i := slices.IndexFunc(spans, want.isIn)
		// The revisions of the very last entries are only known after a replay.
		mayBeInTail := want.Revision > chosen.end.Revision
		if i < 0 && !want.IsLoose && !mayBeInTail {
			return nil, nil, r.outOfReach(spans, kept, want)
		}
		chosen = spans[max(i, 0)]
	}
	var unread []string
	for _, s := range spans {
		if s != chosen && want.ToTheEnd && !s.end.Seen.Before(want.Time) {
			unread = append(unread, strconv.Itoa(s.number))
		}
	}
	if len(unread) > 0 {
		notes = append(notes, fmt.Sprintf("reading only %s. Other writes of that period are in span %s, which --span selects", chosen, strings.Join(unread, " and ")))
	} else if len(spans) > 1 {
		notes = append(notes, fmt.Sprintf("reading %s; `etcdmend repo list` shows the others, which --span selects", chosen))
	}
	return chosen, notes, nil
}

func (s *span) String() string {
	return fmt.Sprintf("span %d of timeline %d, with revisions %d to %d, %s", s.number, s.Timeline, s.bases[0].Revision, s.end.Revision,
		clock.Interval{Earliest: s.bases[0].Seen, Latest: s.end.Seen})
}

func (r *Repo) outOfReach(spans []*span, kept []KeptMoment, want Want) error {
	const shown = 3
	var newest []string
	for _, s := range spans[:min(len(spans), shown)] {
		newest = append(newest, s.String())
	}
	for _, k := range slices.Backward(kept) {
		if want.compare(header{Revision: k.Revision, position: position{Index: k.Index}, Seen: k.Time}) <= 0 {
			newest = append(newest, fmt.Sprintf("and the single revision %d of span %d, from %s", k.Revision, k.Span, clock.Format(k.Time)))
			break
		}
	}
	return refusal.New(refusal.OutOfReach, "%s does not have that moment. It has %s. For the latest state, leave the moment out", r.Location, strings.Join(newest, "; "))
}

// SpanOf returns the number of the span that a member's own log shows to be of its history, or 0.
// covers is set if that span has the moment.
func (r *Repo) SpanOf(ctx context.Context, m *datadir.Member, want Want) (number int, covers bool, err error) {
	spans, err := r.spans(ctx)
	if err == nil {
		spans, err = r.restorable(spans, want.Span)
	}
	for _, s := range spans {
		if _, result, err := r.meet(ctx, s, m); result == confirmed || err != nil {
			return s.number, want.hasMoment() && want.isIn(s), err
		}
	}
	return 0, false, err
}
