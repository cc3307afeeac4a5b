package pages

import (
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/model"
)

// LostRows are the places, in order, where a tree had a row that cannot be read there.
type LostRows struct {
	all []Position
	// lasting leaves out those that a compaction under way had yet to reach, and so may have removed.
	lasting []Position
}

// LostRows looks at the trees in which the compaction to a mark has begun.
func (f *File) LostRows(mark int64) (lost LostRows) {
	for _, r := range f.Roots {
		if r.top == nil || r.Mark() < mark || r.top.LiveAt < r.Finished() {
			continue
		}
		add := func(place Position) {
			lost.all = append(lost.all, place)
			hasPassed := r.Finished() >= mark || r.top.LiveAt > max(r.Finished(), place.Main)
			if hasPassed || place.Main > mark {
				lost.lasting = append(lost.lasting, place)
			}
		}
		walk := f.newWalk()
		r.top.each(func(p *Page) bool {
			if p.shape().intact || !p.enter(walk) {
				return false
			}
			for _, place := range p.unsound() {
				add(place)
			}
			for _, c := range p.children() {
				if p.childOf(c) == nil {
					add(c.first)
				}
			}
			return true
		})
	}
	slices.SortFunc(lost.all, Position.Compare)
	slices.SortFunc(lost.lasting, Position.Compare)
	return lost
}

// Meets reports whether one of the places lies in a range.
func (l LostRows) Meets(r Range) bool { return endAt(l.all, r) != r }

// endAt ends a range at the first of some places in it.
func endAt(places []Position, r Range) Range {
	i, _ := slices.BinarySearchFunc(places, r.From, Position.Compare)
	if i < len(places) && places[i].Before(r.To) {
		r.To = places[i]
	}
	return r
}

// Coverage is the ranges in which all rows are known. They are in order, and do not touch.
type Coverage []Range

// Cover returns where every row is at hand that a compaction to the mark leaves, by the claims that count.
//
// A gap between two leaves ends where some tree had a row that is lost, as the first
// leaf is then from before that row moved to it. A gap from after the compaction
// ends only at a row which that cannot have removed.
func Cover(claims Claims, counts func(*Claim) bool, lost LostRows, mark int64) Coverage {
	var ranges []Range
	for c := range claims.all {
		switch {
		case !c.HoldsAt(mark), !counts(c):
		case !c.IsGap:
			ranges = extend(ranges, c.Range)
		case c.By.LiveAt >= mark:
			ranges = extend(ranges, endAt(lost.lasting, c.Range))
		default:
			ranges = extend(ranges, endAt(lost.all, c.Range))
		}
	}
	return join(ranges)
}

// WholeRevisions returns those of which every row is at hand that was ever written.
func WholeRevisions(claims Claims, lost LostRows) model.Spans {
	var ranges []Range
	for c := range claims.all {
		whole := c.Range
		if c.IsGap {
			whole = endAt(lost.all, c.Range)
		}
		untouchedFrom := c.By.CompactedTo + 1
		if c.By.firstDelete != 0 {
			untouchedFrom = min(untouchedFrom, c.By.firstDelete)
		}
		if c.From.Main < untouchedFrom {
			whole.From = StartOf(untouchedFrom)
		}
		ranges = extend(ranges, whole)
	}
	return join(ranges).Revisions()
}

func join(ranges []Range) (covered Coverage) {
	slices.SortFunc(ranges, func(a, b Range) int { return a.From.Compare(b.From) })
	for _, r := range ranges {
		covered = extend(covered, r)
	}
	return covered
}

// extend adds a range to the last of some ranges, if it begins there, and otherwise appends it.
func extend(ranges []Range, r Range) []Range {
	switch last := len(ranges) - 1; {
	case !r.From.Before(r.To):
	case last < 0 || ranges[last].To.Before(r.From) || r.From.Before(ranges[last].From):
		ranges = append(ranges, r)
	case ranges[last].To.Before(r.To):
		ranges[last].To = r.To
	}
	return ranges
}

// Meets reports whether some of a range is covered.
func (c Coverage) Meets(r Range) bool {
	i := sort.Search(len(c), func(i int) bool { return r.From.Before(c[i].To) })
	return i < len(c) && c[i].From.Before(r.To)
}

// Has reports whether all of a range is covered.
func (c Coverage) Has(r Range) bool {
	i := sort.Search(len(c), func(i int) bool { return r.From.Before(c[i].From) }) - 1
	isEmpty := !r.From.Before(r.To)
	return isEmpty || (i >= 0 && !c[i].To.Before(r.To))
}

// Revisions returns those that are covered from their start to their end.
func (c Coverage) Revisions() (whole model.Spans) {
	for _, r := range c {
		first := r.From.Main
		if r.From.Sub > 0 {
			first++
		}
		whole = whole.Add(model.Span{First: first, Last: r.To.Main - 1})
	}
	return whole
}

// LonePuts collects the revisions of which the pages have just one row, a put. Only a txn
// that also deleted a key can have had another, which a compaction has since removed.
type LonePuts struct{ begun, continued model.Spans }

// Add takes in one copy of each row, in order.
func (l *LonePuts) Add(row *Row) {
	revision := model.Span{First: row.Main, Last: row.Main}
	if row.Sub == 0 && row.IsPut() {
		l.begun = l.begun.Add(revision)
	} else {
		l.continued = l.continued.Add(revision)
	}
}

// Revisions returns those so far.
func (l *LonePuts) Revisions() model.Spans { return l.begun.Without(l.continued) }
