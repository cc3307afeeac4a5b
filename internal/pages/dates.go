package pages

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/packed"
)

// A page's date is a revision, not a time.
//
// A leaf is dated by the list of buckets that leads to it, which has the compaction
// marks. It also dates itself: a compaction goes through the rows in order, so if
// revision 900 is missing from a tree, its rows below 900 were all live at 900.
// That goes wrong where a page of an old tree now holds a newer version of the same
// leaf, so a tree that shows a dead row below 900 gets no date from it.
//
// Take a leaf with revisions 3, 7 and 9, in a db that is compacted to 8 or later.
// Revision 8 is gone from it, so a compaction had come that far, and had left 3 and 7:
// the leaf's date is 8. If an older free leaf has 3, 5 and 7, then 5 was compacted
// away, and must not come back.

// Date is what is known of the time that a page is of.
type Date struct {
	// LiveAt is a revision at which none of a leaf's older rows had been replaced or deleted.
	LiveAt int64
	// KnownTo is a revision up to which the file has every later write of the keys in a leaf.
	KnownTo int64
	// CompactedTo is the highest that a compaction can have reached when the page was written.
	CompactedTo int64
	// IsRooted is set if some list of buckets leads here, and IsNewest if the newest does.
	IsRooted, IsNewest bool
}

var undated = Date{CompactedTo: math.MaxInt64}

// deaths is what the rows of a page, and of those below it, show of compactions.
type deaths struct {
	// missing is the highest revision that a compaction has removed.
	missing int64
	// firstDead is the lowest revision that is a delete, or that another leaf omits.
	firstDead int64
	// firstRemovable is the lowest mark at which a compaction would remove one of the rows.
	firstRemovable int64
}

var noDeaths = deaths{firstDead: math.MaxInt64, firstRemovable: math.MaxInt64}

func (d deaths) with(other deaths) deaths {
	return deaths{max(d.missing, other.missing), min(d.firstDead, other.firstDead), min(d.firstRemovable, other.firstRemovable)}
}

// predates reports whether a leaf has a row that a compaction to a revision removes.
func (p *Page) predates(compacted int64) bool {
	return p.firstRemovable <= compacted || p.firstDead < compacted
}

// HasDeadRowBy reports whether a leaf has a row up to a revision that other pages show to be compacted away, whatever its date.
func (p *Page) HasDeadRowBy(revision int64) bool { return p.firstDead <= revision }

// date is the revision at which its older rows were all live, or 0.
func (s shape) date() int64 {
	if s.height > 0 && s.firstDead < s.missing {
		return 0
	}
	return s.missing
}

// History is what the files beside a db show of it.
type History struct {
	// LatestMark is the highest revision that a compaction may have begun to remove.
	LatestMark int64
	// IsCopy is set for a db that is, or began as, a backup.
	IsCopy bool
	// MayHaveWritten reports whether some entry of the log can have made a row.
	MayHaveWritten func(*Row) bool
}

// Date gives each page the times that it can be shown to be of. It reads the rows up to the mark, and those of free pages.
func (f *File) Date(history History) error {
	strangers := f.newStrangers(history)
	ages := newAges(f, history.LatestMark)
	err := newMerge(f.leavesToDate(strangers, history.LatestMark)).Each(func(copies []*Row) error {
		strangers.see(copies)
		ages.see(copies)
		return nil
	})
	if err != nil {
		return err
	}
	strangers.drop()
	f.measure()
	f.dateByRoots()
	f.dateByGaps(history.LatestMark)
	for _, p := range f.leaves {
		p.KnownTo = max(p.KnownTo, p.LiveAt)
	}
	for _, p := range f.branches {
		p.dateByNeighbours()
	}
	return nil
}

// leavesToDate leaves out those that no compaction has touched, and that share no revision with a possible stranger.
func (f *File) leavesToDate(s *strangers, mark int64) (leaves []*Page) {
	wanted := []Range{{To: StartOf(mark + 2)}}
	for _, p := range f.leaves {
		if s.mayBe(p) {
			wanted = append(wanted, p.sound())
		}
	}
	covered := join(wanted)
	for _, p := range f.leaves {
		if covered.Meets(p.sound()) {
			leaves = append(leaves, p)
		}
	}
	return leaves
}

// ages finds the deaths of each leaf.
type ages struct {
	latestMark int64
	omissions  *Omissions
	// previous is the revision of each open leaf's last row so far.
	previous map[*Page]int64
	// holders are the leaves that have each key's last put so far, by the hash of the key.
	holders packed.Table[[]*Page]
}

func newAges(f *File, latestMark int64) *ages {
	ofLeaves := func(yield func(Claim) bool) {
		for _, p := range f.leaves {
			for run := range p.runs {
				if run.From.Main <= latestMark && !yield(Claim{Range: run, By: p}) {
					return
				}
			}
		}
	}
	return &ages{latestMark: latestMark, omissions: NewOmissions(Claims{ofLeaves}, math.MaxInt64, f), previous: map[*Page]int64{}}
}

func (a *ages) see(copies []*Row) {
	row := copies[0]
	if row.Main > a.latestMark+1 && len(a.previous) == 0 {
		return
	}
	isDead := row.Tombstone || len(a.omissions.Of(copies)) > 0
	for _, c := range copies {
		a.seeGap(c)
		if isDead && row.Main <= a.latestMark {
			c.Leaf.firstDead = min(c.Leaf.firstDead, row.Main)
		}
		if c.Tombstone { // some releases keep a delete at the mark itself
			c.Leaf.firstRemovable = min(c.Leaf.firstRemovable, row.Main+1)
			c.Leaf.firstDelete = cmp.Or(c.Leaf.firstDelete, row.Main)
		}
	}
	if row.Main > a.latestMark || row.IsBump {
		return
	}
	number, _ := a.holders.Add(row.KeyHash)
	holders := a.holders.At(number)
	for _, leaf := range *holders {
		leaf.firstRemovable = min(leaf.firstRemovable, row.Main+1)
	}
	*holders = (*holders)[:0]
	for _, c := range copies {
		if c.Key == row.Key {
			*holders = append(*holders, c.Leaf)
		}
	}
}

// seeGap notes a revision that lay between a row and the one before it in its leaf.
func (a *ages) seeGap(row *Row) {
	leaf, gone := row.Leaf, row.Main-1
	previous, hasPrevious := a.previous[leaf]
	isGap := hasPrevious && gone > previous && !row.IsBump
	if isGap && gone <= a.latestMark && len(leaf.unsound()) == 0 {
		leaf.missing = gone
	}
	if row.Position() == leaf.last() || row.Main > a.latestMark {
		delete(a.previous, leaf)
	} else {
		a.previous[leaf] = row.Main
	}
}

func (f *File) dateByRoots() {
	for i, r := range f.Roots {
		if r.top == nil {
			continue
		}
		compactedSince := r.top.shape().missing > r.Mark()
		isOfItsCommit := f.isOfItsCommit(r)
		// Commits share most pages. What a page has learnt, all below it have too.
		r.top.each(func(p *Page) bool {
			before := p.Date
			p.IsRooted = true
			p.IsNewest = p.IsNewest || i == 0
			if isOfItsCommit {
				p.LiveAt = max(p.LiveAt, r.Finished())
			}
			if !compactedSince {
				p.CompactedTo = min(p.CompactedTo, r.Mark())
			}
			return p.Date != before
		})
	}
}

func (f *File) dateByGaps(latestMark int64) {
	for _, p := range f.leaves {
		p.LiveAt, p.CompactedTo = max(p.LiveAt, p.missing), min(p.CompactedTo, latestMark)
	}
	// The latest date goes first, so that each page is written once.
	tops := slices.SortedFunc(slices.Values(f.branches), func(a, b *Page) int { return cmp.Compare(b.shape().date(), a.shape().date()) })
	walk := f.newWalk()
	for _, top := range tops {
		date := top.shape().date()
		top.each(func(p *Page) bool {
			if !p.isLeaf() || !p.predates(date) {
				p.LiveAt = max(p.LiveAt, date)
			}
			p.CompactedTo = min(p.CompactedTo, latestMark)
			return p.enter(walk)
		})
	}
}

// dateByNeighbours dates the leaves below a branch by those that follow them. A compaction removes a
// put before the write that ended it, so a tree that still has the put has that write too. That
// holds only for leaves of one time: a dead row before a compacted one shows that they are not.
func (p *Page) dateByNeighbours() {
	runs := p.unbrokenRuns()
	missing := p.shape().missing
	for _, run := range runs {
		for i := 1; i < len(run); i++ {
			if gone := run[i].First.Main - 1; gone > run[i-1].last().Main {
				missing = max(missing, gone)
			}
		}
	}
	if p.shape().firstRemovable <= missing {
		return
	}
	for _, run := range runs {
		for _, leaf := range run { // the last revision may go on in a lost leaf
			leaf.KnownTo = max(leaf.KnownTo, run[len(run)-1].last().Main-1)
		}
	}
}

// unbrokenRuns returns the leaves below a page, split wherever a page or a row is lost.
func (p *Page) unbrokenRuns() [][]*Page {
	runs := [][]*Page{nil}
	walk := p.File.newWalk()
	var visit func(*Page)
	visit = func(below *Page) {
		switch {
		case below == nil || !below.enter(walk) || (below.isLeaf() && !below.shape().intact):
			runs = append(runs, nil)
		case below.isLeaf():
			runs[len(runs)-1] = append(runs[len(runs)-1], below)
		default:
			for _, c := range below.children() {
				visit(below.childOf(c))
			}
		}
	}
	visit(p)
	return runs
}

// isOfItsCommit reports whether a root's tree can be as new as the root. After a
// lost write it leads to whatever the page held before.
func (f *File) isOfItsCommit(r *Root) bool { return !f.endsEarly(r) && !r.HasDeadRows() }

// endsEarly reports whether a root's tree stops short of its own mark, and of other pages.
func (f *File) endsEarly(r *Root) bool {
	top := r.top.shape()
	var hasPageBeyond, hasBranchBeyond bool
	if top.highest.Main < r.Finished() {
		for _, p := range f.branches {
			hasBranchBeyond = hasBranchBeyond || top.highest.Before(p.children()[len(p.children())-1].first)
		}
		hasPageBeyond = hasBranchBeyond || slices.ContainsFunc(f.leaves, func(p *Page) bool { return top.highest.Before(p.last()) })
	}
	return hasPageBeyond && (top.lastLeaf != nil || hasBranchBeyond)
}
