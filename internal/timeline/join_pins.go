package timeline

import (
	"slices"
	"sort"

	"k8s.io/utils/third_party/forked/golang/btree"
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
	if j.points[0].Last == Endless {
		j.dropBefore(len(j.entries))
	}
}

// firstSound pins and counts, twice since each helps the other. It returns the
// position of the first entry after a contradiction, or 0 if there is none.
func (j *joiner) firstSound() int {
	for range 2 {
		if position := j.pin(); position > 0 {
			return position
		}
		j.anchor()
		if position := j.count(); position > 0 {
			return position
		}
	}
	return 0
}

func (j *joiner) dropBefore(position int) {
	if position > 0 {
		j.after = j.entries[position-1].index
	}
	j.entries, j.fromBirth, j.anchored = j.entries[position:], false, false
	j.forgetOutcomes()
}

// anchor falls back on the backend's revision if no row matches an entry.
func (j *joiner) anchor() {
	pinned := slices.ContainsFunc(j.entries, func(e *joinEntry) bool { return e.pin != 0 })
	j.anchored = j.RevisionKnown && !pinned && !j.fromBirth && j.Backend.ConsistentIndex >= j.after
}

// pointAfter returns the point that follows an entry, which need not be one that writes.
func (j *joiner) pointAfter(index uint64) int {
	return sort.Search(len(j.entries), func(i int) bool { return j.entries[i].index > index })
}

// count bounds the revision at each point by the pins, and the number of writes
// that can lie in between. If they contradict each other it returns the position
// of the first entry after that, and otherwise 0.
func (j *joiner) count() (firstSound int) {
	compactedAt, anchorAt := -1, -1
	if j.compactedAt > j.after {
		compactedAt = j.pointAfter(j.compactedAt)
	}
	if j.anchored {
		anchorAt = j.pointAfter(j.Backend.ConsistentIndex)
	}
	point, lastFixed := Span{1, Endless}, len(j.entries)
	for i := len(j.entries); i >= 0; i-- {
		var fixed int64
		switch {
		case i == 0 && j.fromBirth:
			fixed = 1
		case i == anchorAt:
			fixed = j.Backend.Revision
		case i > 0:
			fixed = j.entries[i-1].pin
		}
		if fixed != 0 {
			point = Span{max(point.First, fixed), min(point.Last, fixed)}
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

func before(point Span, wrote Answer) Span {
	if wrote != No {
		point.First = max(point.First-1, 1)
	}
	if wrote == Yes && point.Last != Endless {
		point.Last--
	}
	return point
}

// narrow carries the bounds forward over an entry, and sees what they show of it.
func (j *joiner) narrow(i int) {
	e, from, to := j.entries[i], j.points[i], &j.points[i+1]
	switch {
	case to.First > from.Last:
		j.learn(e, Yes)
	case to.Last <= from.First:
		j.learn(e, No)
	}
	if e.wrote == Yes {
		from.First++
	}
	if e.wrote != No {
		from.Last++
	}
	*to = Span{max(to.First, from.First), min(to.Last, from.Last)}
}

func (j *joiner) learn(e *joinEntry, wrote Answer) {
	if e.wrote == Maybe && wrote != Maybe {
		e.wrote, j.learned = wrote, true
	}
}

// put is a key and the hash of a value.
type put struct {
	key   string
	value uint64
}

// anyValue stands in a put for a value that is not known.
const anyValue = 0

// clue says that a put was made at a revision.
type clue struct {
	put
	revision int64
}

// pinner matches clues with entries, from the newest to the oldest.
type pinner struct {
	*joiner
	clues *btree.BTree[clue]
	// makers has the positions of the entries that may have made each put.
	makers map[put][]int
	// keepsValue has the keys with a put that does not give its value.
	keepsValue map[string]bool
	// sure and possible count the writes before each position.
	sure, possible []int64
	// last is the position of the entry last pinned, or -1.
	last int
}

// pin pins the entries that a clue singles out. If a row and its entry lie too far
// apart for the writes in between, it returns the first position after them.
func (j *joiner) pin() (firstSound int) {
	p := &pinner{
		joiner: j, clues: btree.New(32, func(a, b clue) bool { return a.revision < b.revision }),
		makers: map[put][]int{}, keepsValue: map[string]bool{}, sure: []int64{0}, possible: []int64{0}, last: -1,
	}
	for i, e := range j.entries {
		p.index(i, e)
	}
	for _, row := range j.Rows {
		c := clue{put{row.Key, row.Value}, row.Main}
		if p.keepsValue[row.Key] {
			c.value = anyValue
		}
		if !row.Tombstone && len(p.makers[c.put]) > 0 {
			p.clues.ReplaceOrInsert(c)
		}
	}
	for c, ok := p.clues.DeleteMax(); ok; c, ok = p.clues.DeleteMax() {
		makers := p.makersOf(c)
		switch madeEarlier := p.last > 0 && len(p.makers[c.put]) > 0 && p.makers[c.put][0] < p.last; {
		case len(makers) == 1:
			p.fix(makers[0], c)
		case len(makers) == 0 && c.value != anyValue && madeEarlier:
			return p.last
		}
	}
	return 0
}

func (p *pinner) index(i int, e *joinEntry) {
	p.sure, p.possible = append(p.sure, p.sure[i]), append(p.possible, p.possible[i])
	if e.wrote == No {
		return
	}
	p.possible[i+1]++
	if e.wrote == Yes {
		p.sure[i+1]++
		p.followCompares(e)
	}
	for _, path := range e.writingPaths() {
		for _, w := range path.Writes {
			if w.Put == nil {
				continue
			}
			key := string(w.Put.GetKey())
			if w.Put.GetIgnoreValue() {
				p.keepsValue[key] = true
			}
			for _, made := range []put{{key, anyValue}, {key, p.values[w.Put]}} {
				if list := p.makers[made]; len(list) == 0 || list[len(list)-1] != i {
					p.makers[made] = append(list, i)
				}
			}
		}
	}
}

// followCompares adds the clues that an entry gives by having written.
func (p *pinner) followCompares(e *joinEntry) {
	paths := e.writingPaths()
	if len(paths) != 1 {
		return
	}
	paths[0].modifiedAt(func(key []byte, revision int64) {
		c := clue{put{string(key), anyValue}, revision}
		if earlier := e.pin == 0 || revision < e.pin; revision > 0 && earlier && !p.clues.Has(c) {
			p.clues.ReplaceOrInsert(c)
		}
	})
}

// maxMakers is how many entries are looked at for one clue.
const maxMakers = 16

// makersOf returns the positions of the entries that fit a clue.
func (p *pinner) makersOf(c clue) (fitting []int) {
	// A compare alone does not show that the write is in the log.
	if c.value == anyValue && c.revision <= p.points[0].Last {
		return nil
	}
	makers := p.makers[c.put]
	tooEarly := func(i int) bool {
		return p.points[i+1].Last < c.revision || p.last > i && p.sure[p.last]-p.sure[i+1] > p.writesSince(c)
	}
	tooLate := func(i int) bool {
		outOfReach := p.last >= 0 && (i >= p.last || p.possible[p.last]-p.possible[i+1] < p.writesSince(c))
		return p.points[i].First >= c.revision || outOfReach
	}
	makers = makers[sort.Search(len(makers), func(n int) bool { return !tooEarly(makers[n]) }):]
	makers = makers[:sort.Search(len(makers), func(n int) bool { return tooLate(makers[n]) })]
	if len(makers) > maxMakers {
		return makers
	}
	for _, i := range makers {
		if len(p.pathsMaking(p.entries[i], c)) > 0 {
			fitting = append(fitting, i)
		}
	}
	return fitting
}

// writesSince counts the writes between a clue's and that of the last pin.
func (p *pinner) writesSince(c clue) int64 { return p.entries[p.last].pin - c.revision - 1 }

func (p *pinner) pathsMaking(e *joinEntry, c clue) []*Path {
	return slices.DeleteFunc(e.writingPaths(), func(path *Path) bool {
		tooNew := false
		path.modifiedAt(func(_ []byte, revision int64) { tooNew = tooNew || revision >= c.revision })
		return tooNew || !slices.ContainsFunc(path.Writes, func(w Write) bool {
			return w.Put != nil && string(w.Put.GetKey()) == c.key && (c.value == anyValue || p.values[w.Put] == c.value)
		})
	})
}

func (p *pinner) fix(i int, c clue) {
	e := p.entries[i]
	if paths := p.pathsMaking(e, c); len(paths) == 1 {
		e.path = paths[0]
	}
	p.learned = p.learned || e.pin == 0
	e.wrote, e.pin, p.last = Yes, c.revision, i
	p.followCompares(e)
}
