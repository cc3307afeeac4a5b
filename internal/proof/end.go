package proof

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/wal"
)

// checkEnd requires that the db goes as far as its goal, and that no acknowledged write lies beyond.
func (c *checker) checkEnd() error {
	m := c.Member
	if err := errors.Join(c.checkOwnHash(), c.checkCuts()); err != nil {
		return err
	}
	c.checkSnapFiles()
	c.checkEmptied()
	if m.Log == nil {
		c.checkWithoutLog()
	} else if err := c.checkLogEnd(); err != nil {
		return err
	}
	isCommittedPast := c.Past && c.DB.ConsistentIndex <= c.Committed()
	if isCommittedPast {
		return nil
	}
	isMember := isOneMembersFiles(m)
	standsForCluster := isMember && (c.Newest || (c.Past && !c.KeysOnly))
	if standsForCluster && m.Log != nil {
		c.checkVoters()
	}
	if foreign := m.Foreign(); standsForCluster && foreign != "" {
		c.Add(Loss{Kind: Unreadable, Detail: foreign})
	}
	if isMember && !c.Newest && !c.Past {
		c.checkStillMember()
	}
	// A follower may lag, and gets the rest from its leader. A sole voter has none.
	if c.Newest || (isMember && !c.Past && len(c.Sources) > 0 && m.WithBackend(c.DB).SoleVoter()) {
		return c.checkSourcesAhead()
	}
	return nil
}

// checkStillMember is for a db that etcd is to run on. No leader sends a member what follows its removal.
func (c *checker) checkStillMember() {
	for _, s := range c.Sources {
		if s.member == nil || s.PredatesRestore || (s.Standing != Confirmed && !s.sharesLog) {
			continue
		}
		roster := s.Backend.Roster
		if s.log != nil {
			roster = s.member.ClusterAt(s.member.Committed()).Roster
		}
		// The restore of 3.4 can give a removed member its ID again, and leaves that row.
		if id := c.Member.ID(); roster.Removed[id] && !roster.Has(id) {
			c.Add(Loss{Kind: MemberRemoved, File: s.Name})
		}
	}
}

// isOneMembersFiles goes by what the files are, however they were laid out or named. A backup and a repo claim only their own moment.
func isOneMembersFiles(m *datadir.Member) bool {
	return !m.IsFromRepo() && (m.Form == datadir.Directory || m.Log != nil || len(m.SnapFiles) > 0)
}

func (c *checker) laterRevisions() model.Spans { return revisions(c.DB.Revision+1, model.Endless) }

func (c *checker) loseEntries(last uint64, format string, args ...any) error {
	first := c.DB.ConsistentIndex + 1
	loss := Loss{Kind: EntriesLost, Index: first, LastIndex: last, Detail: fmt.Sprintf(format, args...)}
	var err error
	if c.Member.Log != nil {
		loss.Keys, err = KeysWritten(c.Member.Log, first-1, last)
	}
	c.Add(loss)
	c.Add(Loss{Kind: RowsLost, Revisions: c.laterRevisions()})
	return err
}

func (c *checker) checkLogEnd() error {
	m, log, applied := c.Member, c.Member.Log, c.DB.ConsistentIndex
	if c.Past {
		return nil
	}
	end := max(log.Last(), log.HighestState.Commit)
	for _, file := range m.SnapFiles {
		if m.ShowsLostTail(file) {
			end = max(end, file.Index)
		}
	}
	end = min(end, c.UpTo, cmp.Or(c.ReplacedFrom, math.MaxUint64)-1)
	if c.UpTo > 0 {
		end = max(end, c.Applied())
	}
	switch {
	case end > applied && applied > 0 && applied+1 < log.First():
		return c.loseEntries(end, "The state at index %d is older than the log, which begins at %d", applied, log.First())
	case end > applied:
		return c.loseEntries(end, "Entry %d is lost", applied+1)
	case c.UpTo == WholeLog && hasDamagedEnd(log):
		return c.loseEntries(applied+1, "The end of the log is damaged, and may have held writes after entry %d", applied)
	case c.checkLastSegment():
	case (c.Newest && log.Last() < applied) || c.hasCommitBeyondLog():
		c.Add(Loss{Kind: LogShort, Index: log.Last(), Revisions: c.laterRevisions()})
	}
	return nil
}

// checkLastSegment reports whether it has found one that cannot be the end of the log.
func (c *checker) checkLastSegment() (isFound bool) {
	log, kind := c.Member.Log, LogTruncated
	switch {
	case log.Last() < c.DB.ConsistentIndex:
		return false
	case isTruncated(log):
	case mayLackSegment(c.Member):
		kind = SegmentMayBeLost
	default:
		return false
	}
	c.Add(Loss{Kind: kind, Index: log.Last(), Revisions: c.laterRevisions(), File: log.Segments[len(log.Segments)-1].Path})
	return true
}

// hasCommitBeyondLog reports whether a free page shows that a sole voter went on past both the db and the log.
func (c *checker) hasCommitBeyondLog() bool {
	isBeyond := func(r *pages.Root) bool {
		return r.ConsistentIndex > max(c.Member.Log.Last(), c.DB.ConsistentIndex) && !c.mayBeOldClusters(r)
	}
	return c.DB.DB != nil && c.Member.WithBackend(c.DB).SoleVoter() && slices.ContainsFunc(c.Own.Roots, isBeyond)
}

// hasDamagedEnd reports damage that no entry follows, other than a write that never finished.
func hasDamagedEnd(log *wal.Log) bool {
	return slices.ContainsFunc(log.Faults, func(f wal.Fault) bool {
		return f.After == 0 && f.LosesRecords() && !f.IsTorn()
	})
}

// isTruncated reports whether the last segment ends inside a record. etcd writes into space
// that it has allocated, so a write that never finished is followed by zeros instead.
func isTruncated(log *wal.Log) bool {
	return slices.ContainsFunc(log.Faults, func(f wal.Fault) bool {
		return f.Damage == wal.CutShort && f.After == 0 && f.IsTorn() && log.Segments[f.Segment].Size < wal.SegmentSize
	})
}

// mayLackSegment reports whether the last segment is full, so that another should follow. A full disk
// stops etcd just there, but then leaves its db somewhere in that segment.
func mayLackSegment(m *datadir.Member) bool {
	if len(m.Log.Segments) == 0 {
		return false
	}
	last, db := m.Log.Segments[len(m.Log.Segments)-1], m.Current().Backend
	isAsEtcdLeftIt := db.DB != nil && !db.DB.IsUnwrittenBackup() && db.ConsistentIndex >= last.Index
	return last.End >= wal.SegmentSize && !isAsEtcdLeftIt && !m.IsFromRepo()
}

// hasWholeEnd reports whether a member's log has every entry that the member ever had after an index.
func hasWholeEnd(m *datadir.Member, after uint64) bool {
	log := m.Log
	lastKnown := max(log.HighestState.Commit, m.Current().Backend.ConsistentIndex)
	isCut := slices.ContainsFunc(m.SnapFiles, m.ShowsLostTail) || hasDamagedEnd(log) || isTruncated(log) || mayLackSegment(m)
	return !isCut && lastKnown <= log.Last() && log.Reach(after) >= log.Last()
}

func (c *checker) checkWithoutLog() {
	m, applied := c.Member, c.DB.ConsistentIndex
	own, newest := m.Current().Backend, c.Own.Newest()
	isNamed := own.DB != nil && !own.LostMeta() && newest != nil && newest.DB.Meta.Root == own.DB.Meta.Root
	if c.Past || c.UpTo == 0 {
		return
	}
	if !isNamed {
		c.Add(Loss{Kind: CommitUnknown})
	}
	last := c.Applied()
	for _, file := range m.SnapFiles {
		if file.Snap != nil {
			last = max(last, file.Index)
		}
	}
	switch {
	case applied < last || (applied == 0 && m.Form == datadir.Directory):
		_ = c.loseEntries(last, "There is no WAL here, and the db stops at index %d, short of what this member had", applied) // it reads no log
	case (m.Form == datadir.Directory || isOneMembersFiles(m)) && c.Newest:
		c.Add(Loss{Kind: LogMissing, Index: applied, Revisions: c.laterRevisions()})
	}
}

func (c *checker) checkOwnHash() error {
	own := c.Member.Current().Backend.DB
	isBesideLog := c.Member.Log != nil
	// Verifying a lone backup checks its hash beside its pages, and a commit since the copy breaks it.
	if own == nil || !own.HasTrailer || (isBesideLog && !own.IsUnwrittenBackup()) || (!isBesideLog && c.UpTo == 0 && !c.Past) {
		return nil
	}
	differs, err := own.TrailerDiffers()
	switch {
	case !differs:
	case isBesideLog:
		c.Add(Loss{Kind: HashBroken, Offset: own.Size})
	default:
		c.Add(Loss{Kind: HashWrong})
	}
	return err
}

// checkHistory requires that the db and the log belong together.
func (c *checker) checkHistory() {
	m, index := c.Member, c.DB.ConsistentIndex
	if m.Log == nil {
		return
	}
	other := Loss{Kind: OtherHistory}
	isOwnIndex := c.Own.Newest() != nil && index >= c.Applied() && !c.PredatesRestore
	switch {
	case m.LogPredatesRestore():
		other.Detail = "the db was restored from a backup, and the log is from before that, so its writes may have been applied twice"
	case c.hasLastPutOfLaterEntry():
		other.Detail = "the db is as a restore left it, yet ends with a write that the log has still to apply, so the log is from before that restore"
	case isOwnIndex && c.hasForeignDB() && (c.buildsOnOwnTree() || c.Values.Alone > 0):
		other.Detail = c.OtherHistory(c.Own.Newest().Backend)
	case index > m.Log.Last() && c.PredatesRestore:
		other.Detail = "the db is from before the restore that began the log, and lacks the log's writes"
	case index > m.Log.Last() && index == c.Applied() && (c.mayMixHistories() || c.logIsNewerThan(c.DB)):
		c.Add(Loss{Kind: SourceUnconfirmed, File: "the db", Detail: "that is ahead of the log, and may be of another cluster. It would then lack the log's writes"})
		c.astrayFrom(1)
	case c.Tree != 0 && c.Own.DB.HasTrailer && c.Own.DB.IsUnwrittenBackup() && !c.hasLoggedRow && c.Logged.firstPut != 0 && !m.JustRestored():
		c.Add(Loss{Kind: CopiedIn})
	}
	if other.Detail != "" {
		c.Add(other)
		c.astrayFrom(1)
	}
}

// hasLastPutOfLaterEntry reports a db that has not run since its restore, though the log has made its last put.
func (c *checker) hasLastPutOfLaterEntry() bool {
	own := c.Own.Newest()
	if own == nil || own.ConsistentIndex != c.Member.RestoredAt() || !c.Member.Restored() || c.PredatesRestore {
		return false
	}
	last := c.Own.LastPut()
	return last != nil && c.Logged.Wrote(last)
}
