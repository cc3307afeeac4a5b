package forcesnap

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// addLog starts a new segment, named for the snapshot so that etcd starts from
// it. Appending would not do: etcd would bring back entries that were replaced
// by one at or below the snapshot. And a new file appears in one atomic step.
func (s *Snapshot) addLog(plan *job.Plan) error {
	log := s.member.Log
	last := log.Segments[len(log.Segments)-1]
	if step, torn := CutTornTail(s.member); torn {
		plan.Steps = append(plan.Steps, step)
	}
	what := "the snapshot's record"
	if log.Last() > s.Index {
		what += ", then " + text.Span("entry", s.Index+1, log.Last()) + " again"
	}
	if reach := log.Reach(s.Index); reach < log.Last() {
		return refusal.New(refusal.Damaged, "the log lacks entry %d, which is not in the db", reach+1)
	}
	step := job.Step{
		Op: job.Put, File: change.WALFile(wal.SegmentName(last.Seq+1, s.Index)), What: what,
		Content: func(w io.Writer) error { return s.writeSegment(w, last.CRC) },
	}
	for entry, err := range log.Entries(s.Index+1, log.Last()) {
		if err != nil {
			return err
		}
		step.Size += int64(len(entry.Raw)) + 32
	}
	plan.Steps = append(plan.Steps, step)
	// Oldest first, so that what is left is always an unbroken chain.
	for _, segment := range log.Segments[:s.DropSegments] {
		plan.Steps = append(plan.Steps, job.Step{Op: job.Remove, File: change.WALFile(segment.Path), What: "history before the snapshot"})
	}
	return nil
}

// CutTornTail returns the step that cuts what follows the log's last whole
// record, if anything does. Only the last segment may be torn.
func CutTornTail(m *datadir.Member) (step job.Step, torn bool) {
	log := m.Log
	index := len(log.Segments) - 1
	last := log.Segments[index]
	torn = slices.ContainsFunc(log.Faults, func(f wal.Fault) bool {
		isTail := f.Kind == wal.Unreadable && f.Segment == index && f.Offset >= last.End
		return isTail && !f.MayHideEnd()
	})
	what := fmt.Sprintf("cut the torn write at offset %d, as etcd would", last.End)
	content := func(w io.Writer) error { return log.CopySegment(w, index, 0, last.End) }
	return job.Step{Op: job.Put, File: change.WALFile(last.Path), What: what, Size: last.End, Content: content}, torn
}

// hardState keeps the term and vote. The commit must reach the snapshot, or etcd
// would ignore its record.
func (s *Snapshot) hardState() wal.HardState {
	state := s.member.Log.HighestState
	state.Commit = max(state.Commit, s.Index)
	if s.Term > state.Term {
		state.Term, state.Vote = s.Term, 0 // a torn write took the HardState of that term
	}
	return state
}

func (s *Snapshot) writeSegment(w io.Writer, crc uint32) error {
	confState, err := proto.Marshal(s.ConfState.Proto())
	if err != nil {
		return err
	}
	log := s.member.Log
	segment := wal.NewWriter(w, crc, log.Metadata)
	segment.State(s.hardState())
	segment.Snapshot(wal.Snapshot{Index: s.Index, Term: s.Term, ConfState: confState})
	for entry, err := range log.Entries(s.Index+1, log.Last()) {
		if err != nil {
			return err
		}
		segment.Record(wal.EntryRecord, entry.Raw)
	}
	return segment.Err()
}

// Holds returns a check that a member, read anew, starts from this snapshot on
// the given release and has lost nothing of its log.
func (s *Snapshot) Holds(version version.Version) func(*datadir.Member) error {
	identity, last := s.member.Log.Identity, s.member.Log.Last()
	state := s.hardState()
	lastTerm, _ := s.member.Log.TermOrSnapshot(last)
	return func(m *datadir.Member) error {
		start, snap := m.Start(version), m.RecordedSnap()
		term, _ := m.Log.TermOrSnapshot(last)
		isOurs := snap != nil && snap.V2 != nil && snap.Index == s.Index && snap.ConfState.Equal(s.ConfState)
		switch {
		case start.Index != s.Index || !isOurs:
			return fmt.Errorf("etcd would start from index %d, not from the new snapshot", start.Index)
		case start.Swapped || start.Backend.ConsistentIndex != s.Index:
			return fmt.Errorf("the db is at index %d, not %d", start.Backend.ConsistentIndex, s.Index)
		case m.Log.Identity != identity || m.Log.State != state:
			return errors.New("the member's identity, term, vote or commit changed")
		case start.Gap != nil || start.Last != last || term != lastTerm:
			return fmt.Errorf("the log ends at %d, not %d", start.Last, last)
		}
		return nil
	}
}
