package edit

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// follower takes a draft of one member through the rounds of an election.
type follower struct {
	*draft.Draft
	original *datadir.Member
	// early are the steps of the vote and the append. The draft's own are those of the commit.
	early []job.Step
	notes []string
	// alone leaves every step in the draft.
	alone bool
	// defragmented is set once the draft's db has been written anew.
	defragmented bool
}

func newFollower(m *datadir.Member) (*follower, error) {
	draft, err := draft.New(m)
	return &follower{Draft: draft, original: m}, err
}

func (f *follower) allSteps() []job.Step {
	steps := slices.Clone(f.early)
	for _, step := range f.Steps {
		if len(f.early) > 0 {
			step.Round = job.Commit
		}
		steps = append(steps, step)
	}
	return steps
}

func (f *follower) follow(won *election, e Edit) error {
	lacking, oldLast := won.entriesFor(f.ID()), f.Log.Last()
	first, last := lacking[0].Index, lacking[len(lacking)-1].Index
	segment := newSegment(f.Member)
	state := wal.HardState{Term: won.Term, Vote: uint64(won.Leader), Commit: f.Log.State.Commit}

	// The first steps keep their own content, as the draft has only each file's last.
	if cut, torn := forcesnap.CutTornTail(f.original); torn {
		cut.Round = job.Vote
		f.early = append(f.early, cut)
	}
	what := "add " + text.Span("entry", first, last)
	if first <= oldLast {
		what += ", in place of the uncommitted " + text.Span("entry", first, oldLast)
	}
	vote := segment.step(job.Vote, fmt.Sprintf("a vote for member %x in term %d", state.Vote, state.Term), nil, state)
	add := segment.step(job.Append, what, lacking, state)
	// The append writes the vote's file anew, so the draft can do without the vote.
	if err := f.Apply(append(slices.Clone(f.early), add)...); err != nil {
		return err
	}
	f.early = append(f.early, vote, add)
	if !f.alone {
		f.Steps = nil
	}

	err := f.snapshotAt(last)
	if code := refusal.CodeOf(err); code == refusal.NeedsEtcd || code == refusal.V2Keys {
		f.notes = append(f.notes, fmt.Sprintf("etcd applies the entries when it starts, as that cannot be done offline: %v.", err))
		state.Commit = last
		return f.Apply(segment.step(job.Commit, "mark them as committed", lacking, state))
	}
	if err == nil && !e.isMadeOn(f.Member) {
		return refusal.New(refusal.NoEffect, "nothing was changed, as etcd would reject the edit. Under a CORRUPT alarm it rejects them all: replace the corrupt member, and clear the alarm")
	}
	return err
}

func (f *follower) snapshotAt(index uint64) (err error) {
	snapshot, err := forcesnap.New(f.Member, index)
	if err != nil {
		return err
	}
	var forced job.Plan
	defer func() { err = errors.Join(err, forced.Scratch.Remove()) }()
	if err := snapshot.AddTo(&forced); err != nil {
		return err
	}
	f.defragmented = snapshot.Defragmented
	return f.Apply(forced.Steps...)
}

// readBack returns a check that a member is sound, and is where its draft is.
func readBack(draft *datadir.Member) func(*datadir.Member) error {
	state, last, revision := draft.Log.State, draft.Log.Last(), draft.Current().Backend.Revision
	return func(m *datadir.Member) error {
		if m.Log.State != state || m.Log.Last() != last || m.Current().Backend.Revision != revision {
			return errors.New("the log or the db does not end where it should")
		}
		report, err := verify.NewExam(m).Report()
		if err != nil {
			return err
		}
		for _, f := range report.Findings.Errors() {
			if f.ID != verify.DBAlarm && f.ID != verify.DirWrongOwner && f.ID != verify.MembersDiffer {
				return errors.New(f.Message)
			}
		}
		return nil
	}
}

// segment is the WAL file that an election adds. Each round writes it anew.
type segment struct {
	file     job.File
	crc      uint32
	metadata []byte
	// omitsType keeps the form that shows which release last ran.
	omitsType bool
}

func newSegment(m *datadir.Member) segment {
	last := m.Log.Segments[len(m.Log.Segments)-1]
	return segment{change.WALFile(wal.SegmentName(last.Seq+1, m.Log.Last()+1)), last.CRC, m.Log.Metadata, m.LastRelease().Minor >= 7}
}

func (s segment) step(round job.Round, what string, entries []entry, state wal.HardState) job.Step {
	step := job.Step{Op: job.Put, File: s.file, What: what, Round: round, Content: func(w io.Writer) error { return s.write(w, entries, state) }}
	for _, e := range entries {
		step.Size += int64(len(e.Data)) + 64
	}
	return step
}

func (s segment) write(w io.Writer, entries []entry, state wal.HardState) error {
	out := wal.NewWriter(w, s.crc, s.metadata)
	out.State(state)
	for _, e := range entries {
		out.Entry(wal.Entry{Index: e.Index, Term: e.Term, Type: e.Type, Data: e.Data, TypeOmitted: s.omitsType})
	}
	return out.Err()
}
