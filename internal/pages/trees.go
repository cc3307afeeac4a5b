package pages

import (
	"cmp"
	"slices"
)

// A branch names each child by its page and its first key. If the page still begins
// with that key it is taken for the child, and otherwise the child is lost.

// shape is what a page shows with all that lies below it.
type shape struct {
	height int
	// highest is the last position that it has or names.
	highest Position
	// lastLeaf is nil if the way to it is lost.
	lastLeaf *Page
	// intact is set if no page and no row of it is lost.
	intact bool
	// overlaps is set if some leaf runs past the start of the next.
	overlaps bool
	deaths
}

// beingMeasured marks a page above the one at hand, to which only a cycle leads back.
var beingMeasured = &shape{}

// childOf returns the page that a branch leads to, or nil if that is lost.
func (p *Page) childOf(c child) *Page {
	found := p.File.pageAt(c.page)
	if found == nil || found.First != c.first || (!found.isLeaf() && found.branch.shape == beingMeasured) {
		return nil
	}
	return found
}

// list puts the pages in order.
func (f *File) list() {
	for _, p := range f.byID {
		switch {
		case p == nil:
		case p.isLeaf():
			f.leaves = append(f.leaves, p)
		default:
			f.branches = append(f.branches, p)
		}
	}
	slices.SortFunc(f.leaves, func(a, b *Page) int { return cmp.Or(a.sound().From.Compare(b.sound().From), cmp.Compare(a.ID, b.ID)) })
}

// measure works out all that follows from which pages and roots the file has.
func (f *File) measure() {
	for _, p := range f.leaves {
		p.roots = 0
	}
	for _, p := range f.branches {
		p.roots, p.branch.shape = 0, nil
	}
	for _, p := range f.branches {
		p.shape()
	}
	for i, r := range f.Roots {
		r.bit = 1 << i
		r.top.each(func(p *Page) bool {
			isNew := p.roots&r.bit == 0
			p.roots |= r.bit
			return isNew
		})
	}
}

func (p *Page) shape() shape {
	if p.isLeaf() {
		isEmpty := p.end == Position{}
		s := shape{highest: p.last(), lastLeaf: p, intact: len(p.unsound()) == 0 && (p.closed || isEmpty), deaths: p.deaths}
		if isEmpty {
			s.highest = p.First
		}
		return s
	}
	if p.branch.shape == nil {
		p.branch.shape = beingMeasured
		p.branch.shape = p.measureBranch()
	}
	return *p.branch.shape
}

func (p *Page) measureBranch() *shape {
	s := &shape{height: 1, intact: true, deaths: p.deaths}
	for i, c := range p.branch.children {
		s.overlaps = s.overlaps || (i > 0 && !s.highest.Before(c.first))
		s.highest, s.lastLeaf = c.first, nil
		below := p.childOf(c)
		if below == nil {
			p.branch.children[i].page = 0
			s.intact = false
			continue
		}
		sub := below.shape()
		s.highest, s.lastLeaf = sub.highest, sub.lastLeaf
		s.deaths = s.with(sub.deaths)
		s.height = max(s.height, sub.height+1)
		s.intact = s.intact && sub.intact
		s.overlaps = s.overlaps || sub.overlaps
	}
	return s
}

// each calls visit for a page, and for those below it for as long as visit returns true. p may be nil.
func (p *Page) each(visit func(*Page) bool) {
	if p == nil || !visit(p) {
		return
	}
	for _, c := range p.children() {
		p.childOf(c).each(visit)
	}
}

// newWalk numbers a walk that must know which pages it has been to. Such walks do not overlap.
func (f *File) newWalk() int32 {
	f.walks++
	return f.walks
}

// enter reports whether this is a walk's first visit.
func (p *Page) enter(walk int32) bool {
	isNew := p.lastWalk != walk
	p.lastWalk = walk
	return isNew
}
