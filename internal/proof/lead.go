package proof

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A source leads if it shares the member's past, and has anything that the db and the log do not come to.
// It may simply have gone on, or have parted from a member that was then rolled back.

// checkSourcesAhead requires that no source of the same history has gone on beyond the db.
func (c *checker) checkSourcesAhead() error {
	for _, s := range c.Sources {
		lead, err := c.leadOf(s)
		if err != nil {
			return err
		}
		loss := Loss{Kind: SourceMayBeAhead, File: s.Name, Detail: lead, Keys: s.laterKeys}
		if s.sharesLog || (s.Standing == Confirmed && !s.IsSpare) {
			loss.Kind = SourceAhead
		}
		if lead != "" {
			c.Add(loss)
		}
	}
	return nil
}

// leadOf says what a source has that came after the db and the log, or returns "".
func (c *checker) leadOf(s *Source) (string, error) {
	// etcd applies the rest of a member's log itself.
	index, revision := c.DB.ConsistentIndex, c.DB.Revision
	if log := c.Member.Log; !c.Newest && log != nil {
		index = max(index, log.Last())
		revision += int64(index - c.DB.ConsistentIndex)
	}
	theirs := max(s.Backend.Revision, s.HighestRevision())
	// The backup of a restore has the index and term of the old cluster.
	const forked = "shares this member's past, and then has other writes, which the result lacks: any revisions from %d on"
	isOfCluster := !s.isOfOtherCluster && !c.isOfOtherMembers(s.Backend.Roster)
	mayBeLater := isOfCluster && (s.Standing != Foreign || s.hasNoDB()) && !s.hasOtherLog && !s.PredatesRestore
	switch {
	case s.forkedAt != 0 && s.lastLaterWrite != 0:
		return fmt.Sprintf(forked, c.revisionAt(s.forkedAt-1)+1), nil
	case isOfCluster && !s.PredatesRestore && s.hasForkedRows():
		return fmt.Sprintf(forked, s.firstConflict), nil
	case isOfCluster && s.PredatesRestore && s.conflict == "" && c.isAheadOfDB(s.Backend) && theirs > revision:
		return fmt.Sprintf("may be from after the restore: it has %s, which the result lacks", text.Span("revision", c.DB.Revision+1, theirs)), nil
	case s.lastLaterWrite > c.Applied() && (s.sharesLog || mayBeLater):
		return fmt.Sprintf("has later writes, up to entry %d, which this member's log lacks: any revisions from %d on", s.lastLaterWrite, c.DB.Revision+1), nil
	case (s.sharesLog || mayBeLater) && c.hasUnreadEntries(s, index):
		return fmt.Sprintf("is newer: it goes on to entry %d, with any revisions from %d on", s.log.HighestState.Commit, c.DB.Revision+1), nil
	case isOfCluster && c.isForkedByLog(s):
		return c.leadOfFork(s)
	case !isOfCluster && c.Member.Log == nil && s.Standing != Foreign && s.sharesPast() && theirs > revision:
		return fmt.Sprintf("may be of a cluster that was restored from this backup: it has %s, which the result lacks", text.Span("revision", c.DB.Revision+1, theirs)), nil
	case !mayBeLater:
		return "", nil
	case theirs > revision || (theirs > c.DB.Revision && s.Index > index):
		return fmt.Sprintf("is newer: it has %s, which the result lacks", text.Span("revision", c.DB.Revision+1, theirs)), nil
	case s.IsSpare: // it may be a part of a db
		return "", nil
	case !s.sharesLog && c.isOfLaterTerm(s):
		return "is from after a later election, which may have replaced this member's last entries", nil
	case s.Backend.DB == nil:
		return "", nil
	case s.Index <= index:
		return c.leadWithinIndex(s), nil
	}
	return c.leadByIndex(s, index, theirs >= c.DB.Revision)
}

// hasUnreadEntries reports a source that knows of entries beyond an index, which neither its db nor any log shows.
func (e *Evidence) hasUnreadEntries(s *Source, index uint64) bool {
	if s.log == nil || e.Member.Log == nil {
		return false
	}
	shown := max(index, s.Backend.ConsistentIndex)
	hasThem := func(other *Source) bool {
		return (other == s || other.sharesLog) && other.log.Reach(shown) >= s.log.HighestState.Commit
	}
	return s.log.HighestState.Commit > shown && !slices.ContainsFunc(e.Sources, hasThem)
}

const (
	leadsInMembers = "is newer: it has other members than the result"
	leadsInMark    = "is newer: it is compacted further than the result"
)

// leadByIndex is leadOf for a source that has applied entries beyond an index, but has no later revision.
func (c *checker) leadByIndex(s *Source, index uint64, hasSameRevision bool) (string, error) {
	hasLog := c.Member.Log != nil
	bucket, err := c.firstDifferingBucket(s.Backend, func(rowPart) bool { return false })
	switch {
	case hasLog && hasLaterMembers(s.Backend.Roster, c.Member.WithBackend(c.DB).ClusterAt(index).Roster):
		return leadsInMembers, err
	case bucket != "":
		return "is newer: it has other " + bucketNouns[bucket] + " than the result", err
	case hasSameRevision && s.Backend.Compacted() > c.DB.Compacted():
		return leadsInMark, err
	case hasSameRevision && hasLog && !c.someLogReaches(s.Index):
		return fmt.Sprintf("is newer: it is at entry %d, so the log has lost its end, and with it any revisions from %d on", s.Index, c.DB.Revision+1), err
	}
	return "", err
}

// leadWithinIndex is leadOf for a source that is at no later index. 3.4 does not move that for a change of members or a compaction.
func (c *checker) leadWithinIndex(s *Source) string {
	log, mark := c.Member.Log, s.Backend.Compacted()
	mayBeBeyondLog := s.IsInLog() && model.RowsRunAhead(c.Member, s.Backend) && s.Backend.Revision >= c.DB.Revision && c.RowsOf(s.Backend).Last == log.Last()
	if !mayBeBeyondLog {
		return ""
	}
	isItsMark := func(compaction NamedRevision) bool { return compaction.Revision == mark }
	// The db in question may be that source. Only the member's own tells a new member from a row that a restore has left.
	own := c.DB
	if r := c.Own.Newest(); r != nil && !r.Partial {
		own = r.Backend
	}
	switch {
	case hasLaterMembers(s.Backend.Roster, c.Member.WithBackend(own).ClusterAt(log.Last()).Roster):
		return leadsInMembers
	case mark > own.Compacted() && !slices.ContainsFunc(c.Logged.Compactions, isItsMark):
		return leadsInMark
	}
	return ""
}

// someLogReaches reports whether a peer's log shows what the entries up to an index were.
func (e *Evidence) someLogReaches(index uint64) bool {
	return slices.ContainsFunc(e.Sources, func(s *Source) bool { return s.log != nil && s.Standing != Foreign && s.log.Last() >= index })
}

// isForkedByLog reports a source that only its log, or the term of its last entry, sets apart. A member
// that is rolled back and started fills the indexes that it lost with other entries.
func (c *checker) isForkedByLog(s *Source) bool {
	hasSameRows := s.conflict == "" && len(s.disputed) <= s.agreed
	mayBeOfThisLog := !s.PredatesRestore || (s.hasLoggedPut && s.Backend.Revision > c.opening)
	isApart := c.termConflict(s.Backend) != ""
	if s.hasOtherLog {
		isApart = s.sharesPast()
	}
	return hasSameRows && mayBeOfThisLog && !s.IsSpare && isApart
}

// leadOfFork is leadOf for such a source. Its index says nothing here. If it has a put of this log, it has surely parted
// from that, by entries that no file shows. So no entry of the log excuses a difference. Any other may be from before a restore.
func (c *checker) leadOfFork(s *Source) (string, error) {
	const forked = "shares this member's past, and then has "
	ours, hasParted := c.Member.WithBackend(c.DB).ClusterAt(c.Member.Log.Last()), s.hasLoggedPut && !s.PredatesRestore
	switch theirs := max(s.Backend.Revision, s.HighestRevision()); {
	case theirs > c.DB.Revision:
		return forked + text.Span("revision", c.DB.Revision+1, theirs) + ", which the result lacks", nil
	case s.lastLaterWrite != 0:
		return forked + fmt.Sprintf("other writes, up to entry %d, which the result lacks", s.lastLaterWrite), nil
	case s.Backend.DB == nil, s.isOutlived && theirs < c.DB.Revision: // it is older than the log
		return "", nil
	case s.Backend.AuthRevision > max(c.DB.AuthRevision, 1):
		return forked + "changes to users or roles, which the result lacks", nil
	case hasLaterMembers(s.Backend.Roster, ours.Roster), hasParted && len(ours.Differences(s.Backend.Roster)) > 0:
		return forked + "other members than the result", nil
	case hasParted && s.Backend.Compacted() > c.DB.Compacted():
		return forked + "a compaction, which the result lacks", nil
	}
	isLogged := func(part rowPart) bool { return !hasParted && c.Logged.mayChangePart(part, s.lastMaker, WholeLog) }
	bucket, err := c.firstDifferingBucket(s.Backend, isLogged)
	if bucket == "" {
		return "", err
	}
	return forked + "other " + bucketNouns[bucket] + " than the result", err
}

func hasLaterMembers(theirs, ours snapdb.Roster) bool {
	isNew := func(m snapdb.Member) bool { return !ours.Has(m.ID) && !ours.Removed[m.ID] }
	isGone := func(m snapdb.Member) bool { return theirs.Removed[m.ID] }
	return slices.ContainsFunc(theirs.List(), isNew) || slices.ContainsFunc(ours.List(), isGone)
}

// firstDifferingBucket returns a small bucket in which another db differs from the one that is judged, or "".
func (c *checker) firstDifferingBucket(other *datadir.Backend, isExcused excuse) (snapdb.Bucket, error) {
	for _, bucket := range smallBuckets {
		if names, err := c.differingRows(commit{Backend: other}, bucket, isExcused); len(names) > 0 || err != nil {
			return bucket, err
		}
	}
	return "", nil
}

// isOfLaterTerm reports whether a source's db is from after an election that may have replaced the end of the log.
func (e *Evidence) isOfLaterTerm(s *Source) bool {
	log := e.Member.Log
	return log != nil && log.Last() > e.Committed() && s.Backend.ConsistentIndex > e.Committed() && s.Backend.Term > log.LastTerm()
}
