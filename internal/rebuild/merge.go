package rebuild

import (
	"cmp"
	"maps"
	"slices"
)

// merge returns the rows of some files in order, and of several copies the most credible one.
func (e *evidence) merge(files ...*file) (merged []*row, contested map[*row]bool, err error) {
	ctx := e.member.Context()
	var leaves []*node
	for _, f := range files {
		leaves = slices.AppendSeq(leaves, maps.Values(f.nodes))
	}
	// With the leaves in order, the rows nearly are, which makes their sort fast.
	slices.SortFunc(leaves, func(a, b *node) int { return a.first.compare(b.first) })
	copies := make([]*row, 0, len(leaves))
	for _, n := range leaves {
		copies = append(copies, n.rows...)
	}
	slices.SortFunc(copies, func(a, b *row) int {
		if ctx.Err() != nil {
			return 0 // ends the sort of millions of rows early
		}
		if order := a.position().compare(b.position()); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(e.copyRank(a), e.copyRank(b)), cmp.Compare(a.offset, b.offset))
	})
	contested = map[*row]bool{}
	for _, r := range copies {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		if len(merged) == 0 || merged[len(merged)-1].position() != r.position() {
			chosen := *r
			merged = append(merged, &chosen)
		}
		chosen := merged[len(merged)-1]
		if r.sum != chosen.sum {
			settled := r.suspect || (e.logged.wrote(chosen) && !e.logged.wrote(r))
			if !settled {
				contested[chosen] = true
			}
			continue
		}
		chosen.liveAt = max(chosen.liveAt, r.leaf.liveAt)
		chosen.whole = chosen.whole || r.leaf.compactedTo < r.Main
		isOwn := r.leaf.file == e.own
		chosen.inDB = chosen.inDB || isOwn
		chosen.inTree = chosen.inTree || (isOwn && r.leaf.newest)
		chosen.suspect = chosen.suspect && isOwn && !e.logged.wrote(r)
	}
	return merged, contested, ctx.Err()
}

// copyRank ranks the copies of one row, the most credible lowest.
func (e *evidence) copyRank(r *row) int {
	return rank(!e.logged.wrote(r), r.suspect, r.leaf.file != e.own || !r.leaf.newest, !r.leaf.rooted)
}

// markOmitted finds the rows that a compaction has removed: those that a page
// would list, and does not. Between two leaves that takes a page of a later date.
func (e *evidence) markOmitted(rows []*row, claims []claim) {
	for _, c := range claims {
		if c.from.main > c.by.compactedTo {
			continue
		}
		from, _ := slices.BinarySearchFunc(rows, c.from, func(r *row, p position) int { return r.position().compare(p) })
		listed := c.by.rows
		for _, r := range rows[from:] {
			if !r.position().before(c.to) || r.Main > c.by.compactedTo {
				break
			}
			for len(listed) > 0 && listed[0].position().before(r.position()) {
				listed = listed[1:]
			}
			isListed := len(listed) > 0 && listed[0].position() == r.position()
			isNewer := c.insideLeaf || c.by.liveAt > r.liveAt
			isOutranked := r.inTree && c.by.file != e.own
			r.Omitted = r.Omitted || (!isListed && isNewer && !isOutranked)
		}
	}
}
