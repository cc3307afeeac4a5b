package rebuild

import (
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/timeline"
)

// coverage is the stretches in which all rows are known. They are in order, and do not touch.
type coverage []stretch

// cover joins claims. A claim between two leaves ends where some tree had a row that
// is lost, as the first leaf is then from before that row moved to it. A claim from after
// the compaction to the mark ends only at a row which that cannot have removed.
func cover(claims []claim, lost lostRows, mark int64) (covered coverage) {
	stretches := make([]stretch, 0, len(claims))
	for _, c := range claims {
		ends := lost.all
		if c.by.liveAt >= mark {
			ends = lost.lasting
		}
		i, _ := slices.BinarySearchFunc(ends, c.from, position.compare)
		if !c.insideLeaf && i < len(ends) && ends[i].before(c.to) {
			c.to = ends[i]
		}
		stretches = append(stretches, c.stretch)
	}
	slices.SortFunc(stretches, func(a, b stretch) int { return a.from.compare(b.from) })
	for _, s := range stretches {
		last := len(covered) - 1
		switch {
		case !s.from.before(s.to):
		case last < 0 || covered[last].to.before(s.from):
			covered = append(covered, s)
		case covered[last].to.before(s.to):
			covered[last].to = s.to
		}
	}
	return covered
}

func (c coverage) has(s stretch) bool {
	i := sort.Search(len(c), func(i int) bool { return s.from.before(c[i].from) }) - 1
	isEmpty := !s.from.before(s.to)
	return isEmpty || (i >= 0 && !c[i].to.before(s.to))
}

// findHoles returns the revisions at which a row may be missing.
//
// Above the mark every revision has a row, so each one without is a hole. Up to the
// mark a compaction leaves gaps too, and a gap is a hole unless a page covers it.
// Take rows at 3, 7, 12 and 14, a mark at 10, and one leaf that has both 3 and 7.
// The holes are 8 to 11, 13, and all from 15 on, which the log then fills or rules out.
//
// A txn can give one revision several rows, and the last of those may fill a leaf. So a revision
// that ends a leaf is open if no page covers what follows it, and a hole if something hints at more.
func findHoles(rows []*row, covered coverage, lost []position, mark int64) (holes, open timeline.Spans) {
	previous := position{1, 0}
	aboveMark := position{mark + 1, 0}
	for i := 0; i <= len(rows); i++ {
		next := position{timeline.Endless + 1, 0}
		if i < len(rows) {
			next = rows[i].position()
		}
		between := stretch{previous.next(), next}
		nextRevision := position{previous.main + 1, 0}

		rest := stretch{between.from, earlier(next, nextRevision)}
		j, _ := slices.BinarySearchFunc(lost, rest.from, position.compare)
		isThinnedOut := i > 0 && previous.main > mark && !rows[i-1].whole
		hasLostRow := j < len(lost) && lost[j].before(rest.to)
		isTxnBeforeGap := previous.sub > 0 && next != nextRevision
		seemsToGoOn := isTxnBeforeGap || next.main == previous.main || hasLostRow || isThinnedOut
		skipsRow := next.main == previous.main && next != between.from && previous.main > mark
		isUncovered := i > 0 && !covered.has(rest)
		switch revision := (timeline.Span{First: previous.main, Last: previous.main}); {
		case skipsRow, isUncovered && seemsToGoOn:
			holes = holes.Add(revision)
		case isUncovered && i < len(rows):
			open = open.Add(revision)
		}

		last := next.main - 1
		if next.sub > 0 {
			last++
		}
		first := nextRevision.main
		if covered.has(stretch{nextRevision, earlier(next, aboveMark)}) {
			first = max(first, aboveMark.main)
		}
		holes = holes.Add(timeline.Span{First: first, Last: last})
		previous = next
	}
	return holes, open
}

func earlier(a, b position) position {
	if a.before(b) {
		return a
	}
	return b
}

// dateRows says of each row how far every later write of its key is known too.
// That is so up to its date, and from there through all revisions that are stored whole.
func dateRows(rows []*row, holes timeline.Spans) {
	var whole timeline.Spans
	for _, r := range rows {
		if r.whole && r.Sub == 0 && !holes.Has(r.Main) {
			whole = whole.Add(timeline.Span{First: r.Main, Last: r.Main})
		}
	}
	for _, r := range rows {
		r.KnownTo = max(r.Main, r.liveAt)
		i := sort.Search(len(whole), func(i int) bool { return whole[i].Last > r.KnownTo })
		if i < len(whole) && whole[i].First <= r.KnownTo+1 {
			r.KnownTo = whole[i].Last
		}
	}
}
