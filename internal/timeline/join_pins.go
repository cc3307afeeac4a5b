package timeline

import (
	"slices"
	"sort"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdmend/etcdmend/internal/model"
)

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

// pinner matches clues with entries, from the newest to the oldest. It pins an
// entry to a revision if that entry is the only one to fit a clue.
//
// Say that entries 40 and 52 both put a=x, a row has a=x at revision 11, and entry
// 54 is pinned to 13. Only one write lies between revisions 11 and 13, so if two
// entries after 40 surely wrote, the row is from entry 52. If entry 52 required b
// to have mod revision 7, that is a new clue: b was put at 7.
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
		makers: make(map[put][]int, 2*len(j.entries)), keepsValue: map[string]bool{}, sure: []int64{0}, possible: []int64{0}, last: -1,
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
		madeEarlier := p.last > 0 && len(p.makers[c.put]) > 0 && p.makers[c.put][0] < p.last
		switch {
		case len(makers) == 1:
			p.fix(makers[0], c)
		case len(makers) == 0 && c.value != anyValue && madeEarlier:
			return p.last
		}
	}
	return 0
}

func (p *pinner) index(i int, e *joinEntry) {
	p.sure = append(p.sure, p.sure[i])
	p.possible = append(p.possible, p.possible[i])
	if e.wrote == model.No {
		return
	}
	p.possible[i+1]++
	if e.wrote == model.Yes {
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
			for _, made := range []put{{key, anyValue}, {key, w.ValueHash}} {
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
	paths[0].ModifiedAt(func(key []byte, revision int64) {
		c := clue{put{string(key), anyValue}, revision}
		isEarlier := e.pin == 0 || revision < e.pin
		if p.isInLog(revision) && isEarlier && !p.clues.Has(c) {
			p.clues.ReplaceOrInsert(c)
		}
	})
}

// isInLog reports whether an entry surely made a revision. A compare alone does not show that.
func (p *pinner) isInLog(revision int64) bool { return revision > p.points[0].Last }

// maxMakers is how many entries are looked at for one clue.
const maxMakers = 16

// makersOf returns the positions of the entries that fit a clue.
func (p *pinner) makersOf(c clue) (fitting []int) {
	if c.value == anyValue && !p.isInLog(c.revision) {
		return nil
	}
	makers := p.makers[c.put]
	tooEarly := func(i int) bool {
		tooManyWrites := p.last > i && p.sure[p.last]-p.sure[i+1] > p.writesSince(c)
		return p.points[i+1].Last < c.revision || tooManyWrites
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

func (p *pinner) pathsMaking(e *joinEntry, c clue) []*model.Path {
	return slices.DeleteFunc(e.writingPaths(), func(path *model.Path) bool {
		tooNew := false
		path.ModifiedAt(func(_ []byte, revision int64) { tooNew = tooNew || revision >= c.revision })
		return tooNew || !slices.ContainsFunc(path.Writes, func(w model.Write) bool {
			return w.Put != nil && string(w.Put.GetKey()) == c.key && (c.value == anyValue || w.ValueHash == c.value)
		})
	})
}

func (p *pinner) fix(i int, c clue) {
	e := p.entries[i]
	if paths := p.pathsMaking(e, c); len(paths) == 1 {
		e.path = paths[0]
	}
	p.learned = p.learned || e.pin == 0
	e.wrote, e.pin = model.Yes, c.revision
	p.last = i
	p.followCompares(e)
}
