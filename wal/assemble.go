package wal

import (
	"bytes"
	"fmt"
	"slices"
)

// assembler replays the segments' events in order to build a Log.
//
// The file is only ever appended to, but raft's log is not: a new leader may replace
// its tail. So the assembler keeps the spans in force, and each new span cuts off what
// lies at or above its first index. Entries 1 to 9 of term 2, then 7 and 8 of term 3,
// leave a log that ends at 8. Lost records may have held such a replacement, so a
// fault across which the term changes is Doubtful.
type assembler struct {
	*Log
	// received is a snapshot record that is waiting for its HardState.
	received *Snapshot
	// floor is the index of the newest snapshot that replaced the log.
	floor uint64
	// unclosed is the first fault that no entry has followed yet.
	unclosed int
	// unfollowed is the first fault that no record has followed yet.
	unfollowed int
}

func assemble(segments []SegmentSummary) *Log {
	a := assembler{Log: &Log{Segments: segments}}
	for i := range segments {
		a.joinSegment(i)
		for _, e := range segments[i].events {
			a.apply(e)
		}
	}
	return a.Log
}

func (a *assembler) joinSegment(i int) {
	segment := &a.Segments[i]
	at := Position{Segment: i}
	if segment.End == 0 && len(segment.events) == 0 {
		a.addFault(Fault{Kind: EmptySegment, Position: at})
	}
	if i == 0 {
		return
	}
	previous := &a.Segments[i-1]
	if segment.Seq != previous.Seq+1 {
		a.addFault(Fault{Kind: SequenceGap, Position: at, Detail: fmt.Sprintf("segment %d follows segment %d", segment.Seq, previous.Seq)})
	}
	chainIsKnown := segment.opening != nil && previous.CRC != 0 && previous.endsIn == Sound
	if chainIsKnown && !segment.Continues(previous.CRC) {
		detail := fmt.Sprintf("it continues from CRC %08x, but the segment before it ends at %08x", *segment.opening, previous.CRC)
		a.addFault(Fault{Kind: BrokenChain, Position: at, Detail: detail})
	}
}

func (a *assembler) apply(e event) {
	if e.fault == nil || e.fault.Damage == Unproven {
		for ; a.unfollowed < len(a.Faults); a.unfollowed++ {
			a.Faults[a.unfollowed].Followed = true
		}
	}
	switch {
	case e.fault != nil:
		a.addFault(*e.fault)
	case e.span != nil:
		a.addSpan(*e.span)
	case e.state != nil:
		a.setState(*e.state, e.Position)
	case e.snapshot != nil:
		a.Snapshots = append(a.Snapshots, *e.snapshot)
		// The member's own snapshot may be logged between a leader's and its HardState.
		if a.received == nil || e.snapshot.Index > a.received.Index {
			a.received = e.snapshot
		}
	case a.Metadata == nil:
		a.Identity, a.Metadata = e.metadata.Identity, e.metadata.raw
	case !bytes.Equal(a.Metadata, e.metadata.raw):
		detail := fmt.Sprintf("it names member %x of cluster %x, but the log began as member %x of cluster %x",
			e.metadata.MemberID, e.metadata.ClusterID, a.MemberID, a.ClusterID)
		a.addFault(Fault{Kind: OtherIdentity, Position: e.Position, Detail: detail})
	}
}

func (a *assembler) addFault(f Fault) {
	if n := len(a.Faults); n > 0 && f.Kind == Unreadable {
		if last := &a.Faults[n-1]; last.Kind == Unreadable && last.Segment == f.Segment && last.Offset+last.Size == f.Offset {
			last.Size += f.Size
			if f.Damage == IOError && last.Damage != IOError {
				last.Damage, last.LooksTorn, last.LostAt = IOError, false, f.LostAt
			}
			return
		}
	}
	f.Before, f.Commit = a.end(), a.State.Commit
	a.Faults = append(a.Faults, f)
}

// end is the index that the next entry should follow.
func (a *assembler) end() uint64 { return max(a.lastEntry(), a.floor) }

func (a *assembler) setState(state HardState, at Position) {
	old := a.State
	changedVote := state.Term == old.Term && old.Vote != 0 && state.Vote != old.Vote
	if state.Term < old.Term || state.Commit < old.Commit || changedVote {
		a.addFault(Fault{Kind: Disorder, Position: at, Detail: fmt.Sprintf(
			"the HardState goes from term %d, vote %x, commit %d to term %d, vote %x, commit %d",
			old.Term, old.Vote, old.Commit, state.Term, state.Vote, state.Commit)})
	}
	if a.received != nil && a.received.Index <= state.Commit {
		a.install(a.received)
	}
	a.State, a.StateAt = state, at
	a.received = nil
	a.HighestState = higher(a.HighestState, state)
	a.BegunByRestore = a.BegunByRestore || (state.Term == 1 && state.Vote != 0)
}

// install voids what was not committed, if s is a leader's snapshot that the
// log does not match.
func (a *assembler) install(s *Snapshot) {
	// Until a HardState is read, one below the first entry is just an old snapshot.
	predatesLog := a.State == (HardState{}) && s.Index < a.First()
	if s.Index <= a.State.Commit || predatesLog {
		return
	}
	if term, ok := a.Term(s.Index); !ok || term != s.Term {
		a.truncate(a.State.Commit + 1)
		a.floor = s.Index
	}
}

func higher(a, b HardState) HardState {
	if b.Term > a.Term || (b.Term == a.Term && b.Vote != 0) {
		a.Term, a.Vote = b.Term, b.Vote
	}
	a.Commit = max(a.Commit, b.Commit)
	return a
}

func (a *assembler) addSpan(s span) {
	// Entries that arrive with a snapshot are logged before its HardState.
	if a.received != nil && a.received.Index+1 == s.first {
		a.install(a.received)
	}
	jumps := a.end() > 0 && s.first > a.end()+1
	if jumps && !a.explainsJumpTo(s.first) {
		a.addFault(Fault{Kind: IndexGap, Position: s.Position})
	}
	lastTerm, _ := a.Term(a.lastEntry())
	for ; a.unclosed < len(a.Faults); a.unclosed++ {
		f := &a.Faults[a.unclosed]
		f.After = s.first
		f.Doubtful = f.LosesRecords() && s.term != lastTerm
	}
	if term, ok := a.Term(s.first); ok && term != s.term && s.first <= a.State.Commit {
		a.addFault(Fault{Kind: Disorder, Position: s.Position, Detail: fmt.Sprintf(
			"committed entry %d of term %d is replaced by one of term %d", s.first, term, s.term)})
	} else if term, ok := a.Term(s.first - 1); ok && s.term < term {
		a.addFault(Fault{Kind: Disorder, Position: s.Position, Detail: fmt.Sprintf(
			"entry %d has term %d, after an entry of term %d", s.first, s.term, term)})
	}
	a.truncate(s.first)
	a.spans = append(a.spans, s)
	a.written = append(a.written, s)
	a.received = nil
}

// explainsJumpTo reports whether lost records or a snapshot come just before an entry.
func (a *assembler) explainsJumpTo(index uint64) bool {
	return slices.ContainsFunc(a.Faults[a.unclosed:], func(f Fault) bool { return f.LosesRecords() }) ||
		slices.ContainsFunc(a.Snapshots, func(s Snapshot) bool { return s.Index == index-1 })
}

// truncate drops the entries from index on.
func (a *assembler) truncate(index uint64) {
	for len(a.spans) > 0 {
		last := &a.spans[len(a.spans)-1]
		if last.first < index {
			last.last = min(last.last, index-1)
			return
		}
		a.spans = a.spans[:len(a.spans)-1]
	}
}
