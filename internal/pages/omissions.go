package pages

import "slices"

// Omissions finds the rows that a compaction has removed: those that a page would
// list, and does not. In a gap between leaves that takes a page of a later date.
type Omissions struct {
	waiting, open, found []*Claim
}

// NewOmissions starts before the first row of some files, for a db at a mark.
func NewOmissions(claims Claims, mark int64, files ...*File) *Omissions {
	// A sound tree omits none of its own rows, so most of its claims need not be kept.
	tree := files[0].Newest()
	isInTree := func(p *Page) bool { return tree != nil && tree.ListsItsRows() && tree.Has(p) }
	var others []Range
	for _, f := range files {
		for _, leaf := range f.leaves {
			if leaf.sound().From.Main <= mark && !isInTree(leaf) {
				others = extend(others, leaf.sound())
			}
		}
	}
	elsewhere, o := join(others), &Omissions{}
	for c := range claims.all {
		if c.HoldsAt(mark) && c.From.Main <= c.By.CompactedTo && (!isInTree(c.By) || elsewhere.Meets(c.Range)) {
			o.waiting = append(o.waiting, new(*c))
		}
	}
	slices.SortFunc(o.waiting, func(a, b *Claim) int { return a.From.Compare(b.From) })
	return o
}

// isLaterThan reports whether a gap is from after a compaction that some copies of a row have not been through.
//
// A row that only other files have is no news: it was plain without them that its revision once had one. So a gap
// that counts without them counts against them too, unless it has a sign of being stale.
func (c *Claim) isLaterThan(copies []*Row) bool {
	date := liveAt(copies)
	isInFile := slices.ContainsFunc(copies, func(r *Row) bool { return r.Leaf.File == c.By.File })
	looksSound := c.After != nil && !c.After.looksOlderThan(c.By)
	mayBeLater := date < c.By.CompactedTo && (c.By.LiveAt == date || looksSound)
	return c.By.LiveAt > date || (!isInFile && mayBeLater)
}

// Of returns the claims that omit a row, until the next call. Rows must come in order.
func (o *Omissions) Of(copies []*Row) []*Claim {
	at := copies[0].Position()
	for ; len(o.waiting) > 0 && !at.Before(o.waiting[0].From); o.waiting = o.waiting[1:] {
		o.open = append(o.open, o.waiting[0])
	}
	o.open = slices.DeleteFunc(o.open, func(c *Claim) bool { return !at.Before(c.To) || at.Main > c.By.CompactedTo })
	o.found = o.found[:0]
	for _, c := range o.open {
		if (!c.IsGap || c.isLaterThan(copies)) && !c.Lists(copies) {
			o.found = append(o.found, c)
		}
	}
	return o.found
}
