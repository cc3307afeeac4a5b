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

import "slices"

// passMark decides which rows were live at the mark, once the walk has surely reached it.
func (w *walk) passMark(point Span) {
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
	unreached, hasUnreached := unfilled.Meet(Span{w.Mark + 1, w.points[0].Last})
	_, lacksRows := unfilled.Meet(Span{1, w.Mark})
	w.keys.complete = !lacksRows && !hasUnreached && w.lostTrack == 0

	for name, key := range w.keys.byName {
		t := key.traced()
		row, live := w.liveRow(key, latest[name], next[name], unfilled)
		if live != No || row != nil {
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
func (w *walk) liveRow(key *Key, stored, next *Row, unfilled Spans) (*Row, Answer) {
	t := key.traced()
	isCurrent := stored != nil && stored.KnownTo >= w.Mark && !stored.Omitted
	if logged := t.row; logged != nil && logged.Logged != nil && logged.Logged.revisions.First <= w.Mark {
		revisions := logged.Logged.revisions
		unstored := stored == nil || stored.Main < revisions.First
		isLast := t.touched == revisions && revisions.Last <= w.Mark
		exact := logged.Logged.certain && revisions.isExact()
		switch {
		case !unstored:
		case logged.Tombstone && exact && logged.Main == w.Mark && !isCurrent:
			return logged, No
		case logged.Tombstone:
		case exact && isLast && key.Exists == Yes && !isCurrent:
			return logged, Yes
		case w.mayLieInHole(logged, unfilled) && !isCurrent:
			return logged, Maybe
		}
	}
	switch {
	case stored == nil, stored.Tombstone && stored.Main != w.Mark:
		return nil, No
	case stored.Tombstone:
		return stored, No
	}
	live := w.outlasted(key, stored, next, isCurrent, unfilled)
	if live == No {
		return nil, No
	}
	if live == Maybe {
		w.doubts = append(w.doubts, Doubt{key.Name, MayBeGone, stored.Main})
	}
	return stored, live
}

// mayLieInHole reports whether a logged write may have a row that is not stored.
// One that is not placed cannot have a revision that another entry has filled.
func (w *walk) mayLieInHole(row *Row, unfilled Spans) bool {
	revisions := row.Logged.revisions
	if revisions.isExact() {
		return w.Holes.Has(revisions.First)
	}
	_, meets := unfilled.Meet(revisions)
	return meets
}

// outlasted says whether a stored put, with no later row up to the mark, was still live there.
func (w *walk) outlasted(key *Key, stored, next *Row, isCurrent bool, unfilled Spans) Answer {
	t := key.traced()
	logTakesOver := stored.KnownTo >= w.points[0].Last || stored.Main > w.points[0].Last
	byLog := Maybe
	switch {
	case t.touched.Last > w.Mark:
	case key.Exists == No:
		byLog = No
	case key.Exists == Yes && t.row == stored && logTakesOver:
		byLog = Yes
	}
	byNext := Maybe
	if next != nil {
		_, hiddenWrites := w.Holes.Meet(Span{w.Mark + 1, next.Main})
		_, hiddenRow := unfilled.Meet(Span{stored.Main, w.Mark})
		follows := next.Created == stored.Created && next.Version == stored.Version+1
		switch {
		case follows && !hiddenWrites, next.Tombstone && !hiddenWrites && !hiddenRow:
			byNext = Yes
		case !follows && !next.Tombstone && !hiddenWrites:
			byNext = No
		}
	}
	switch {
	case isCurrent: // a page that is stale after all would contradict the log
		return onlyIf(byLog != No)
	case byLog == Yes && stored.Omitted: // the row's date or the newer page is wrong
		return Maybe
	case byLog != Maybe:
		return byLog
	case stored.Omitted:
		return No
	}
	return byNext
}

// resume gives a key its state at the mark.
func (w *walk) resume(key *Key, row *Row, live Answer) {
	t := key.traced()
	switch {
	case live == No && w.keys.complete:
		key.Exists = No
		t.assumed = false
	case live == No && key.Exists == Yes:
		key.Exists = Maybe
		t.assumed = false
	case live == No:
	default:
		isInPlace := t.row == row && key.Exists == Yes
		if row.Logged == nil && !isInPlace {
			w.become(key, row)
		}
		t.assumed = live == Maybe
	}
}

// unfilled returns the holes less the revisions that the walk has filled so far.
func (w *walk) unfilled() (left Spans) {
	filled := w.filled
	for _, hole := range w.Holes {
		for ; len(filled) > 0 && filled[0].First <= hole.Last; filled = filled[1:] {
			left = left.Add(Span{hole.First, filled[0].First - 1})
			hole.First = max(hole.First, filled[0].Last+1)
			if filled[0].Last > hole.Last {
				break
			}
		}
		left = left.Add(hole)
	}
	return slices.Clip(left)
}
