package timeline

import (
	"cmp"
	"slices"
	"sort"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
)

// put says that a key was put at a revision, as a stored row or a compare shows.
type put struct {
	key      string
	value    uint64
	revision int64
	// triedBy is the first txn that names it, if that may have failed, and otherwise 0.
	triedBy uint64
}

func (p put) isBefore(other put) bool {
	return p.revision < other.revision || (p.revision == other.revision && p.key < other.key)
}

// anyValue stands in a put for a value that is not known.
const anyValue = 0

// makers has the positions of the entries that may put each key, with any value and with each that they give.
type makers struct {
	byPut packed.Table[[]int32]
	// keepsValue has the keys with a put that does not give its value.
	keepsValue map[string]bool
}

func newMakers(entries []*joinEntry) *makers {
	m := &makers{keepsValue: map[string]bool{}}
	for i, e := range entries {
		for _, path := range e.ways() {
			for _, w := range path.Writes {
				if w.Kind == model.Put {
					m.add(int32(i), &w)
				}
			}
		}
	}
	return m
}

func (m *makers) add(position int32, w *model.Write) {
	if w.KeepsValue {
		m.keepsValue[w.Key] = true
	}
	for _, value := range [...]uint64{anyValue, w.Value} {
		number, _ := m.byPut.Add(model.HashPut(model.HashKey(w.Key), value))
		if list := m.byPut.At(number); len(*list) == 0 || (*list)[len(*list)-1] != position {
			*list = append(*list, position)
		}
	}
}

func (m *makers) of(p put) []int32 {
	if list := m.byPut.Find(model.HashPut(model.HashKey(p.key), p.value)); list != nil {
		return *list
	}
	return nil
}

// pinner goes through the puts from the newest to the oldest. It pins an entry to a
// revision if that entry is the only one that can have made the put.
//
// Say that entries 40 and 52 both put a=x, a row has a=x at revision 11, and entry
// 54 is pinned to 13. Only one write lies between revisions 11 and 13, so if two
// entries after 40 surely wrote, the row is from entry 52. If entry 52 required b
// to have mod revision 7, then b was put at 7, and that put is looked for in turn.
type pinner struct {
	*joiner
	// unread are the rows that it has yet to look at, and compared the puts that compares show, by revision.
	unread   []*Row
	compared *btree.BTree[put]
	// sure and possible count the writes before each position.
	sure, possible []int32
	// last is the position of the entry last pinned, or -1.
	last int
	// nextPutBy has, for a key, an entry by which the put that was last looked for had run.
	nextPutBy map[string]uint64
}

// pin pins the entries that a put singles out. If a row and its entry lie too far
// apart for the writes in between, it returns the first position after them.
func (j *joiner) pin() (firstSound int) {
	p := j.newPinner()
	for made, ok := p.nextPut(); ok; made, ok = p.nextPut() {
		if p.isOutdated(made) {
			continue
		}
		all := j.makers.of(made)
		switch fitting := p.fitting(all, made); {
		case len(fitting) == 1 && p.mayPin(int(fitting[0]), made, len(all)):
			p.fix(int(fitting[0]), made)
		case len(fitting) == 0 && made.value != anyValue && int(all[0]) < p.last && p.isTooFarFrom(all, made):
			return p.last
		}
		if p.IsWhole && p.last >= 0 && made.revision <= p.Mark {
			p.nextPutBy[made.key] = p.entries[p.last].Index
		}
	}
	return 0
}

// margin is how many puts it takes to show that a log is more than failed retries of older writes.
const margin = 6

// findStart guesses a revision after which every one is in the log. A chain of compares leads back
// through writes whose rows are gone, but only the first few links can lead out of the log.
func (j *joiner) findStart() {
	j.inLogAfter = 0
	j.pin()
	var pins []int64
	for _, e := range j.entries {
		if e.pin != 0 {
			pins = append(pins, e.pin)
		}
	}
	j.forgetOutcomes()
	if len(pins) > margin {
		j.inLogAfter = pins[margin]
	}
}

func (j *joiner) newPinner() *pinner {
	if j.makers == nil {
		j.makers = newMakers(j.entries)
	}
	for list := range j.makers.byPut.All() {
		*list = slices.DeleteFunc(*list, func(i int32) bool { return j.entries[i].wrote == model.No })
	}
	p := &pinner{joiner: j, unread: j.Rows, compared: btree.New(32, put.isBefore), last: -1, nextPutBy: map[string]uint64{}}
	p.sure, p.possible = make([]int32, len(j.entries)+1), make([]int32, len(j.entries)+1)
	for i, e := range j.entries {
		p.sure[i+1], p.possible[i+1] = p.sure[i], p.possible[i]
		if e.wrote != model.No {
			p.possible[i+1]++
		}
		if e.wrote == model.Yes {
			p.sure[i+1]++
			p.followCompares(e)
		} else if j.IsWhole {
			p.followAttempt(e)
		}
	}
	return p
}

// nextPut returns one for the next revision down. A row says more than a compare.
func (p *pinner) nextPut() (made put, ok bool) {
	for ; len(p.unread) > 0 && !ok; p.unread = p.unread[:len(p.unread)-1] {
		row := p.unread[len(p.unread)-1]
		if named, isNamed := p.compared.Max(); isNamed && named.revision > row.Main {
			break
		}
		made = put{key: row.Key, value: row.Value, revision: row.Main}
		if p.makers.keepsValue[row.Key] {
			made.value = anyValue
		}
		isPassed := p.last >= 0 && row.Main >= p.entries[p.last].pin
		ok = !row.Tombstone && !row.PredatesLog && !isPassed && len(p.makers.of(made)) > 0
	}
	if ok {
		return made, true
	}
	return p.compared.DeleteMax()
}

// isOutdated reports a put that a pin has passed, or that a txn names after the key's next. That one failed, and may name any revision.
func (p *pinner) isOutdated(named put) bool {
	next, hasNext := p.nextPutBy[named.key]
	return (p.last >= 0 && named.revision >= p.entries[p.last].pin) || (hasNext && named.triedBy > next)
}

// isNamedForOther reports whether a row or some txn gives a revision to another key.
func (p *pinner) isNamedForOther(key string, revision int64) (isNamed bool) {
	if last := len(p.unread) - 1; last >= 0 && p.unread[last].Main == revision {
		return p.stored(key, revision) == nil
	}
	p.compared.AscendRange(put{revision: revision}, put{revision: revision + 1}, func(named put) bool {
		isNamed = named.key != key
		return !isNamed
	})
	return isNamed
}

// followCompares adds the puts that an entry shows by having written.
func (p *pinner) followCompares(e *joinEntry) {
	paths := e.writingPaths()
	if len(paths) != 1 {
		return
	}
	paths[0].ModifiedAt(func(key string, revision int64) {
		if isEarlier := e.pin == 0 || revision < e.pin; p.isInLog(revision) && isEarlier {
			p.compared.ReplaceOrInsert(put{key: key, value: anyValue, revision: revision})
		}
	})
}

// followAttempt adds a put below the mark that a txn names, whether or not the txn held. Its client had read that.
func (p *pinner) followAttempt(e *joinEntry) {
	for _, path := range e.Paths {
		key, revision, isSwap := path.Swap()
		if named := (put{key, anyValue, revision, e.Index}); isSwap && p.isInLog(revision) && revision <= p.Mark && !p.compared.Has(named) {
			p.compared.ReplaceOrInsert(named)
		}
	}
}

// isTooFarFrom reports whether a row that fits none of its makers contradicts the log. It may instead be older than the log.
func (p *pinner) isTooFarFrom(makers []int32, made put) bool {
	e := p.entries[makers[0]]
	isItsOnlyWrite := len(makers) == 1 && len(e.writingPaths()) == 1
	return !p.IsWhole || (isItsOnlyWrite && !p.countsFirst && p.cannotHaveFailed(e) && !p.mayHaveOwnRow(int(makers[0]), made.key))
}

// mayHaveOwnRow reports whether a key has a row where counting back from the last pin puts an entry.
func (p *pinner) mayHaveOwnRow(i int, key string) bool {
	highest := p.entries[p.last].pin - 1 - int64(p.sure[p.last]-p.sure[i+1])
	lowest := p.entries[p.last].pin - 1 - int64(p.possible[p.last]-p.possible[i+1])
	for revision := highest; revision >= max(lowest, highest-maxMakers); revision-- {
		if p.stored(key, revision) != nil {
			return true
		}
	}
	return false
}

// isInLog reports whether an entry surely made a revision. A compare alone does not show that.
func (p *pinner) isInLog(revision int64) bool {
	isBeyond := p.IsWhole && revision >= p.Holes[len(p.Holes)-1].First
	return revision > min(p.points[0].Last, p.inLogAfter) && !isBeyond
}

// maxMakers is how many entries are looked at for one put.
const maxMakers = 16

// fitting returns those of some entries that can have made a put.
func (p *pinner) fitting(makers []int32, made put) (fitting []int32) {
	tooEarly := func(i int) bool {
		tooManyWrites := p.last > i && int64(p.sure[p.last]-p.sure[i+1]) > p.writesSince(made)
		return p.points[i+1].Last < made.revision || tooManyWrites
	}
	tooLate := func(i int) bool {
		outOfReach := p.last >= 0 && (i >= p.last || int64(p.possible[p.last]-p.possible[i+1]) < p.writesSince(made))
		return p.points[i].First >= made.revision || outOfReach
	}
	makers = makers[sort.Search(len(makers), func(n int) bool { return !tooEarly(int(makers[n])) }):]
	makers = makers[:sort.Search(len(makers), func(n int) bool { return tooLate(int(makers[n])) })]
	isGuess := p.IsWhole && made.value == anyValue && made.revision <= p.Mark && p.last >= 0
	if isGuess {
		makers = p.likeliest(makers, made)
	}
	if len(makers) > maxMakers {
		return makers
	}
	for _, i := range makers {
		if _, count := pathMaking(p.entries[i], made); count > 0 {
			fitting = append(fitting, i)
		}
	}
	return fitting
}

// likeliest guesses which of some entries put a key below the mark. Any of its earlier writes
// could have, if all entries since had failed. But few do, and a client that names a revision has
// read it. So only the nearest count, and of their updates the first to name the highest revision.
func (p *pinner) likeliest(makers []int32, made put) (likely []int32) {
	var update int32
	var highest, reach int64
	for _, i := range slices.Backward(makers[max(len(makers)-maxMakers, 0):]) {
		path, count := pathMaking(p.entries[i], made)
		if count == 0 {
			continue
		}
		reach = cmp.Or(reach, int64(p.possible[p.last]-p.possible[i])+p.writesSince(made)+margin)
		isNear := int64(p.possible[p.last]-p.possible[i]) <= reach
		switch key, modified, isSwap := path.Swap(); {
		case isSwap && modified == made.revision-1 && p.isNamedForOther(key, modified):
		case isSwap && key == made.key && count == 1:
			if modified == highest || (modified > highest && isNear) {
				update, highest = i, modified
			}
		case isNear:
			likely = append(likely, i)
		}
	}
	if highest > 0 {
		likely = append(likely, update)
	}
	return likely
}

// mayPin reports whether the one entry that fits a put is taken for its maker, though the put may be older than the log.
func (p *pinner) mayPin(i int, made put, makers int) bool {
	switch {
	case p.isInLog(made.revision):
		return true
	case made.value == anyValue:
		return false
	case !p.IsWhole:
		return true
	}
	forcesNoOther := p.last < 0 || int64(p.sure[p.last]-p.sure[i+1]) == p.writesSince(made)
	return makers == 1 && (forcesNoOther || p.cannotHaveFailed(p.entries[i]))
}

// cannotHaveFailed reports whether an entry that fits a row is taken to have made it. Clients try again
// and again to create a key that is there, so in a whole db such a txn is no reason to suppose damage.
func (p *pinner) cannotHaveFailed(e *joinEntry) bool {
	isUpdate := func(path *model.Path) bool {
		_, _, isSwap := path.Swap()
		return isSwap
	}
	return !p.IsWhole || e.wrote == model.Yes || slices.ContainsFunc(e.Paths, isUpdate)
}

// writesSince counts the writes between a put and that of the last pin.
func (p *pinner) writesSince(made put) int64 { return p.entries[p.last].pin - made.revision - 1 }

// pathMaking counts the paths of an entry that can have made a put, and returns the last.
func pathMaking(e *joinEntry, made put) (making *model.Path, count int) {
	isPut := func(w model.Write) bool {
		return w.Kind == model.Put && w.Key == made.key && (made.value == anyValue || w.Value == made.value)
	}
	if e.AnyWay != nil && slices.ContainsFunc(e.AnyWay.Writes, isPut) {
		const several = 2
		return &model.Path{}, several
	}
	for _, path := range e.writingPaths() {
		isTooNew := false
		path.ModifiedAt(func(_ string, revision int64) { isTooNew = isTooNew || revision >= made.revision })
		if !isTooNew && slices.ContainsFunc(path.Writes, isPut) {
			making = path
			count++
		}
	}
	return making, count
}

func (p *pinner) fix(i int, made put) {
	e := p.entries[i]
	wasFollowed := e.wrote == model.Yes && e.path != nil
	if path, count := pathMaking(e, made); count == 1 {
		e.path = path
	}
	p.learned = p.learned || e.pin == 0
	e.wrote, e.pin = model.Yes, made.revision
	p.last = i
	if !wasFollowed {
		p.followCompares(e)
	}
}
