package rebuild

// bbolt never changes a page in place, so a file holds parts of many versions of
// its tree. This file finds out what each part shows, and of what time.
//
// A branch names each child by its page and its first key. If the page still
// begins with that key it is taken for the child, and otherwise the child is lost.
// Rows are only ever added at the end and removed by a compaction. So a leaf lists
// every row that can still exist between its first and last, however old it is,
// and a branch shows the same for the stretch between two leaves.
//
// A leaf is dated by the list of buckets that leads to it, which has the compaction
// marks. It also dates itself: a compaction goes through the rows in order, so if
// revision 900 is missing from a tree, its rows below 900 were all live at 900.
// That goes wrong where a page of an old tree now holds a newer version of the same
// leaf, so a tree that shows a dead row below 900 gets no date from it.
//
// A page's date is thus a revision, not a time. Take a leaf with revisions 3, 7 and 9,
// in a db that is compacted to 8 or later. Revision 8 is gone from it, so a compaction
// had come that far, and had left 3 and 7: the leaf's date is 8. If an older free leaf
// has 3, 5 and 7, then 5 was compacted away, and must not come back.

import (
	"cmp"
	"slices"
	"sort"
)

// shape is what a node shows with all that lies below it.
type shape struct {
	height int
	// highest is the last position that it has or names.
	highest position
	// lastLeaf is nil if the way to it is lost.
	lastLeaf *node
	// missing is the highest revision that a compaction has removed from it.
	missing int64
	// firstDead is the lowest revision in it that is a delete, or that another leaf omits.
	firstDead int64
	// intact is set if no page and no row of it is lost.
	intact bool
}

// childOf returns the page that a branch leads to, or nil if that is lost.
func (n *node) childOf(c child) *node {
	if found := n.file.nodes[c.page]; found != nil && found.first == c.first && found.shape != beingMeasured {
		return found
	}
	return nil
}

// beingMeasured marks a node above the one at hand, to which only a cycle leads back.
var beingMeasured = &shape{}

// measure finds a node's shape. No compaction went above latestMark.
func (n *node) measure(latestMark int64) *shape {
	if n.shape != nil {
		return n.shape
	}
	n.shape = beingMeasured
	s := &shape{highest: n.first, intact: true, firstDead: n.firstDead}
	if len(n.children) == 0 {
		s.intact = len(n.unsound) == 0 && (n.closed || len(n.rows) == 0)
		s.lastLeaf = n
		s.missing = n.highestMissing(latestMark)
		if len(n.rows) > 0 {
			s.highest = n.rows[len(n.rows)-1].position()
		}
	}
	for i, c := range n.children {
		s.highest, s.lastLeaf = c.first, nil
		s.height = max(s.height, 1)
		below := n.childOf(c)
		if below == nil {
			n.children[i].page = 0
			s.intact = false
			continue
		}
		sub := below.measure(latestMark)
		s.highest, s.lastLeaf = sub.highest, sub.lastLeaf
		s.firstDead = min(s.firstDead, sub.firstDead)
		s.height = max(s.height, sub.height+1)
		s.missing = max(s.missing, sub.missing)
		s.intact = s.intact && sub.intact
	}
	n.shape = s
	return s
}

// date is the revision at which its older rows were all live, or 0.
func (s *shape) date() int64 {
	if s.height > 0 && s.firstDead < s.missing {
		return 0
	}
	return s.missing
}

// findDeadRows sets the firstDead of each leaf.
func (f *file) findDeadRows(latestMark int64) {
	var places []position
	for _, n := range f.nodes {
		for _, r := range n.rowsUpTo(latestMark) {
			places = append(places, r.position())
		}
	}
	slices.SortFunc(places, position.compare)
	places = slices.Compact(places)
	omitted := map[position]bool{}
	for _, n := range f.nodes {
		rows := n.rowsUpTo(latestMark)
		for i := 1; i < len(rows) && len(n.unsound) == 0; i++ {
			after, _ := slices.BinarySearchFunc(places, rows[i-1].position(), position.compare)
			for next := after + 1; places[next] != rows[i].position(); next++ {
				omitted[places[next]] = true
			}
		}
	}
	for _, n := range f.nodes {
		isDead := func(r *row) bool { return r.Tombstone || omitted[r.position()] }
		if i := slices.IndexFunc(n.rowsUpTo(latestMark), isDead); i >= 0 {
			n.firstDead = n.rows[i].Main
		}
	}
}

func (n *node) rowsUpTo(revision int64) []*row {
	return n.rows[:sort.Search(len(n.rows), func(i int) bool { return n.rows[i].Main > revision })]
}

func (n *node) highestMissing(latestMark int64) int64 {
	for i := len(n.rows) - 1; i > 0 && len(n.unsound) == 0; i-- {
		missing := n.rows[i].Main - 1
		if missing > n.rows[i-1].Main && missing <= latestMark {
			return missing
		}
	}
	return 0
}

// each calls visit for a node, and for those below it for as long as visit returns true.
func (n *node) each(visit func(*node) bool) {
	if !visit(n) {
		return
	}
	for _, c := range n.children {
		if below := n.childOf(c); below != nil {
			below.each(visit)
		}
	}
}

// newWalk numbers a walk that must know which pages it has been to. Such walks do not overlap.
func (f *file) newWalk() int {
	f.walks++
	return f.walks
}

// enter reports whether this is a walk's first visit.
func (n *node) enter(walk int) bool {
	isNew := n.lastWalk != walk
	n.lastWalk = walk
	return isNew
}

// once calls visit one time for a node and for each below it.
func (n *node) once(visit func(*node)) {
	walk := n.file.newWalk()
	n.each(func(n *node) bool {
		if !n.enter(walk) {
			return false
		}
		visit(n)
		return true
	})
}

// date gives each page the times that it can be shown to be of.
func (f *file) date(latestMark int64) {
	f.findDeadRows(latestMark)
	var nodes []*node
	for _, n := range f.nodes {
		n.measure(latestMark)
		nodes = append(nodes, n)
	}
	for i, r := range f.roots {
		if r.top == nil {
			continue
		}
		compactedSince := r.top.measure(latestMark).missing > r.mark()
		isOfItsCommit := f.isOfItsCommit(r)
		// Commits share most pages. What a page has learnt, all below it have too.
		r.top.each(func(n *node) bool {
			before := n.dating
			n.rooted = true
			n.newest = n.newest || i == 0
			if isOfItsCommit {
				n.liveAt = max(n.liveAt, r.finished())
			}
			if !compactedSince {
				n.compactedTo = min(n.compactedTo, r.mark())
			}
			return n.dating != before
		})
	}
	// The latest date goes first, so that each page is written once.
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.shape.date(), a.shape.date()) })
	walk := f.newWalk()
	for _, top := range nodes {
		top.each(func(n *node) bool {
			n.liveAt = max(n.liveAt, top.shape.date())
			n.compactedTo = min(n.compactedTo, latestMark)
			return n.enter(walk)
		})
	}
}

// isOfItsCommit reports whether a root's tree can be as new as the root. After a
// lost write it leads to whatever the page held before.
func (f *file) isOfItsCommit(r *root) bool {
	top := r.top.shape
	finished := r.finished()
	var hasPageBeyond, hasBranchBeyond bool
	if top.highest.main < finished {
		for _, n := range f.nodes {
			namesLaterChild := len(n.children) > 0 && top.highest.before(n.children[len(n.children)-1].first)
			hasBranchBeyond = hasBranchBeyond || namesLaterChild
			hasPageBeyond = hasPageBeyond || top.highest.before(n.shape.highest)
		}
	}
	endsEarly := hasPageBeyond && (top.lastLeaf != nil || hasBranchBeyond)
	return !endsEarly && !hasDeadRows(r.top, finished)
}

// hasDeadRows reports whether a tree has a row that a compaction to a revision removes.
func hasDeadRows(top *node, compacted int64) (found bool) {
	seen := map[string]bool{}
	walk := top.file.newWalk()
	top.each(func(n *node) bool {
		isLaterBranch := len(n.children) > 0 && n.first.main >= compacted
		if found || isLaterBranch || !n.enter(walk) {
			return false
		}
		for _, r := range n.rows {
			if r.Main < compacted && !r.isBump {
				found = found || r.Tombstone || seen[r.Key]
				seen[r.Key] = true
			}
		}
		return true
	})
	return found
}
