package rebuild

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// checkpoint is an entry at which both the keys and the other buckets are known.
type checkpoint struct {
	// root has the other buckets, as of this entry or another. It may be nil.
	root     *pages.Root
	index    uint64
	revision int64
	// guessed is set if the revision may not be the one that the store had at the entry.
	guessed bool
}

// checkpoints returns those that a root offers, the most credible first.
func (a *assembly) checkpoints(r *pages.Root) (found []checkpoint) {
	if r == nil {
		return []checkpoint{a.lastCheckpoint(nil)}
	}
	joined, known := a.RevisionAt(r.ConsistentIndex)
	if known && joined >= a.mark {
		found = append(found, checkpoint{root: r, index: r.ConsistentIndex, revision: joined})
	}
	isAheadOfJoin := r.Revision > joined || (!known && r.Revision == joined)
	// The applier would make such a row a second time.
	isOfLaterEntry := func(row *timeline.Row) bool {
		return row.Logged != nil && row.Logged.Index > r.ConsistentIndex && row.Main <= r.Revision
	}
	if r.ShowsRevision() && r.Revision >= a.mark && isAheadOfJoin && !slices.ContainsFunc(a.Rows, isOfLaterEntry) {
		found = append(found, checkpoint{root: r, index: r.ConsistentIndex, revision: r.Revision})
	}
	if len(found) == 0 {
		if earlier, ok := a.earlierCheckpoint(r); ok {
			found = append(found, earlier)
		}
	} else if found[len(found)-1].revision >= a.lastStored {
		return found
	}
	// On a base that lacks a row the applier goes astray, and would miss the stored rows after it.
	return append(found, a.lastCheckpoint(r))
}

// earlierCheckpoint is for a root whose last rows are lost, where the join cannot tell what
// the entries did. It goes back to the last one with a known revision, and leaves the rest to the applier.
func (a *assembly) earlierCheckpoint(r *pages.Root) (at checkpoint, ok bool) {
	log := a.Member.Log
	if log == nil || r.ConsistentIndex > a.joinedUpTo() {
		return at, false
	}
	for index := r.ConsistentIndex; index > log.First(); index-- {
		if revision, known := a.RevisionAt(index); known {
			bucketsWereTheSame := a.keptAuthAndAlarms(index, r.ConsistentIndex) && !a.usesChangedLease(index)
			return checkpoint{root: r, index: index, revision: revision}, revision >= a.mark && bucketsWereTheSame
		}
	}
	return at, false
}

// lastCheckpoint is for a root that is too old, or whose revision is not known. It
// takes the first entry by which the stored rows were all made.
func (a *assembly) lastCheckpoint(r *pages.Root) checkpoint {
	c := checkpoint{root: r, revision: max(a.lastStored, a.mark, 1), guessed: true}
	if r != nil {
		c.index = r.ConsistentIndex
	}
	log := a.Member.Log
	if log == nil {
		return c
	}
	for index := max(c.index, log.First()); index <= a.joinedUpTo(); index++ {
		if revision, known := a.RevisionAt(index); known && revision >= c.revision {
			return checkpoint{root: r, index: index, revision: revision}
		}
	}
	// To apply any of the log might apply it twice.
	isOfLogsTime := func(s *proof.Source) bool { return !s.PredatesRestore }
	mayHaveLoggedRows := a.highest > 0 || slices.ContainsFunc(a.sources, isOfLogsTime)
	if r == nil || (mayHaveLoggedRows && log.Reach(c.index) > c.index) {
		c.index = max(c.index, log.Last())
	}
	if last := len(a.Rows) - 1; last >= 0 && a.Rows[last].Logged != nil {
		c.revision = max(c.revision, a.Rows[last].Main)
	}
	return c
}
