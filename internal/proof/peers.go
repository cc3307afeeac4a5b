package proof

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// A member's own files cannot show that the cluster went on without it. A peer's log can:
// a follower may have missed writes, and the last entries of a deposed leader may have
// been replaced. Raft keeps whichever log ends in the later term, or else the longer one.

// peer is what a source's log shows, if it has one.
type peer struct {
	log *wal.Log
	// logged reads that log, once.
	logged func() (*Logged, error)
	// isOtherMember is set if its disk has not had the same damage as the member's.
	isOtherMember    bool
	isOfOtherCluster bool
	// sharesLog is set if its log has the same last committed entries as the member's, and hasOtherLog if it has others.
	sharesLog, hasOtherLog bool
	// reachesDB is set if its log has the entry that the member's db is at. That places a db which has no log to compare.
	reachesDB bool
	// forkedAt is the first of those others if they follow the same requests, as when one of the two was rolled back and started.
	forkedAt uint64
	cuts     []cut
	// showsItsEnd is set if its log has all that it ever had beyond the member's, and no change of the voters there.
	showsItsEnd bool
	// lastLaterWrite is the last write in its log that the member's log lacks, or 0, and laterKeys are those of all such writes.
	lastLaterWrite uint64
	laterKeys      []string
}

// compareLogs finds what a peer's log has in place of the member's, and beyond it.
func (e *Evidence) compareLogs(s *Source, other *datadir.Member) (err error) {
	own, theirs := e.Member.Log, other.Log
	s.log, s.isOtherMember = theirs, theirs != nil && other.ID() != e.Member.ID()
	if theirs == nil {
		return nil
	}
	s.logged = sync.OnceValues(func() (*Logged, error) { return ReadLogged(theirs, WholeLog) })
	if s.reachesDB, err = e.isReachedBy(s, other); own == nil || err != nil {
		return err
	}
	if s.isOfOtherCluster = own.Metadata != nil && theirs.Metadata != nil && own.ClusterID != theirs.ClusterID; s.isOfOtherCluster {
		return nil
	}
	shared := min(e.Committed(), own.Last())
	s.showsItsEnd = hasWholeEnd(other, min(own.Last(), theirs.Last()))
	if s.cuts, err = readCuts(other); err != nil {
		return err
	}
	committed, err := wal.Compare(own, theirs, 0, min(shared, theirs.State.Commit))
	s.hasOtherLog = committed.DiffersAt != 0
	s.sharesLog = committed.SharesRequest && !s.hasOtherLog
	switch {
	case err != nil:
		return err
	case s.hasOtherLog && committed.SharesRequest:
		s.forkedAt = committed.DiffersAt
		return e.readLaterEntries(s, s.forkedAt-1)
	case s.hasOtherLog: // only its rows can show a common past
		return e.readLaterEntries(s, max(committed.DiffersAt-1, s.Backend.ConsistentIndex))
	case !outranks(theirs, own):
		return nil
	case !s.sharesLog:
		return e.readLaterEntries(s, own.Last())
	}
	for shared = min(shared, theirs.Last()); shared < own.Last(); shared++ {
		ownTerm, _ := own.Term(shared + 1)
		if term, ok := theirs.Term(shared + 1); !ok || term != ownTerm {
			break
		}
	}
	if _, isReplaced := theirs.Term(shared + 1); isReplaced && shared < own.Last() && shared >= e.Committed() {
		e.ReplacedFrom = min(cmp.Or(e.ReplacedFrom, math.MaxUint64), shared+1)
	}
	return e.readLaterEntries(s, shared)
}

// isReachedBy goes by the member's ID and the term. A restore begins both indexes and terms again, so its log must also have put the db's last row, once and in time.
func (e *Evidence) isReachedBy(s *Source, other *datadir.Member) (bool, error) {
	db := e.Member.Current().Backend
	term, hasEntry := other.Log.TermOrSnapshot(db.ConsistentIndex)
	hasTerm := db.Term == term || model.RowsRunAhead(e.Member, db)
	isReached := db.ConsistentIndex != 0 && hasEntry && hasTerm && (db.Roster.Has(other.ID()) || db.Roster.Removed[other.ID()])
	if !isReached || !other.Restored() {
		return isReached, nil
	}
	logged, err := s.logged()
	last := e.Own.LastPut()
	if err != nil || last == nil {
		return false, err
	}
	maker := logged.SoleMaker(last)
	return maker != 0 && maker <= db.ConsistentIndex, nil
}

// hasLogOfDB reports whether a source's log is of the db's history.
func (s *Source) hasLogOfDB() bool {
	return s.sharesLog || (s.reachesDB && !s.hasOtherLog && !s.isOfOtherCluster && s.conflict == "" && len(s.disputed) <= s.agreed)
}

// readLaterEntries reads a peer's log after the last entry that the member shares. Members
// stop one at a time, so a peer has often applied no more than an election or a start. Its
// db then has the data of the shared entry, and is taken to be at that index.
func (e *Evidence) readLaterEntries(s *Source, shared uint64) error {
	applied := s.Backend.ConsistentIndex
	isUnchanged := s.sharesLog && applied > shared && s.log.Reach(shared) >= applied
	err := model.EachEntry(s.log, shared, s.log.Last(), func(entry *entries.Entry) {
		if apply.ChangesData(entry.Kind) {
			s.lastLaterWrite = entry.Index
			s.laterKeys = append(s.laterKeys, KeysOf(entry)...)
		}
		s.showsItsEnd = s.showsItsEnd && entry.Kind != entries.ConfChange
		isElectionOrStart := entry.Kind == entries.Empty || entry.Kind == entries.ClusterMemberAttrSet
		isUnchanged = isUnchanged && (entry.Index > applied || isElectionOrStart)
	})
	if term, ok := e.Member.Log.TermOrSnapshot(shared); ok && isUnchanged {
		backend, state := *s.Backend, *s.Backend.State
		state.ConsistentIndex, state.Term = shared, min(state.Term, term)
		backend.State = &state
		s.Backend = &backend
	}
	return err
}

func outranks(a, b *wal.Log) bool {
	return cmp.Or(cmp.Compare(lastTerm(a), lastTerm(b)), cmp.Compare(a.Last(), b.Last())) > 0
}

func lastTerm(log *wal.Log) uint64 {
	term, _ := log.TermOrSnapshot(log.Last())
	return term
}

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
	hasNoDB := s.Newest() == nil && theirs <= 1
	// The backup of a restore has the index and term of the old cluster.
	const forked = "shares this member's past, and then has other writes, which the result lacks: any revisions from %d on"
	isOfCluster := !s.isOfOtherCluster && !c.isOfOtherMembers(s.Backend.Roster)
	mayBeLater := isOfCluster && (s.Standing != Foreign || hasNoDB) && !s.hasOtherLog && !s.PredatesRestore
	switch {
	case s.forkedAt != 0 && s.lastLaterWrite != 0:
		return fmt.Sprintf(forked, c.revisionAt(s.forkedAt-1)+1), nil
	case isOfCluster && !s.PredatesRestore && s.hasForkedRows():
		return fmt.Sprintf(forked, s.firstConflict), nil
	case isOfCluster && s.PredatesRestore && s.conflict == "" && c.isAheadOfDB(s.Backend) && theirs > revision:
		return fmt.Sprintf("may be from after the restore: it has %s, which the result lacks", text.Span("revision", c.DB.Revision+1, theirs)), nil
	case s.lastLaterWrite > c.Applied() && (s.sharesLog || mayBeLater):
		return fmt.Sprintf("has later writes, up to entry %d, which this member's log lacks: any revisions from %d on", s.lastLaterWrite, c.DB.Revision+1), nil
	case (s.sharesLog || mayBeLater) && s.rival() != 0:
		return fmt.Sprintf("has another timeline, span %d, that clients wrote to last", s.rival()), nil
	case (s.sharesLog || mayBeLater) && c.hasUnreadEntries(s, index):
		return fmt.Sprintf("is newer: it goes on to entry %d, with any revisions from %d on", s.lastKnown(), c.DB.Revision+1), nil
	case isOfCluster && c.isForkedByLog(s):
		return c.leadOfFork(s)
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

func (s *Source) rival() int {
	if s.member == nil || s.member.Saved == nil {
		return 0
	}
	return s.member.Saved.Rival
}

// lastKnown returns the last entry that a source with a log knows to be committed, whether or not it has that.
func (s *Source) lastKnown() uint64 {
	if saved := s.member.Saved; saved != nil {
		return max(s.log.HighestState.Commit, saved.LastIndex)
	}
	return s.log.HighestState.Commit
}

// hasUnreadEntries reports a source that knows of entries beyond an index, which neither its db nor any log shows.
func (e *Evidence) hasUnreadEntries(s *Source, index uint64) bool {
	if s.log == nil || e.Member.Log == nil {
		return false
	}
	shown := max(index, s.Backend.ConsistentIndex)
	hasThem := func(other *Source) bool {
		return (other == s || other.sharesLog) && other.log.Reach(shown) >= s.lastKnown()
	}
	return s.lastKnown() > shown && !slices.ContainsFunc(e.Sources, hasThem)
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
	return log != nil && log.Last() > e.Committed() && s.Backend.ConsistentIndex > e.Committed() && s.Backend.Term > lastTerm(log)
}

// checkVoters requires the logs of so many voters that every majority has one of them.
// A write is acknowledged only once a majority has it.
func (c *checker) checkVoters() {
	m := c.Member
	c.requireSeen(m.WithBackend(c.DB).ClusterAt(m.Log.Last()).ConfState.Voters)
	// The others may have gone on without a change of the voters that was not committed.
	for _, e := range m.EventsIn(c.Committed(), m.Log.Last()) {
		if e.Kind == entries.ConfChange && !c.Has(VotersUnseen) {
			c.requireSeen(m.ClusterAt(e.Index - 1).ConfState.Voters)
		}
	}
}

func (c *checker) requireSeen(voters []snapdb.ID) {
	m := c.Member
	unseen := slices.DeleteFunc(slices.Clone(voters), func(id snapdb.ID) bool {
		hasWholeLog := func(s *Source) bool { return s.sharesLog && snapdb.ID(s.log.MemberID) == id && s.showsItsEnd }
		return id == m.ID() || slices.ContainsFunc(c.Sources, hasWholeLog)
	})
	mayBeSoleVoter := len(voters) == 1 && m.ID() == 0
	if majority := len(voters)/2 + 1; len(unseen) >= majority && !mayBeSoleVoter {
		detail := fmt.Sprintf("%d more of the voters %s", len(unseen)-majority+1, snapdb.JoinIDs(unseen))
		c.Add(Loss{Kind: VotersUnseen, Revisions: c.laterRevisions(), Detail: detail})
	}
}
