package remote

import (
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// order goes to a far end, as one line of JSON. One with a Task begins that, and each later one
// answers an event of it. An empty one only shows that this end is still there.
type order struct {
	Task *task `json:",omitempty"`
	// Answer is "go" or "stop".
	Answer answer            `json:",omitempty"`
	Shares []json.RawMessage `json:",omitempty"`
	// Piece is the next of what the far end wants, and is empty at its end.
	Piece   []byte   `json:",omitempty"`
	Failure *failure `json:",omitempty"`
}

type answer string

const (
	goOn    answer = "go"
	callOff answer = "stop"
)

// task is the work for one member. Without a Job it only reads.
type task struct {
	Name string
	// Paths are bytes, since JSON would change one that is not UTF-8.
	Dir, WALDir, JournalDir []byte

	Job                *dispatch.Job
	Reports            []savedReport
	AllStopped, DryRun bool
	AsIfStopped        bool

	Call       *site.Call
	SendsFiles bool

	ListsJournal, Live bool
	// Command, unless it is nil, is a command line to run in place of all else.
	Command         [][]byte
	ReportsProgress bool
}

type savedReport struct {
	File   string
	Report *cluster.Report
}

// event comes from a far end. It waits for an answer, unless the event is its last, or has a Phase or a Piece.
type event struct {
	Phase *progress.Phase `json:",omitempty"`
	// Point is where the run waits. Without one, it asks whether to apply its plans.
	Point change.Point    `json:",omitempty"`
	Share json.RawMessage `json:",omitempty"`
	// Plans has every plan so far.
	Plans   []plan           `json:",omitempty"`
	Changes []JournalEntry   `json:",omitempty"`
	Report  *cluster.Report  `json:",omitempty"`
	Output  *Output          `json:",omitempty"`
	Repair  *dispatch.Repair `json:",omitempty"`
	Reply   *site.Reply      `json:",omitempty"`
	// Piece is the next of a member's files. Wants asks for the next of something that the near end has.
	Piece []byte `json:",omitempty"`
	Wants string `json:",omitempty"`

	Last    bool     `json:",omitempty"`
	Failure *failure `json:",omitempty"`

	// spoken, unless it is nil, is closed once the event is written. Nothing is written from one with isEnd on.
	spoken chan struct{}
	isEnd  bool
}

// plan is what the user is shown of a job.Plan.
type plan struct {
	MemberID             snapdb.ID
	Command, Journal     string
	Notes, Afterwards    []string
	Steps                []job.Step
	JournalOnly, Applied bool
	Irreversible         bool
}

func planOf(p *job.Plan) plan {
	return plan{p.Member.ID(), p.Command, p.Journal, p.Notes, p.Afterwards, p.Steps, p.JournalOnly, p.Applied, p.Irreversible}
}

// shown returns the plan with a member that has only its name and ID.
func (p plan) shown(name, walDir string) job.Plan {
	member := &datadir.Member{Layout: &datadir.Layout{Path: name, GivenWALDir: walDir}, Log: &wal.Log{Identity: wal.Identity{MemberID: uint64(p.MemberID)}}}
	return job.Plan{
		Member: member, Command: p.Command, Journal: p.Journal, Notes: p.Notes, Afterwards: p.Afterwards,
		Steps: p.Steps, JournalOnly: p.JournalOnly, Applied: p.Applied, Irreversible: p.Irreversible,
	}
}

// failure is an error from a far end, with as much of its type as decides an exit code or advice.
type failure struct {
	Text string
	Kind failureKind
	Code refusal.Code
	// Refusal is set for one that has lines of its own.
	Refusal *refusal.Error `json:",omitempty"`
	// Interrupted is set if the member is part-way through a change.
	Interrupted bool
}

type failureKind string

const connectionLost failureKind = "lost"

var sentinels = map[failureKind]error{
	"called-off": change.ErrCalledOff, "running": datadir.ErrRunning, "denied": fs.ErrPermission, "no-wal": change.ErrNoWAL,
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: err.Error(), Code: refusal.CodeOf(err)}
	if refused, ok := errors.AsType[*refusal.Error](err); ok && refused.Lines {
		f.Refusal = refused
	}
	for kind, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			f.Kind = kind
		}
	}
	if interrupted, ok := errors.AsType[*job.Interrupted](err); ok {
		f.Interrupted, f.Text = true, interrupted.Err.Error()
	}
	return f
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Refusal != nil {
		return f.Refusal
	}
	if f.Code != "" {
		return &refusal.Error{Code: f.Code, Reason: f.Text}
	}
	return sentinels[f.Kind]
}
