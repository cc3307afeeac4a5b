package pages

import (
	"iter"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
)

// Rows are only ever added at the end, and removed by a compaction. So a leaf lists
// every row that can still exist between its first and its last, however old it is.
// A branch shows the same for the gap between two leaves, unless the first of the two
// is another version than the branch meant.

// Claim is a page's word that it lists all rows of a range.
type Claim struct {
	Range
	By *Page
	// IsGap is set for a range between leaves, which has no rows. A stale leaf can make that too wide.
	IsGap bool
	// After is the leaf that a gap follows, or nil for one before the first.
	After *Page
	// IsTree is set for a [File.TreeClaim].
	IsTree bool
}

// Claims are those of some pages. A file has two for each leaf, so they are worked out anew for each use.
type Claims []iter.Seq[Claim]

func (claims Claims) all(yield func(*Claim) bool) {
	var at Claim
	for _, some := range claims {
		for at = range some {
			if !yield(&at) {
				return
			}
		}
	}
}

// Only returns one claim as a part of [Claims].
func Only(claim Claim) iter.Seq[Claim] { return slices.Values([]Claim{claim}) }

// Claims yields those of all pages. The claims of neighbours follow each other.
func (f *File) Claims(yield func(Claim) bool) {
	goesOn := true
	add := func(claim Claim) { goesOn = goesOn && yield(claim) }
	gapAfter := func(before *Page, to Position, by *Page) {
		if leaf := before.shape().lastLeaf; leaf != nil && leaf.closed && !before.isStaleBelow(by) {
			add(Claim{Range: Range{leaf.end, to}, By: by, IsGap: true, After: leaf})
		}
	}
	walk, hasEveryLeaf := f.newWalk(), f.hasEveryLeaf()
	addLeaf := func(p *Page) {
		if !p.isLeaf() || !p.enter(walk) {
			return
		}
		for run := range p.runs {
			add(Claim{Range: run, By: p})
		}
		if hasEveryLeaf { // then any more rows of its last txn are at hand
			gapAfter(p, StartOf(p.end.Main+1), p)
		}
	}
	for _, p := range f.branches {
		for i, c := range p.children() {
			below := p.childOf(c)
			if below == nil {
				continue
			}
			addLeaf(below)
			if i+1 < len(p.children()) {
				gapAfter(below, p.children()[i+1].first, p)
			}
		}
	}
	for _, p := range f.leaves {
		addLeaf(p)
	}
	for _, r := range f.Roots {
		if r.top != nil && !r.top.isLeaf() && r.top.LiveAt >= r.Finished() {
			gapAfter(r.top, StartOf(max(r.top.shape().highest.Main, r.Finished())+1), r.top)
		}
	}
	for _, top := range f.tops() {
		add(Claim{Range: Range{To: top.First}, By: top, IsGap: true})
	}
}

// isStaleBelow reports whether a page is older than a branch that leads to it. It may then be from before it took in its neighbour's rows.
func (p *Page) isStaleBelow(branch *Page) bool {
	shape := p.shape()
	hasDeadRow := func(r *Root) bool { return shape.firstRemovable <= r.Finished() && r.Has(p) }
	leaf := shape.lastLeaf
	return slices.ContainsFunc(p.File.Roots, hasDeadRow) || ((branch.IsNewest || leaf.IsNewest) && leaf.looksOlderThan(branch))
}

// looksOlderThan reports whether a compaction has been through another leaf of a branch, and not through this one.
// The branch may instead be the old page, and the other leaf a new one in the place of its child.
func (p *Page) looksOlderThan(branch *Page) bool {
	return !branch.isLeaf() && p.predates(branch.shape().missing)
}

// GapsAfter returns the revisions between each leaf of the last commit that has one of some revisions, and the next leaf.
func (f *File) GapsAfter(revisions model.Spans) (gaps model.Spans) {
	var before *Page
	addGap := func(last int64) {
		if before == nil {
			return
		}
		if _, hasOne := revisions.Meet(model.Span{First: before.First.Main, Last: before.end.Main}); hasOne {
			gaps = gaps.Add(model.Span{First: before.end.Main + 1, Last: last})
		}
	}
	for _, leaf := range f.leaves {
		if leaf.IsNewest {
			addGap(leaf.First.Main - 1)
			before = leaf
		}
	}
	addGap(model.Endless)
	return gaps
}

// TreeClaim is the claim of an intact commit that is taken as it is: that it has every row up to its revision.
func (f *File) TreeClaim(r *Root) Claim {
	by := &Page{File: f, roots: r.bit, Date: Date{LiveAt: r.Finished(), CompactedTo: r.Compacted()}}
	return Claim{Range: Range{To: StartOf(r.Revision + 1)}, By: by, IsTree: true}
}

// Lists reports whether one of a row's copies is in the claim's own leaves.
func (c *Claim) Lists(copies []*Row) bool {
	for _, r := range copies {
		isInTree := c.IsTree && r.Leaf.File == c.By.File && r.Leaf.roots&c.By.roots != 0
		if isInTree || (r.Leaf == c.By && !c.IsGap) {
			return true
		}
	}
	return false
}

// HoldsAt reports whether the claim holds for a db at a mark. A page from after a later compaction lacks rows that were still there.
func (c *Claim) HoldsAt(mark int64) bool { return c.By.CompactedTo <= mark }

// IsTopAfter reports whether it claims that no row lies before a page, though an earlier row is
// not shown to be compacted away. That page may be only a part of its tree.
func (c *Claim) IsTopAfter(row Position) bool {
	return c.IsGap && c.From == Position{} && row.Before(c.To)
}

// fewestChildren fill a quarter of a page of 4 KiB. bbolt merges a smaller branch with its sibling.
const fewestChildren = 31

// tops returns the pages that were the top of a whole tree, so that no row lay
// before their first. A page that could as well be a part of one is left out.
func (f *File) tops() (tops []*Page) {
	// By height: the lowest end of a branch, and the latest date of one.
	lowestEnd, latestDate := map[int]int64{}, map[int]int64{}
	tallest := 0
	candidates := slices.Clone(f.branches)
	lowest := Position{Main: math.MaxInt64}
	for _, p := range f.leaves {
		if !lowest.Before(p.First) {
			lowest, candidates = p.First, append(candidates, p)
		}
	}
	// A branch whose children are lost has no known height, but still shows that something lay before them.
	followsSibling := map[Position]bool{}
	for _, p := range f.branches {
		for _, c := range p.children()[1:] {
			if c.first.Main < fewestChildren {
				followsSibling[c.first] = true
			}
		}
		height := p.shape().height
		if end, ok := lowestEnd[height]; !ok || p.shape().highest.Main < end {
			lowestEnd[height] = p.shape().highest.Main
		}
		latestDate[height] = max(latestDate[height], p.LiveAt)
		tallest = max(tallest, height)
		if p.First.Before(lowest) {
			lowest = p.First
		}
	}
	for _, p := range candidates {
		isNamedTop := slices.ContainsFunc(f.Roots, func(r *Root) bool { return r.top == p })
		// A commit may name a page as its top that has since been used for any leaf.
		leadsHere := func(r *Root) bool { return r.Has(p) && (r.top != p || !p.isLeaf() || !f.endsEarly(r)) }
		hasNoRoomForSibling := p.First == lowest && p.First.Main < fewestChildren && !followsSibling[p.First]
		isTop := (p.shape().height > 0 && (isNamedTop || hasNoRoomForSibling)) || (p.First == lowest && slices.ContainsFunc(f.Roots, leadsHere))
		for height := p.shape().height; height <= tallest && isTop && p.First != lowest; height++ {
			hasLeftSibling := lowestEnd[height] != 0 && lowestEnd[height] < p.First.Main
			hasParent := height > p.shape().height && latestDate[height] >= p.LiveAt
			isTop = !hasLeftSibling && !hasParent
		}
		if isTop {
			tops = append(tops, p)
		}
	}
	return tops
}
