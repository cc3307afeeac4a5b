package proof

import (
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/release"
)

// Where a purged log only repeats one write, no row shows which entry made it, and the revisions are counted
// back from the db's index. If that index is wrong, a start skips writes or makes them twice. But bbolt keeps
// the commit before the last one whole, and the two must be as far apart as the entries between them.

func (c *checker) checkCommitBefore() {
	isPinnedByRow := func(s step) bool { return s.isPin && s.wrote }
	if len(c.Own.Roots) < 2 || c.Member.Log == nil || len(c.Losses) > 0 || slices.ContainsFunc(c.all, isPinnedByRow) {
		return
	}
	last, before := c.Own.Roots[0], c.Own.Roots[1]
	after, upTo := before.ConsistentIndex, last.ConsistentIndex
	isFollowed := after > c.Member.RestoredAt() && after >= c.lastUnplaced && upTo <= c.DB.ConsistentIndex && c.joins(after)
	if !before.IsMeta || !isFollowed || !c.Own.HasWholeTree(before) || !c.Own.HasWholeTree(last) {
		return
	}
	fewest, most := c.writesBetween(after, upTo)
	if !c.DB.ClusterVersion.AtLeast(release.V(6, 0)) { // early patches of 3.5 store the index before the rows
		fewest, most = fewest-1, most+1
	}
	// A commit that never finished may have put a longer leaf in the place of the older tree's last.
	mayBeTooFar := c.Own.HighestRevision() > last.Revision
	// A last leaf that is stale leaves too few too, and the log then makes up for it.
	mayBeTooShort := !c.buildsOnOwnTree() && c.revisionAt(upTo) > last.Revision
	switch made := last.Revision - before.Revision; {
	case made > most:
		c.Add(Loss{Kind: AppliedTwice, Index: upTo + 1})
		c.astrayFrom(after + 1)
	case made < fewest && !mayBeTooFar && !mayBeTooShort:
		c.Add(Loss{Kind: WriteMissing, Index: upTo})
		c.astrayFrom(after + 1)
	}
}

// writesBetween bounds the revisions that the steps with after < index <= upTo make.
func (c *checker) writesBetween(after, upTo uint64) (fewest, most int64) {
	for _, s := range c.all[sort.Search(len(c.all), func(i int) bool { return c.all[i].index > after }):] {
		if s.index <= upTo && (s.wrote || s.isChoice) {
			most++
		}
		if s.index <= upTo && s.wrote && !s.isChoice {
			fewest++
		}
	}
	return fewest, most
}
