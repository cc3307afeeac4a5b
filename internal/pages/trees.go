package pages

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
	deaths
}

// beingMeasured marks a page above the one at hand, to which only a cycle leads back.
var beingMeasured = &shape{}

// childOf returns the page that a branch leads to, or nil if that is lost.
func (p *Page) childOf(c child) *Page {
	if found := p.File.pages[c.page]; found != nil && found.First == c.first && found.shape != beingMeasured {
		return found
	}
	return nil
}

func (f *File) measure() {
	for _, p := range f.pages {
		p.shape = nil
	}
	for _, p := range f.pages {
		p.measure()
	}
	for _, r := range f.Roots {
		if r.top != nil { // an empty one is not among the pages
			r.top.measure()
		}
	}
}

func (p *Page) measure() *shape {
	if p.shape != nil {
		return p.shape
	}
	p.shape = beingMeasured
	s := &shape{highest: p.First, intact: true, deaths: p.deaths}
	if p.isLeaf() {
		s.intact = len(p.unsound) == 0 && (p.closed || len(p.runs) == 0)
		s.lastLeaf = p
		if len(p.runs) > 0 {
			s.highest = p.last()
		}
	}
	for i, c := range p.children {
		s.highest, s.lastLeaf = c.first, nil
		s.height = max(s.height, 1)
		below := p.childOf(c)
		if below == nil {
			p.children[i].page = 0
			s.intact = false
			continue
		}
		sub := below.measure()
		s.highest, s.lastLeaf = sub.highest, sub.lastLeaf
		s.deaths = s.with(sub.deaths)
		s.height = max(s.height, sub.height+1)
		s.intact = s.intact && sub.intact
	}
	p.shape = s
	return s
}

// each calls visit for a page, and for those below it for as long as visit returns true. p may be nil.
func (p *Page) each(visit func(*Page) bool) {
	if p == nil || !visit(p) {
		return
	}
	for _, c := range p.children {
		p.childOf(c).each(visit)
	}
}

// newWalk numbers a walk that must know which pages it has been to. Such walks do not overlap.
func (f *File) newWalk() int {
	f.walks++
	return f.walks
}

// enter reports whether this is a walk's first visit.
func (p *Page) enter(walk int) bool {
	isNew := p.lastWalk != walk
	p.lastWalk = walk
	return isNew
}
