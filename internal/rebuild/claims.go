package rebuild

import (
	"math"
	"slices"
)

// claim is a page's word that it lists all rows of a stretch.
type claim struct {
	stretch
	by *node
	// insideLeaf is set if one leaf has rows at both ends, which cannot be a mistake.
	insideLeaf bool
}

// claims returns those of all pages.
func (f *file) claims() []claim {
	claims := make([]claim, 0, 2*len(f.nodes))
	extend := func(leaf *node, to position, by *node) {
		if leaf != nil && leaf.closed {
			claims = append(claims, claim{stretch: stretch{leaf.runs[len(leaf.runs)-1].to, to}, by: by})
		}
	}
	for _, n := range f.nodes {
		for _, run := range n.runs {
			claims = append(claims, claim{run, n, true})
		}
		for i := 1; i < len(n.children); i++ {
			if below := n.childOf(n.children[i-1]); below != nil {
				extend(below.shape.lastLeaf, n.children[i].first, n)
			}
		}
	}
	for _, r := range f.roots {
		if r.top != nil && r.top.shape.height > 0 && r.top.liveAt >= r.finished() {
			extend(r.top.shape.lastLeaf, position{max(r.top.shape.highest.main, r.finished()) + 1, 0}, r.top)
		}
	}
	for _, top := range f.tops() {
		claims = append(claims, claim{stretch: stretch{to: top.first}, by: top})
	}
	return claims
}

// tops returns the pages that were the top of a whole tree, so that no row lay
// before their first. A page that could as well be a part of one is left out.
func (f *file) tops() (tops []*node) {
	// By height: the lowest end of a branch, and the latest date of one.
	lowestEnd, latestDate := map[int]int64{}, map[int]int64{}
	tallest := 0
	lowest := position{main: math.MaxInt64}
	// A branch whose children are lost has no known height, but still shows that something lay before them.
	followsSibling := map[position]bool{}
	for _, n := range f.nodes {
		for i := 1; i < len(n.children); i++ {
			followsSibling[n.children[i].first] = true
		}
		height := n.shape.height
		if end, ok := lowestEnd[height]; !ok || n.shape.highest.main < end {
			lowestEnd[height] = n.shape.highest.main
		}
		latestDate[height] = max(latestDate[height], n.liveAt)
		tallest = max(tallest, height)
		if n.first.before(lowest) {
			lowest = n.first
		}
	}
	for _, n := range f.nodes {
		isNamedTop := slices.ContainsFunc(f.roots, func(r *root) bool { return r.top == n })
		isTop := (n.shape.height > 0 && (isNamedTop || !followsSibling[n.first])) || (n.rooted && n.first == lowest)
		for height := n.shape.height; height <= tallest && isTop && n.first != lowest; height++ {
			hasLeftSibling := lowestEnd[height] != 0 && lowestEnd[height] < n.first.main
			hasParent := height > n.shape.height && latestDate[height] >= n.liveAt
			isTop = !hasLeftSibling && !hasParent
		}
		if isTop {
			tops = append(tops, n)
		}
	}
	return tops
}

// withoutRefutedTops drops a claim that no row lies before a page, if one does that it
// cannot show to be compacted away. That page may be only a part of its tree.
func withoutRefutedTops(claims []claim, rows []*row) []claim {
	first := slices.IndexFunc(rows, func(r *row) bool { return !r.Omitted })
	return slices.DeleteFunc(claims, func(c claim) bool {
		return c.from == position{} && first >= 0 && rows[first].position().before(c.to)
	})
}

// lostRows are the places, in order, where a tree had a row that cannot be read there.
type lostRows struct {
	all []position
	// lasting leaves out those that a compaction under way had yet to reach, and so may have removed.
	lasting []position
}

// lostRows looks at the trees in which the compaction to a mark has begun.
func (f *file) lostRows(mark int64) (lost lostRows) {
	for _, r := range f.roots {
		if r.top == nil || r.mark() < mark || r.top.liveAt < r.finished() {
			continue
		}
		add := func(place position) {
			lost.all = append(lost.all, place)
			hasPassed := r.finished() >= mark || r.top.liveAt > max(r.finished(), place.main)
			if hasPassed || place.main > mark {
				lost.lasting = append(lost.lasting, place)
			}
		}
		r.top.once(func(n *node) {
			for _, place := range n.unsound {
				add(place)
			}
			for _, c := range n.children {
				if n.childOf(c) == nil {
					add(c.first)
				}
			}
		})
	}
	slices.SortFunc(lost.all, position.compare)
	slices.SortFunc(lost.lasting, position.compare)
	return lost
}
