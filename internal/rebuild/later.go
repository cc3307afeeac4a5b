package rebuild

// A member's own files cannot show that the cluster went on without it. A source can:
// a follower may have missed writes, and the last entries of a deposed leader may have
// been replaced. Raft keeps whichever log ends in the later term, or else the longer one.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// committed returns the last entry of the member's log that no other can have replaced.
func (e *evidence) committed() uint64 {
	if e.member.Log == nil {
		return e.applied()
	}
	return max(e.member.Log.State.Commit, e.applied())
}

// compareLogs finds what a peer's log has in place of the member's, and beyond it.
func (e *evidence) compareLogs(s *source, peer *datadir.Member) error {
	own, theirs := e.member.Log, peer.Log
	if own == nil || theirs == nil || !outranks(theirs, own) {
		return nil
	}
	shared := min(e.committed(), own.Last())
	var err error
	if s.sharesLog, err = shareRequests(own, theirs, shared); err != nil {
		return err
	}
	if !s.sharesLog {
		return e.readLaterEntries(s, theirs, own.Last())
	}
	for ; shared < own.Last(); shared++ {
		ownTerm, _ := own.Term(shared + 1)
		if term, ok := theirs.Term(shared + 1); !ok || term != ownTerm {
			break
		}
	}
	if _, isReplaced := theirs.Term(shared + 1); isReplaced && shared < own.Last() && shared >= e.committed() {
		e.replacedFrom = min(cmp.Or(e.replacedFrom, math.MaxUint64), shared+1)
	}
	return e.readLaterEntries(s, theirs, shared)
}

// readLaterEntries reads a peer's log after the last entry that the member shares. Members
// stop one at a time, so a peer has often applied no more than an election or a start. Its
// db then has the data of the shared entry, and is taken to be at that index.
func (e *evidence) readLaterEntries(s *source, theirs *wal.Log, shared uint64) error {
	applied := s.backend.ConsistentIndex
	isUnchanged := s.sharesLog && applied > shared && theirs.Reach(shared) >= applied
	var entry entries.Entry
	for raw, err := range theirs.Entries(shared+1, theirs.Last()) {
		if err != nil {
			return err
		}
		if entry.Decode(raw); apply.ChangesData(entry.Kind) {
			s.lastLaterWrite = raw.Index
		}
		isElectionOrStart := entry.Kind == entries.Empty || entry.Kind == entries.ClusterMemberAttrSet
		isUnchanged = isUnchanged && (raw.Index > applied || isElectionOrStart)
	}
	if term, ok := e.member.Log.TermOrSnapshot(shared); ok && isUnchanged {
		backend, state := *s.backend, *s.backend.State
		state.ConsistentIndex, state.Term = shared, min(state.Term, term)
		backend.State = &state
		s.backend = &backend
	}
	return nil
}

func outranks(a, b *wal.Log) bool {
	return cmp.Or(cmp.Compare(lastTerm(a), lastTerm(b)), cmp.Compare(a.Last(), b.Last())) > 0
}

func lastTerm(log *wal.Log) uint64 {
	term, _ := log.TermOrSnapshot(log.Last())
	return term
}

// comparedEntries is enough to reach past the entries that only open a term.
const comparedEntries = 100

// shareRequests reports whether two logs have the same entries before an index. A
// twin cluster has the same IDs and terms, but each request has a random number.
func shareRequests(own, theirs *wal.Log, upTo uint64) (same bool, err error) {
	first := max(own.First(), theirs.First(), upTo-min(upTo, comparedEntries))
	for a, err := range own.Entries(first, upTo) {
		if err != nil {
			return false, err
		}
		for b, err := range theirs.Entries(a.Index, a.Index) {
			if err != nil || a.Term != b.Term || !bytes.Equal(a.Data, b.Data) {
				return false, err
			}
			var entry entries.Entry
			entry.Decode(a)
			same = same || (entry.Kind != entries.Empty && entry.Kind != entries.ConfChange)
		}
	}
	return same, nil
}

// isOfLaterTerm reports whether a source's db is from after an election that may have replaced the end of the log.
func (e *evidence) isOfLaterTerm(s *source) bool {
	log := e.member.Log
	return log != nil && log.Last() > e.committed() && s.backend.ConsistentIndex > e.committed() && s.backend.Term > lastTerm(log)
}

// reachesSources requires that no source of the same history has gone on beyond the result.
func (p *prover) reachesSources() error {
	if p.partial || !p.wantsNewest {
		return nil
	}
	for _, s := range p.sources {
		lead, err := p.leadOf(s)
		switch {
		case err != nil:
			return err
		case lead == "":
		case s.sharesLog || s.confirmed():
			p.raise(SourcesAgree, Lossy, "%s %s. Recover from that instead.", s.name, lead)
		default:
			p.raise(SourcesAgree, Unproved, "%s %s. If it is of this cluster, recover from that instead.", s.name, lead)
		}
	}
	return nil
}

// leadOf says what a source has that came after the result, or returns "".
func (p *prover) leadOf(s *source) (string, error) {
	// The backup of a restore has the index and term of the old cluster.
	mayBeLater := s.fitsDB && !s.isSpare && (!p.member.Restored() || s.isInLog())
	switch {
	case s.lastLaterWrite > p.result.ConsistentIndex && (s.sharesLog || mayBeLater):
		return fmt.Sprintf("has later writes, up to entry %d, which this member's log lacks", s.lastLaterWrite), nil
	case !mayBeLater:
		return "", nil
	case s.backend.Revision > p.result.Revision:
		return fmt.Sprintf("is newer: it has %s, which the result lacks", text.Span("revision", p.result.Revision+1, s.backend.Revision)), nil
	case !s.sharesLog && p.isOfLaterTerm(s):
		return "is from after a later election, which may have replaced this member's last entries", nil
	case s.backend.ConsistentIndex <= p.result.ConsistentIndex:
		return "", nil
	}
	for _, bucket := range []snapdb.Bucket{snapdb.LeaseBucket, snapdb.AuthUsersBucket, snapdb.AuthRolesBucket} {
		ours, _, ourErr := readBucket(&root{Backend: p.result}, bucket)
		theirs, _, theirErr := readBucket(&root{Backend: s.backend}, bucket)
		if err := errors.Join(ourErr, theirErr); err != nil {
			return "", err
		}
		isSameName := func(a, b smallRow) bool { return a.key == b.key }
		if !slices.EqualFunc(ours, theirs, isSameName) || s.backend.AuthRevision > max(p.result.AuthRevision, 1) {
			return "is newer: it has other leases, users or roles than the result", nil
		}
	}
	return "", nil
}
