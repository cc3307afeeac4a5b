package wal

import (
	"cmp"
	"context"
	"slices"
	"sort"
)

// Log is what the segments of a WAL add up to. It holds positions, not entries.
type Log struct {
	Segments []SegmentSummary
	Identity
	// Metadata is the encoded Identity, which every segment repeats. It is nil
	// if no segment has a readable one.
	Metadata []byte
	// State is the last HardState, which is the one that etcd uses.
	State   HardState
	StateAt Position
	// HighestState differs from State only in a damaged log.
	HighestState HardState
	// BegunByRestore is set if a HardState has a vote in term 1. That term has no election, and only a restore writes one.
	BegunByRestore bool
	// Snapshots are in the order written, with those not yet committed.
	Snapshots []Snapshot
	Faults    []Fault

	spans   []span // the entries in force, by index
	written []span // all entries, in the order written
	ctx     context.Context
}

// WithContext returns the same log, whose reads of entries fail once ctx is done.
func (l *Log) WithContext(ctx context.Context) *Log {
	bound := *l
	bound.ctx = ctx
	return &bound
}

func (l *Log) context() context.Context { return cmp.Or(l.ctx, context.Background()) }

// Size returns the bytes of its records, without the unused space. It may be called on nil.
func (l *Log) Size() (size int64) {
	if l == nil {
		return 0
	}
	for i := range l.Segments {
		size += l.Segments[i].End
	}
	return size
}

// AsEtcdReads returns the log that etcd would be left with, had it cut the last
// segment at its first damage. That segment's End and CRC are those of the cut.
func (l *Log) AsEtcdReads() *Log {
	last := len(l.Segments) - 1
	if last < 0 || l.Segments[last].beforeDamage == nil {
		return l
	}
	return assemble(append(l.Segments[:last:last], *l.Segments[last].beforeDamage)).WithContext(l.context())
}

// First returns the lowest index that the log holds, or 0 if it has no entries.
func (l *Log) First() uint64 {
	if len(l.spans) == 0 {
		return 0
	}
	return l.spans[0].first
}

// Last returns raft's last index: that of the last entry, or of a later snapshot.
func (l *Log) Last() uint64 {
	last := l.lastEntry()
	for _, s := range l.CommittedSnapshots() {
		last = max(last, s.Index)
	}
	return last
}

func (l *Log) lastEntry() uint64 {
	if len(l.spans) == 0 {
		return 0
	}
	return l.spans[len(l.spans)-1].last
}

// CommittedSnapshots returns the snapshot records that etcd accepts.
func (l *Log) CommittedSnapshots() []Snapshot {
	var committed []Snapshot
	for _, s := range l.Snapshots {
		if s.Index <= l.State.Commit {
			committed = append(committed, s)
		}
	}
	return committed
}

// spansFrom returns the spans in force that end at or after index.
func (l *Log) spansFrom(index uint64) []span {
	return l.spans[sort.Search(len(l.spans), func(i int) bool { return l.spans[i].last >= index }):]
}

func (l *Log) spanOf(index uint64) (span, bool) {
	if spans := l.spansFrom(index); len(spans) > 0 && spans[0].first <= index {
		return spans[0], true
	}
	return span{}, false
}

// Term returns the term of the entry at index.
func (l *Log) Term(index uint64) (uint64, bool) {
	s, ok := l.spanOf(index)
	return s.term, ok
}

// TermOrSnapshot is Term, falling back on a snapshot record at index.
func (l *Log) TermOrSnapshot(index uint64) (uint64, bool) {
	if term, ok := l.Term(index); ok {
		return term, true
	}
	for _, s := range l.CommittedSnapshots() {
		if s.Index == index {
			return s.Term, true
		}
	}
	return 0, false
}

// LastTerm returns that of the last entry, or 0.
func (l *Log) LastTerm() uint64 {
	term, _ := l.TermOrSnapshot(l.Last())
	return term
}

// Outranks is raft's order of logs: by the last entry's term, then its index.
func (l *Log) Outranks(other *Log) bool {
	return cmp.Or(cmp.Compare(l.LastTerm(), other.LastTerm()), cmp.Compare(l.Last(), other.Last())) > 0
}

// InForce reports whether the entry record at a position is the one that the
// log has for its index, and not one that was replaced or written again.
func (l *Log) InForce(at Position, index uint64) bool {
	s, ok := l.spanOf(index)
	return ok && s.Segment == at.Segment && s.Offset <= at.Offset && !l.voided(at, s)
}

// voided reports whether the record at a position belongs to a later span than s.
func (l *Log) voided(at Position, s span) bool {
	next := sort.Search(len(l.written), func(i int) bool {
		w := l.written[i]
		return w.Segment > s.Segment || (w.Segment == s.Segment && w.Offset > s.Offset)
	})
	return next < len(l.written) && l.written[next].Segment == at.Segment && l.written[next].Offset <= at.Offset
}

// Reach returns the highest index up to which the log holds every entry after
// index, leaving out any that damage has put in doubt.
func (l *Log) Reach(index uint64) uint64 {
	reach := index
	for _, s := range l.spansFrom(index + 1) {
		if s.first > reach+1 {
			break
		}
		reach = s.last
	}
	for _, f := range l.Faults {
		if f.Doubtful && f.Before > max(index, f.Commit) {
			reach = min(reach, max(index, f.Commit))
		}
	}
	return reach
}

// UnbrokenFrom returns the lowest index after which the log holds every entry
// up to and including index.
func (l *Log) UnbrokenFrom(index uint64) uint64 {
	for _, s := range l.spans {
		if s.first <= index && l.Reach(s.first-1) >= index {
			return s.first - 1
		}
	}
	return index
}

// TermRange is the stretch of the log that one leader wrote.
type TermRange struct {
	Term, First, Last uint64
}

// Terms lists the terms of the entries in force, oldest first.
func (l *Log) Terms() []TermRange {
	var terms []TermRange
	for _, s := range l.spans {
		if n := len(terms); n > 0 && terms[n-1].Term == s.term {
			terms[n-1].Last = s.last
		} else {
			terms = append(terms, TermRange{Term: s.term, First: s.first, Last: s.last})
		}
	}
	return terms
}

// WrittenIn reports whether a segment has a record of the entry at index.
func (l *Log) WrittenIn(segment int, index uint64) bool {
	return slices.ContainsFunc(l.written, func(s span) bool { return s.Segment == segment && s.first <= index && index <= s.last })
}
