package rebuild

// A member's own files cannot show that the cluster went on without it. A source can:
// a follower may have missed writes, and the last entries of a deposed leader may have
// been replaced. Raft keeps whichever log ends in the later term, or else the longer one.

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/text"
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
	if own == nil || theirs == nil || cmp.Or(cmp.Compare(lastTerm(theirs), lastTerm(own)), cmp.Compare(theirs.Last(), own.Last())) <= 0 {
		return nil
	}
	shared := min(e.committed(), own.Last())
	if same, err := shareRequests(own, theirs, shared); !same || err != nil {
		return err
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
	var entry entries.Entry
	for raw, err := range theirs.Entries(shared+1, theirs.Last()) {
		if err != nil {
			return err
		}
		if entry.Decode(raw); apply.ChangesData(entry.Kind) {
			s.lastLaterWrite = raw.Index
		}
	}
	return nil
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
func (p *prover) reachesSources() {
	if p.partial || !p.wantsNewest {
		return
	}
	for _, s := range slices.DeleteFunc(slices.Clone(p.sources), func(s *source) bool { return s.isSpare }) {
		const advice = "Recover from that instead."
		switch {
		case s.lastLaterWrite > p.result.ConsistentIndex:
			p.raise(SourcesAgree, Lossy, "%s has later writes, up to entry %d, which this member's log lacks. %s", s.name, s.lastLaterWrite, advice)
		case !s.continuesDB:
		case s.backend.Revision > p.result.Revision:
			p.raise(SourcesAgree, Lossy, "%s is newer: it has %s, which the result lacks. %s", s.name, text.Span("revision", p.result.Revision+1, s.backend.Revision), advice)
		case !s.hasLog && p.isOfLaterTerm(s):
			p.raise(SourcesAgree, Lossy, "%s is from after a later election, which may have replaced this member's last entries. %s", s.name, advice)
		}
	}
}
