package pages

import (
	"math"
	"slices"
)

// Rows are only ever added at the end, and removed by a compaction. So a leaf lists
// every row that can still exist between its first and its last, however old it is.
// A branch shows the same for the gap between two leaves, unless the first of the two
// is another version than the branch meant.

// Claim is a page's word that it lists all rows of a range.
type Claim struct {
	Range
	By *Page
	// listing has the leaves that list the rows. It is nil for a gap, in which there are none.
	listing func(*Page) bool
}

// IsGap reports whether the claim is of a range between leaves, which a stale leaf can make too wide.
func (c *Claim) IsGap() bool { return c.listing == nil }

// IsTree reports whether it is a [File.TreeClaim].
func (c *Claim) IsTree() bool { return !c.IsGap() && c.From == Position{} }

// Claims returns those of all pages.
func (f *File) Claims() []Claim {
	claims := f.leafClaims()
	gapAfter := func(leaf *Page, to Position, by *Page) {
		// A stale leaf may be from before it took in its neighbour's rows.
		isStale := leaf != nil && (by.IsNewest || leaf.IsNewest) && !by.isLeaf() && leaf.predates(by.shape.missing)
		if leaf != nil && leaf.closed && !isStale {
			claims = append(claims, Claim{Range: Range{leaf.last().Next(), to}, By: by})
		}
	}
	hasEveryLeaf := f.hasEveryLeaf()
	for _, p := range f.pages {
		for i := 1; i < len(p.children); i++ {
			if below := p.childOf(p.children[i-1]); below != nil {
				gapAfter(below.shape.lastLeaf, p.children[i].first, p)
			}
		}
		if hasEveryLeaf && p.isLeaf() { // then any more rows of its last txn are at hand
			gapAfter(p, StartOf(p.last().Main+1), p)
		}
	}
	for _, r := range f.Roots {
		if r.top != nil && r.top.shape.height > 0 && r.top.LiveAt >= r.Finished() {
			gapAfter(r.top.shape.lastLeaf, StartOf(max(r.top.shape.highest.Main, r.Finished())+1), r.top)
		}
	}
	for _, top := range f.tops() {
		claims = append(claims, Claim{Range: Range{To: top.First}, By: top})
	}
	return claims
}

func (f *File) leafClaims() []Claim {
	claims := make([]Claim, 0, len(f.pages))
	for _, p := range f.pages {
		for _, run := range p.runs {
			claims = append(claims, Claim{run, p, func(leaf *Page) bool { return leaf == p }})
		}
	}
	return claims
}

// TreeClaim is the claim of an intact commit that is taken as it is: that it has every row up to its revision.
func (f *File) TreeClaim(r *Root) Claim {
	tree := f.pagesOf(r)
	by := &Page{File: f, Date: Date{LiveAt: r.Finished(), CompactedTo: r.Compacted()}}
	return Claim{Range{To: StartOf(r.Revision + 1)}, by, func(leaf *Page) bool { return tree[leaf] }}
}

// Lists reports whether one of a row's copies is in the claim's own leaves.
func (c *Claim) Lists(copies []*Row) bool {
	return !c.IsGap() && slices.ContainsFunc(copies, func(r *Row) bool { return c.listing(r.Leaf) })
}

// fewestChildren fill a quarter of a page of 4 KiB. bbolt merges a smaller branch with its sibling.
const fewestChildren = 31

// tops returns the pages that were the top of a whole tree, so that no row lay
// before their first. A page that could as well be a part of one is left out.
func (f *File) tops() (tops []*Page) {
	// By height: the lowest end of a branch, and the latest date of one.
	lowestEnd, latestDate := map[int]int64{}, map[int]int64{}
	tallest := 0
	lowest := Position{Main: math.MaxInt64}
	// A branch whose children are lost has no known height, but still shows that something lay before them.
	followsSibling := map[Position]bool{}
	for _, p := range f.pages {
		for i := 1; i < len(p.children); i++ {
			followsSibling[p.children[i].first] = true
		}
		height := p.shape.height
		if end, ok := lowestEnd[height]; !ok || p.shape.highest.Main < end {
			lowestEnd[height] = p.shape.highest.Main
		}
		latestDate[height] = max(latestDate[height], p.LiveAt)
		tallest = max(tallest, height)
		if p.First.Before(lowest) {
			lowest = p.First
		}
	}
	for _, p := range f.pages {
		isNamedTop := slices.ContainsFunc(f.Roots, func(r *Root) bool { return r.top == p })
		hasNoRoomForSibling := p.First == lowest && p.First.Main < fewestChildren && !followsSibling[p.First]
		isTop := (p.shape.height > 0 && (isNamedTop || hasNoRoomForSibling)) || (p.IsRooted && p.First == lowest)
		for height := p.shape.height; height <= tallest && isTop && p.First != lowest; height++ {
			hasLeftSibling := lowestEnd[height] != 0 && lowestEnd[height] < p.First.Main
			hasParent := height > p.shape.height && latestDate[height] >= p.LiveAt
			isTop = !hasLeftSibling && !hasParent
		}
		if isTop {
			tops = append(tops, p)
		}
	}
	return tops
}

// UpTo returns the claims that hold for a db at a mark. A page from after a later
// compaction lacks rows that were still there.
func UpTo(claims []Claim, mark int64) []Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return c.By.CompactedTo > mark })
}

// WithoutTopsAfter drops the claims that no row lies before a page, given the first row that no
// page shows to be compacted away. Such a page may be only a part of its tree.
func WithoutTopsAfter(claims []Claim, first Position) []Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool {
		return c.IsGap() && c.From == Position{} && first.Before(c.To)
	})
}

// Omissions finds the rows that a compaction has removed: those that a page would
// list, and does not. In a gap between leaves that takes a page of a later date.
type Omissions struct {
	waiting, open []Claim
	found         []*Claim
}

// NewOmissions starts before the first row.
func NewOmissions(claims []Claim) *Omissions {
	return &Omissions{waiting: slices.SortedFunc(slices.Values(claims), func(a, b Claim) int { return a.From.Compare(b.From) })}
}

// isLaterThan reports whether a page is from after a compaction that some copies of a row have not been through.
// A row that only other files have may be of the same date: it was plain without them that its revision once had one.
func (p *Page) isLaterThan(copies []*Row) bool {
	date := liveAt(copies)
	isInFile := slices.ContainsFunc(copies, func(r *Row) bool { return r.Leaf.File == p.File })
	return p.LiveAt > date || (!isInFile && p.LiveAt == date && date < p.CompactedTo)
}

// Of returns the claims that omit a row, until the next call. Rows must come in order.
func (o *Omissions) Of(copies []*Row) []*Claim {
	at := copies[0].Position()
	for ; len(o.waiting) > 0 && !at.Before(o.waiting[0].From); o.waiting = o.waiting[1:] {
		o.open = append(o.open, o.waiting[0])
	}
	o.open = slices.DeleteFunc(o.open, func(c Claim) bool { return !at.Before(c.To) || at.Main > c.By.CompactedTo })
	o.found = o.found[:0]
	for i := range o.open {
		c := &o.open[i]
		if (!c.IsGap() || c.By.isLaterThan(copies)) && !c.Lists(copies) {
			o.found = append(o.found, c)
		}
	}
	return o.found
}
