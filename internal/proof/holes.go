package proof

import (
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// checkRevisions accounts for every revision up to the db's. It returns those of which all writes are known.
func (c *checker) checkRevisions() (known model.Spans) {
	firm, placed := c.firmRevisions()
	isUnrefuted := func(claim *pages.Claim) bool {
		isFalseTop := c.firstLeft != nil && claim.IsTopAfter(*c.firstLeft)
		return !isFalseTop && !c.followsStaleLeaf(claim) && (!claim.IsGap || !c.refutedGaps[claim.Range])
	}
	cover := pages.Cover(c.claims, isUnrefuted, c.lost, c.mark)
	upToMark := revisions(2, c.mark).Without(cover.Revisions())
	aboveMark := revisions(max(c.mark, 1)+1, c.DB.Revision).Without(c.whole)
	holes := upToMark.Union(aboveMark).Without(firm)

	raises := c.gapsBeforeBumps(holes)
	holes = holes.Without(raises)
	c.firm = firm
	open := holes.Union(c.fromLog.Without(firm)).Within(placed)
	holes = holes.Without(open)
	txnEnds := c.openTxns(holes, cover)
	c.addRevisions(RowsLost, holes.Without(txnEnds))
	c.addRevisions(TxnOpen, txnEnds)
	c.addRevisions(RaiseUnknown, raises)
	if len(open) > 0 {
		c.addRevisions(OutcomeOpen, open)
		c.astrayFrom(c.all[sort.Search(len(c.all), func(i int) bool { return c.all[i].after() >= open[0].First-1 })%len(c.all)].index)
	}
	c.checkLastRevision()
	c.checkCommitBefore()
	c.checkMark()
	return c.whole.Union(firm).Union(raises)
}

func (c *checker) addRevisions(kind Kind, spans model.Spans) {
	if len(spans) > 0 {
		c.Add(Loss{Kind: kind, Revisions: spans})
	}
}

// gapsBeforeBumps returns the holes between the end of a backup and a raise. They are empty if the cluster was restored from that backup.
func (c *checker) gapsBeforeBumps(holes model.Spans) (gaps model.Spans) {
	for _, hole := range holes {
		endsBefore := func(t tree) bool { return t.source != nil && t.Revision == hole.First-1 }
		if slices.ContainsFunc(c.trees, endsBefore) && (slices.Contains(c.bumps, hole.Last) || slices.Contains(c.bumps, hole.Last+1)) {
			gaps = append(gaps, hole)
		}
	}
	return gaps
}

// openTxns returns the revisions of some holes that end a leaf, with nothing to hint at more rows.
func (c *checker) openTxns(holes model.Spans, cover pages.Coverage) (open model.Spans) {
	for _, hole := range holes {
		for revision := hole.First; revision <= hole.Last; revision++ {
			start := pages.StartOf(revision)
			if !cover.Has(pages.Range{From: start, To: start.Next()}) || c.lost.Meets(pages.Range{From: start, To: pages.StartOf(revision + 1)}) {
				break
			}
			open = open.Add(model.Span{First: revision, Last: revision})
		}
	}
	return open
}

// seenByClients is how many revisions beyond a db that is otherwise confirmed it takes to rule out a confused client.
const seenByClients = 3

// checkLastRevision requires that the db's revision is the one that the store had at its index.
func (c *checker) checkLastRevision() {
	m := c.Member
	first, isOpen := c.openEnd()
	isEmpty := c.DB.ConsistentIndex == 0 && c.DB.Revision <= 1 && (c.UpTo == 0 || c.BeginsEmpty())
	switch {
	case !isOpen, isEmpty, c.Past && (c.DB.Revision <= c.mark || c.whole.Has(c.DB.Revision)):
	case len(c.all) == 0 || c.runIsBroken:
		c.Add(Loss{Kind: RowsLost, Revisions: c.laterRevisions()})
		c.astrayFrom(c.Applied() + 1)
	default:
		c.Add(Loss{Kind: OutcomeOpen, Revisions: revisions(first.before+1, model.Endless)})
		c.astrayFrom(first.index)
	}
	if m.Log == nil {
		c.astray = 0
		return
	}
	if c.Has(WritesUnlogged) && len(c.fromLog) > 0 {
		c.Add(Loss{Kind: AppliedTwice, Index: c.Applied() + 1})
		c.astrayFrom(c.Applied() + 1)
	}
	c.checkRaise()
}

// checkRaise looks for signs that clients have seen a higher revision: one that was raised with no
// entry, or one whose writes are older than the log, so that every txn in the log seems to have failed.
func (c *checker) checkRaise() {
	m := c.Member
	unseen := slices.DeleteFunc(slices.Sorted(maps.Keys(c.unseen)), func(revision int64) bool { return revision <= c.DB.Revision })
	isConfirmed := c.buildsOnOwnTree() || c.hasLoggedPut
	// After a restore, clients do remember revisions that are gone.
	mayBeConfused := c.hasLoggedPut || m.Log.First() <= 1 || len(unseen) < seenByClients || unseen[0]-c.DB.Revision > int64(c.DB.ConsistentIndex)
	beginsAtRestore := m.Restored() && c.joins(m.RestoredAt())
	isLow := (len(unseen) > 1 && !isConfirmed) || (len(unseen) > 0 && !mayBeConfused)
	asksTooMuch := func(n NamedRevision) bool {
		unapplied := int64(n.Index - min(n.Index, c.DB.ConsistentIndex))
		isPinnedSince := func(s step) bool { return s.isPin && s.index >= n.Index }
		return n.Index > c.Applied() && n.Revision > c.DB.Revision+unapplied && !slices.ContainsFunc(c.all, isPinnedSince)
	}
	isAsEtcdLeftIt := c.buildsOnOwnTree() && !c.Own.DB.IsUnwrittenBackup()
	switch {
	case isLow:
		c.Add(Loss{Kind: RevisionLow, Revisions: revisions(unseen[len(unseen)-1], unseen[len(unseen)-1])})
		c.astrayFrom(1)
	case beginsAtRestore && !c.isAnchored, !isConfirmed && len(unseen) > 0,
		!isAsEtcdLeftIt && !c.Past && slices.ContainsFunc(c.Logged.Compactions, asksTooMuch):
		c.Add(Loss{Kind: RaiseUnknown, Revisions: revisions(c.opening+1, model.Endless)})
	}
	mayHaveBegunEmpty := c.opening <= 1+c.mayPrecedeOpening && c.lastUnlogged == 0
	if beginsAtRestore && mayHaveBegunEmpty && c.DB.Revision > 1 {
		c.checkEmptyRestore()
	}
}

// checkEmptyRestore is for a db that has nothing but what its log can have written since a restore. Either the backup
// was empty, or etcd lost the db and its .snap files, and then applied the log to a new db.
func (c *checker) checkEmptyRestore() {
	m := c.Member
	hasFirstSnap := slices.ContainsFunc(m.SnapFiles, func(file *datadir.SnapFile) bool { return file.Snap != nil && file.Index == m.RestoredAt() })
	switch {
	case c.Logged.highest[1] > c.DB.Revision && !hasFirstSnap:
		c.Add(Loss{Kind: BackupLost})
		c.astrayFrom(1)
	case !hasFirstSnap || !c.buildsOnOwnTree():
		c.Add(Loss{Kind: BackupMayBeEmpty})
	}
}

// checkMark requires that some entry asked for the db's compaction, or some commit from before the log had it.
func (c *checker) checkMark() {
	differs := func(index uint64, format string, args ...any) {
		c.Add(Loss{Kind: StateDiffers, Index: index, Detail: fmt.Sprintf(format, args...)})
	}
	isLogged := slices.ContainsFunc(c.Logged.Compactions, func(n NamedRevision) bool { return n.Revision == c.mark })
	isStored := slices.ContainsFunc(c.Own.Roots, func(r *pages.Root) bool { return r.Compacted() == c.mark }) ||
		slices.ContainsFunc(c.admitted, func(s *Source) bool { return s.Backend.Compacted() == c.mark })
	mayPredateLog := c.mark <= min(c.opening, c.loggedAfter) || c.raised.Has(c.mark) || c.Member.Log == nil || !c.joins(c.Member.Log.First()-1) || c.Has(WritesUnlogged)
	hadOtherMark := func(r *pages.Root) bool {
		isEarlier := r.ConsistentIndex <= c.DB.ConsistentIndex && c.joins(r.ConsistentIndex) && !c.mayBeOldClusters(r) && !c.PredatesRestore
		return isEarlier && !r.Partial && r.Compacted() != c.mark
	}
	hasOtherMark := func(s *Source) bool {
		isLater := func(n NamedRevision) bool {
			return n.Index > c.DB.ConsistentIndex && n.Revision == s.Backend.Compacted()
		}
		return !c.Past && c.isJoined(s) && s.Backend.Compacted() != c.mark && !slices.ContainsFunc(c.Logged.Compactions, isLater)
	}
	newest := c.Own.Newest()
	switch {
	case c.mark < c.surestMark.Revision:
		differs(c.surestMark.Index, "Entry %d compacted to revision %d, but the db's mark is at %d", c.surestMark.Index, c.surestMark.Revision, c.mark)
	case !c.Past && newest != nil && newest.ConsistentIndex <= c.DB.ConsistentIndex && newest.Finished() > c.mark:
		differs(0, "The member's db is compacted to revision %d, which no entry asked for", newest.Finished())
	case c.mark == 0, isLogged, slices.Contains(c.bumps, c.mark):
	case slices.ContainsFunc(c.Own.Roots, hadOtherMark), slices.ContainsFunc(c.admitted, hasOtherMark):
		c.Add(Loss{Kind: StateCopiesDiffer, Detail: fmt.Sprintf("The db is marked as compacted to revision %d, unlike another copy, and no entry asks for that", c.mark)})
	case isStored && mayPredateLog:
	default:
		differs(0, "The db is marked as compacted to revision %d, which no entry asked for", c.mark)
	}
}
