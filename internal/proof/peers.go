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
	switch s.reachesDB, err = e.isReachedBy(s, other); {
	case err == nil && own == nil && s.reachesDB:
		return e.readLaterEntries(s, e.Applied())
	case err != nil, own == nil:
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
	case !theirs.Outranks(own):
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
	if !isUnchanged {
		return err
	}
	if term, ok := e.Member.Log.TermOrSnapshot(shared); ok {
		backend, state := *s.Backend, *s.Backend.State
		state.ConsistentIndex, state.Term = shared, min(state.Term, term)
		backend.State = &state
		s.Backend = &backend
	}
	return err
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
