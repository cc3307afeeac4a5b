package timeline

// A compaction leaves one row of each key that was live at its mark. In a damaged
// bucket that row may be missing, and a freed page may offer one that the
// compaction had removed. So each key's row is chosen from three kinds of evidence:
// the page that the row is on, the log, and the key's next row.
//
// Say that the mark is 20, and a freed page has key a at revision 12 with version 3.
// If the next row of a has version 4, row 12 was live. If it has version 1, the key
// was deleted in between. With neither a next row nor the log, row 12 is kept,
// though the key may be gone, and the result has that Doubt.

import (
	"github.com/etcdmend/etcdmend/internal/model"
)

// passMark decides which rows were live at the mark, once the walk has surely reached it.
func (w *walk) passMark(point model.Span) {
	if w.atMark != nil || point.First < w.Mark {
		return
	}
	w.atMark = []*Row{}
	latest, next := map[string]*Row{}, map[string]*Row{}
	for _, row := range w.Rows {
		if row.Main <= w.Mark {
			latest[row.Key] = row
		} else if latest[row.Key] != nil && next[row.Key] == nil {
			next[row.Key] = row
		}
	}
	unfilled := w.unfilled()
	// A hole that the log does not reach may hold any key.
	unreached, hasUnreached := unfilled.Meet(model.Span{First: w.Mark + 1, Last: w.points[0].Last})
	_, lacksRows := unfilled.Meet(model.Span{First: 1, Last: w.Mark})
	w.keys.SetComplete(!lacksRows && !hasUnreached && w.lostTrack == 0)

	for key := range w.keys.Named() {
		t := w.traceOf(key)
		row, live := w.liveRow(key, latest[key.Name], next[key.Name], unfilled)
		if live != model.No || row != nil {
			w.atMark = append(w.atMark, row)
		}
		if t.touched.Last <= w.Mark {
			w.resume(key, row, live)
		}
		if hasUnreached && t.touched.First <= unreached.Last {
			t.assumed = true
		}
	}
}

// liveRow returns the row that a compaction to the mark leaves of a key, if any,
// and whether the key was then live. stored is its last row up to the mark, and
// next its first after that.
func (w *walk) liveRow(key *model.Key, stored, next *Row, unfilled model.Spans) (*Row, model.Answer) {
	t := w.traceOf(key)
	isCurrent := stored != nil && stored.KnownTo >= w.Mark && !stored.Omitted
	if logged := t.row; logged != nil && logged.Logged != nil && logged.Logged.revisions.First <= w.Mark {
		revisions := logged.Logged.revisions
		unstored := stored == nil || stored.Main < revisions.First
		isLast := t.touched == revisions && revisions.Last <= w.Mark
		exact := logged.Logged.certain && revisions.IsExact()
		switch {
		case !unstored:
		case logged.Tombstone && exact && logged.Main == w.Mark && !isCurrent:
			return logged, model.No
		case logged.Tombstone:
		case exact && isLast && key.Exists == model.Yes && !isCurrent:
			return logged, model.Yes
		case w.mayLieInHole(logged, unfilled) && !isCurrent:
			return logged, model.Maybe
		}
	}
	switch {
	case stored == nil, stored.Tombstone && stored.Main != w.Mark:
		return nil, model.No
	case stored.Tombstone:
		return stored, model.No
	}
	live := w.outlasted(key, stored, next, isCurrent, unfilled)
	if live == model.No {
		return nil, model.No
	}
	if live == model.Maybe {
		w.doubts = append(w.doubts, Doubt{key.Name, MayBeGone, stored.Main})
	}
	return stored, live
}

// mayLieInHole reports whether a logged write may have a row that is not stored.
// One that is not placed cannot have a revision that another entry has filled.
func (w *walk) mayLieInHole(row *Row, unfilled model.Spans) bool {
	revisions := row.Logged.revisions
	if revisions.IsExact() {
		return w.Holes.Has(revisions.First)
	}
	_, meets := unfilled.Meet(revisions)
	return meets
}

// outlasted says whether a stored put, with no later row up to the mark, was still live there.
func (w *walk) outlasted(key *model.Key, stored, next *Row, isCurrent bool, unfilled model.Spans) model.Answer {
	t := w.traceOf(key)
	logTakesOver := stored.KnownTo >= w.points[0].Last || stored.Main > w.points[0].Last
	byLog := model.Maybe
	switch {
	case t.touched.Last > w.Mark:
	case key.Exists == model.No:
		byLog = model.No
	case key.Exists == model.Yes && t.row == stored && logTakesOver:
		byLog = model.Yes
	}
	byNext := model.Maybe
	if next != nil {
		_, hiddenWrites := w.Holes.Meet(model.Span{First: w.Mark + 1, Last: next.Main})
		_, hiddenRow := unfilled.Meet(model.Span{First: stored.Main, Last: w.Mark})
		follows := next.Created == stored.Created && next.Version == stored.Version+1
		switch {
		case follows && !hiddenWrites, next.Tombstone && !hiddenWrites && !hiddenRow:
			byNext = model.Yes
		case !follows && !next.Tombstone && !hiddenWrites:
			byNext = model.No
		}
	}
	switch {
	case isCurrent: // a page that is stale after all would contradict the log
		return model.OnlyIf(byLog != model.No)
	case byLog == model.Yes && stored.Omitted: // the row's date or the newer page is wrong
		return model.Maybe
	case byLog != model.Maybe:
		return byLog
	case stored.Omitted:
		return model.No
	}
	return byNext
}

// resume gives a key its state at the mark.
func (w *walk) resume(key *model.Key, row *Row, live model.Answer) {
	t := w.traceOf(key)
	switch {
	case live == model.No && w.keys.Complete():
		key.Exists = model.No
		t.assumed = false
	case live == model.No && key.Exists == model.Yes:
		key.Exists = model.Maybe
		t.assumed = false
	case live == model.No:
	default:
		isInPlace := t.row == row && key.Exists == model.Yes
		if row.Logged == nil && !isInPlace {
			w.become(key, row)
		}
		t.assumed = live == model.Maybe
	}
}

// unfilled returns the holes less the revisions that the walk has filled so far.
func (w *walk) unfilled() model.Spans { return w.Holes.Without(w.filled) }
