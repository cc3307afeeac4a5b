package repo

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Retention says what a prune keeps: every moment of the last Period, and before that the last base of some days, weeks and months.
type Retention struct {
	Period                 time.Duration
	Daily, Weekly, Monthly int
}

// Moment is a base that is kept without the log around it.
type Moment struct {
	Time     time.Time `json:"time"`
	Revision int64     `json:"revision"`
	Index    uint64    `json:"index"`
}

// keptMoments returns those of all spans, oldest first.
func keptMoments(spans []*span) []KeptMoment {
	kept := []KeptMoment{}
	for _, s := range spans {
		for _, moment := range s.kept {
			kept = append(kept, KeptMoment{s.number, moment})
		}
	}
	slices.SortStableFunc(kept, func(a, b KeptMoment) int { return a.Time.Compare(b.Time) })
	return kept
}

// tier has room for one moment of each of some periods, which are in UTC so that all hosts agree.
type tier struct {
	room     int
	periodOf func(time.Time) string
	filled   string
}

func (keep Retention) tiers() []*tier {
	week := func(t time.Time) string { return fmt.Sprint(t.ISOWeek()) }
	return []*tier{
		{room: keep.Daily, periodOf: func(t time.Time) string { return t.Format(time.DateOnly) }},
		{room: keep.Weekly, periodOf: week},
		{room: keep.Monthly, periodOf: func(t time.Time) string { return t.Format("2006-01") }},
	}
}

// chooseKept sets Kept in each span's new floor. A base is checked once, as it falls below that.
func (r *Repo) chooseKept(ctx context.Context, keep Retention, floors []*newFloor) error {
	type candidate struct {
		Moment
		floor     *newFloor
		isChecked bool
	}
	var candidates []candidate
	for _, f := range floors {
		for _, moment := range f.span.kept {
			if slices.Contains(f.span.baseIndexes, moment.Index) {
				candidates = append(candidates, candidate{moment, f, true})
			}
		}
		for _, base := range f.span.bases {
			if f.Pruned || base.Index < f.Index {
				candidates = append(candidates, candidate{Moment{base.Seen, base.Revision, base.Index}, f, false})
			}
		}
		f.Kept = nil
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.Time.Compare(b.Time) })
	tiers := keep.tiers()
	for _, c := range slices.Backward(candidates) {
		wanting := slices.DeleteFunc(slices.Clone(tiers), func(t *tier) bool { return t.room == 0 || t.filled == t.periodOf(c.Time.UTC()) })
		if len(wanting) == 0 {
			continue
		}
		if !c.isChecked {
			if _, err := r.read(ctx, c.floor.span.baseName(c.Index), c.floor.span.ID, nil); isBroken(err) {
				continue
			} else if err != nil {
				return err
			}
		}
		for _, t := range wanting {
			t.room, t.filled = t.room-1, t.periodOf(c.Time.UTC())
		}
		c.floor.Kept = slices.Insert(c.floor.Kept, 0, c.Moment)
	}
	return nil
}

// keptSpan returns a span of just the kept base that is wanted, or nil. Only a revision or an index names one.
func (r *Repo) keptSpan(ctx context.Context, spans []*span, want Want) (*span, error) {
	isChosen := func(s *span) bool { return want.Span == 0 || want.Span == s.number }
	if slices.ContainsFunc(spans, func(s *span) bool { return isChosen(s) && s.isRestorable() && want.isIn(s) }) {
		return nil, nil
	}
	for _, s := range slices.Backward(spans) {
		for _, moment := range slices.Backward(s.kept) {
			if !isChosen(s) || (moment.Revision != want.Revision && moment.Index != want.Index) {
				continue
			}
			base, err := r.readHeader(ctx, s.baseName(moment.Index), s.ID)
			return &span{number: s.number, origin: s.origin, start: base, end: base, bases: []header{base}, timeline: s.timeline}, err
		}
	}
	return nil, nil
}
