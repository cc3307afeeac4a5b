package timeline

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// maxCuts is how often a join begins again with less of the log, before it does without.
const maxCuts = 8

// pinAndCount brings the points up to date with what is known of the entries.
func (j *joiner) pinAndCount() {
	for cuts := 0; ; cuts++ {
		firstSound := j.firstSound()
		if firstSound == 0 {
			break
		}
		if cuts == maxCuts {
			firstSound = len(j.entries)
		}
		j.dropBefore(firstSound)
	}
	if j.points[0].Last == model.Endless {
		j.dropBefore(len(j.entries))
	}
}

// firstSound pins and counts, twice since each helps the other. It returns the
// position of the first entry after a contradiction, or 0 if there is none.
func (j *joiner) firstSound() int {
	for range 2 {
		state := j.findings()
		if slices.Equal(state, j.settled) {
			break
		}
		if position := j.pinAndCountOnce(); position > 0 {
			return position
		}
		if slices.Equal(state, j.findings()) {
			j.settled = state
		}
	}
	return 0
}

func (j *joiner) pinAndCountOnce() (firstSound int) {
	if position := j.pin(); position > 0 {
		j.isContradicted = true
		return position
	}
	// A damaged db may lack its last rows, so there its revision counts only for want of a pin.
	isPinned := j.opening != 0 || slices.ContainsFunc(j.entries, func(e *joinEntry) bool { return e.pin != 0 })
	j.isAnchored = j.end.Revision != 0 && j.end.Index >= j.after && (j.IsWhole || !isPinned)
	position := j.count()
	if endContradictsPins := position >= len(j.entries) && j.isAnchored && isPinned; endContradictsPins && position > 0 {
		j.end, j.isContradicted = proof.NamedRevision{}, true
		j.forgetOutcomes()
		return j.pinAndCountOnce()
	}
	j.isContradicted = j.isContradicted || position > 0
	return cmp.Or(position, j.afterRaise())
}

// findRaise takes a mark that no entry asks for as a raise of the revision.
func (j *joiner) findRaise(logged *proof.Logged) {
	isLogged := slices.ContainsFunc(logged.Compactions, func(c proof.NamedRevision) bool { return c.Revision == j.Mark })
	if !isLogged && j.Backend.ScheduledCompaction == j.Mark {
		j.unloggedMark = j.Mark
	}
}

// dropUpToRaise cuts off each entry that may be from before the store jumped to a revision.
func (j *joiner) dropUpToRaise(revision int64) {
	all, opening := j.Rows, j.opening
	j.Rows = all[sort.Search(len(all), func(i int) bool { return all[i].Main > revision }):]
	j.opening, j.isAnchored = 0, j.end.Revision != 0
	j.forgetOutcomes()
	j.pin()
	j.count()
	j.Rows, j.opening = all, opening
	if position := sort.Search(len(j.entries), func(i int) bool { return j.points[i].First >= revision }); position > 0 {
		j.dropBefore(position)
	}
}

// afterRaise returns the position of the first entry that may follow a raise of the revision, or 0.
// No count holds across a raise.
func (j *joiner) afterRaise() int {
	return sort.Search(len(j.entries), func(i int) bool { return j.points[i].Last >= j.unloggedMark })
}

// finding is all that pinning and counting read and change of a point, and the entry after it.
type finding struct {
	point model.Span
	wrote model.Answer
	path  *model.Path
	pin   int64
}

func (j *joiner) findings() []finding {
	found := make([]finding, 0, len(j.points))
	for i, e := range j.entries {
		found = append(found, finding{j.points[i], e.wrote, e.path, e.pin})
	}
	return append(found, finding{point: j.points[len(j.entries)]})
}

func (j *joiner) dropBefore(position int) {
	if position > 0 {
		j.after = j.entries[position-1].Index
	}
	j.dropped = append(j.dropped, j.entries[:position]...)
	j.entries = j.entries[position:]
	j.opening, j.isAnchored = 0, false
	j.forgetOutcomes()
}

// pointAfter returns the point that follows an entry, which need not be one that writes.
func (j *joiner) pointAfter(index uint64) int {
	return sort.Search(len(j.entries), func(i int) bool { return j.entries[i].Index > index })
}

// count bounds the revision at each point by the pins, and the number of writes
// that can lie in between. Going back from a pin at revision 13, the point before
// it is 12, and the one before an entry that may have written is 11 to 12. A pass
// forward then narrows those bounds.
//
// If pins and writes contradict each other, count returns the position of the
// first entry after that, and otherwise 0.
func (j *joiner) count() (firstSound int) {
	compactedAt, anchorAt := -1, -1
	if j.compactedAt > j.after {
		compactedAt = j.pointAfter(j.compactedAt)
	}
	if j.isAnchored {
		anchorAt = j.pointAfter(j.end.Index)
	}
	point := model.Span{First: 1, Last: model.Endless}
	lastFixed := len(j.entries)
	for i := len(j.entries); i >= 0; i-- {
		if i == anchorAt {
			point = model.Span{First: max(point.First, j.end.Revision), Last: min(point.Last, j.end.Revision)}
		}
		fixed := j.opening
		if i > 0 {
			fixed = j.entries[i-1].pin
		}
		if fixed != 0 {
			point = model.Span{First: max(point.First, fixed), Last: min(point.Last, fixed)}
		}
		if point.First > point.Last {
			return max(lastFixed, 1)
		}
		if fixed != 0 {
			lastFixed = i - 1
		}
		if i == compactedAt {
			j.markRefuted = point.Last < j.Mark
			point.First = max(point.First, min(j.Mark, point.Last))
		}
		j.points[i] = point
		if i > 0 {
			point = before(point, j.entries[i-1].wrote)
		}
	}
	for i := range j.entries {
		j.narrow(i)
	}
	return 0
}

func before(point model.Span, wrote model.Answer) model.Span {
	if wrote != model.No {
		point.First = max(point.First-1, 1)
	}
	if wrote == model.Yes && point.Last != model.Endless {
		point.Last--
	}
	return point
}

// narrow carries the bounds forward over an entry, and sees what they show of it.
func (j *joiner) narrow(i int) {
	e := j.entries[i]
	from := j.points[i]
	to := &j.points[i+1]
	switch {
	case to.First > from.Last:
		j.learn(e, model.Yes)
	case to.Last <= from.First:
		j.learn(e, model.No)
	}
	if e.wrote == model.Yes {
		from.First++
	}
	if e.wrote != model.No {
		from.Last++
	}
	*to = model.Span{First: max(to.First, from.First), Last: min(to.Last, from.Last)}
}

// ruleOutOverwrites goes backward. If a txn found a key at revision 44, no entry since 44 has written that key.
func (j *joiner) ruleOutOverwrites() {
	first := slices.IndexFunc(j.entries, func(e *joinEntry) bool { return e.wrote == model.Maybe })
	foundAt := map[string]int64{}
	for i := len(j.entries) - 1; first >= 0 && i >= first; i-- {
		e := j.entries[i]
		paths := e.writingPaths()
		if len(paths) != 1 || e.IsOpaque {
			continue
		}
		overwrites := func(w model.Write) bool {
			modified := foundAt[w.SoleKey()]
			return modified > 0 && modified <= j.points[i].First
		}
		if e.wrote == model.Yes {
			paths[0].ModifiedAt(func(key string, modified int64) { foundAt[key] = modified })
		} else if slices.ContainsFunc(paths[0].Writes, overwrites) {
			j.learn(e, model.No)
		}
	}
}

func (j *joiner) learn(e *joinEntry, wrote model.Answer) {
	if e.wrote == model.Maybe && wrote != model.Maybe {
		e.wrote = wrote
		j.learned = true
	}
}
