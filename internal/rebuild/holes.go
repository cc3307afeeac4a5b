package rebuild

import (
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// findHoles returns the revisions at which a row may be missing.
//
// Above the mark every revision has a row, so each one without is a hole. Up to the
// mark a compaction leaves gaps too, and a gap is a hole unless a page covers it.
// Take rows at 3, 7, 12 and 14, a mark at 10, and one leaf that has both 3 and 7.
// The holes are 8 to 11, 13, and all from 15 on, which the log then fills or rules out.
//
// A txn can give one revision several rows, and the last of those may fill a leaf. So a revision
// that ends a leaf is a hole too if no page covers what follows it, and something hints at more.
func findHoles(rows []*row, covered pages.Coverage, lost pages.LostRows, mark int64) (holes model.Spans) {
	previous := pages.StartOf(1)
	aboveMark := pages.StartOf(mark + 1)
	for i := 0; i <= len(rows); i++ {
		next := pages.StartOf(model.Endless + 1)
		if i < len(rows) {
			next = rows[i].position()
		}
		nextRevision := pages.StartOf(previous.Main + 1)
		rest := pages.Range{From: previous.Next(), To: earlier(next, nextRevision)}
		isThinnedOut := i > 0 && previous.Main > mark && rows[i-1].copy.Leaf.CompactedTo >= previous.Main
		isTxnBeforeGap := previous.Sub > 0 && next != nextRevision
		seemsToGoOn := isTxnBeforeGap || next.Main == previous.Main || lost.Meets(rest) || isThinnedOut
		skipsRow := next.Main == previous.Main && next != rest.From && previous.Main > mark
		if skipsRow || (i > 0 && !covered.Has(rest) && seemsToGoOn) {
			holes = holes.Add(model.Span{First: previous.Main, Last: previous.Main})
		}
		last := next.Main - 1
		if next.Sub > 0 {
			last++
		}
		first := nextRevision.Main
		if covered.Has(pages.Range{From: nextRevision, To: earlier(next, aboveMark)}) {
			first = max(first, aboveMark.Main)
		}
		holes = holes.Add(model.Span{First: first, Last: last})
		previous = next
	}
	return holes
}

func earlier(a, b pages.Position) pages.Position {
	if a.Before(b) {
		return a
	}
	return b
}
