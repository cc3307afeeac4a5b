package wal

// Restart is what etcd gets when it opens the log at a snapshot.
type Restart struct {
	// Segment is where it starts reading, or -1 if no segment's name fits.
	Segment int
	// Last is the last index that raft is given. It can exceed Log.Last: etcd
	// skips entries at or below the snapshot, so one of those cannot replace
	// later entries as it did when it was written.
	Last uint64
	// Gap is the first entry that does not follow the ones before it.
	Gap *Gap
	// SequenceGap is the first segment whose number etcd objects to, or 0.
	SequenceGap int
	// Conflict is a snapshot record with the same index and another term.
	Conflict *Snapshot
}

// Gap is a jump from entry After-1 or earlier to entry After.
type Gap struct {
	Position
	Before, After uint64
}

// Restart follows etcd's reading of the log from the snapshot (index, term).
func (l *Log) Restart(index, term uint64) Restart {
	r := Restart{Segment: -1, Last: index}
	for i, segment := range l.Segments {
		if segment.Index <= index {
			r.Segment = i
		}
	}
	if r.Segment < 0 {
		return r
	}
	for i := len(l.Segments) - 1; i > r.Segment; i-- {
		// etcd overlooks a gap that follows segment 0.
		if previous := l.Segments[i-1].Seq; previous != 0 && l.Segments[i].Seq != previous+1 {
			r.SequenceGap = i
		}
	}
	for _, s := range l.Snapshots {
		if s.Segment >= r.Segment && s.Index == index && s.Term != term {
			r.Conflict = &s
		}
	}
	for _, s := range l.written {
		if s.Segment < r.Segment || s.last <= index {
			continue
		}
		if s.first > r.Last+1 && r.Gap == nil {
			r.Gap = &Gap{Position: s.Position, Before: r.Last, After: s.first}
		}
		r.Last = s.last
	}
	return r
}
