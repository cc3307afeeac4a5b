package job

import (
	"io"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Plan is the change to one member.
type Plan struct {
	// Member is the files as they were. It is closed when the job returns.
	Member *datadir.Member
	// Command names the change in the journal, such as "downgrade --target 3.5".
	Command string
	// Notes tell the user what to know before and after.
	Notes []string
	// Afterwards is what the user must still do before etcd starts, such as changing its flags.
	Afterwards []string
	// Steps are in an order that lets etcd serve after any number of them.
	Steps   []Step
	Exports []Export
	// JournalOnly is set for a plan without steps that deletes from the journal.
	JournalOnly bool
	// Clusterwide is set when the change, and its undoing, must be made on every member.
	Clusterwide bool
	// Leaving are members that the change removes, and that need not get it.
	Leaving []snapdb.ID
	// Election is set for a change that is made as a new leader would make it.
	Election *Election
	// Replacement is set for a change that makes the data dir another member's.
	Replacement *Replacement
	// ReadBack judges the result. If it fails, the change is undone.
	ReadBack func(*datadir.Member) error
	// Scratch holds the content of some steps. The job removes it before it returns.
	Scratch *Scratch

	// Journal is the folder that the change is journalled in.
	Journal string
	// Applied is set once the change is made and read back.
	Applied bool
	// Irreversible is set once a replaced file has given an I/O error: the journal has no exact copy to put back.
	Irreversible bool
}

// Empty reports whether there is nothing to do.
func (p *Plan) Empty() bool { return len(p.Steps) == 0 && !p.JournalOnly }

// Election is a term that members are given offline. Its steps have a [Round].
type Election struct {
	Term uint64 `json:"term"`
	// Members must all be at hand, to make the change and to undo it.
	Members []snapdb.ID `json:"members"`
}

// Replacement is the member that a data dir becomes. The plan's last step puts the db,
// and until then etcd cannot start.
type Replacement struct {
	ClusterID snapdb.ID `json:"cluster_id"`
	MemberID  snapdb.ID `json:"member_id"`
	// Members has the new ID of each member that gets its files in the same change.
	Members []snapdb.ID `json:"members"`
	// Origin tells what the new data was made from, so that a second run knows its own work.
	Origin string `json:"origin"`
	// TxID is that of the new db's last commit. Even a start that fails may raise it.
	TxID uint64 `json:"txid,omitempty"`
	// User, if set, is the ID that etcd runs as. It owns a data dir that has to be made.
	User *int `json:"-"`
}

// Round is a part of an [Election] that every member finishes before any begins the next.
// As in raft, the cluster can then start at any point, and lose nothing.
type Round int

// The rounds, in order. The steps of any other change have the round 0.
const (
	// Vote gives each member the new term, so that no other leader can use it.
	Vote Round = iota + 1
	// Append gives each member the leader's entries.
	Append
	// Commit marks them as committed, and applies them.
	Commit
)

// Step is one atomic change. The journal stores it as JSON.
type Step struct {
	Op Op `json:"op"`
	File
	// What describes the step to the user.
	What  string `json:"what"`
	Rows  []Row  `json:"rows,omitempty"`
	Round Round  `json:"-"`

	// Content writes a Put's bytes, of which there are about Size.
	Content func(io.Writer) error `json:"-"`
	Size    int64                 `json:"-"`
	// Checksum, if set, is the CRC-32C in hex that those bytes must have.
	Checksum string `json:"-"`
	// Source, if set, is a scratch db with those bytes. It may become the file, and so must not change any more.
	Source string `json:"-"`
}

// Op is what a step does.
type Op string

// The operations.
const (
	// Put writes a whole file, in place of any that has its name.
	Put Op = "put"
	// Remove moves a file into the journal.
	Remove Op = "remove"
	// Edit changes rows of the db in one transaction.
	Edit Op = "edit"
)

// File names a file so that a journal still finds it after the data dir has moved.
type File struct {
	Area Area   `json:"area"`
	Name string `json:"name"`
}

// String returns the file's place below member/. Without an Area, Name is a path.
func (f File) String() string { return filepath.Join(string(f.Area), f.Name) }

// Area is one of a member's two folders.
type Area string

// The areas.
const (
	SnapArea Area = "snap"
	WALArea  Area = "wal"
)

// Row is a change to one row of the db. A nil value is an absent row.
type Row struct {
	Bucket snapdb.Bucket `json:"bucket"`
	Key    string        `json:"key"`
	Before []byte        `json:"before"`
	After  []byte        `json:"after"`
}

// Export is a file for the user. It is written to the journal's folder before
// anything changes, and outlives the change.
type Export struct {
	Name    string
	Content []byte
}

// Scratch is a temporary db, in which a job may change what it likes.
type Scratch struct {
	Path string
	ScratchDB
}

// ScratchDB is what can be done with a [Scratch].
type ScratchDB interface {
	// Edit changes its rows.
	Edit(rows []Row) error
	// Become makes it the same file as the scratch db at source, which may then be removed.
	Become(source string) error
	Remove() error
}

// Remove deletes the db. It may be called on nil.
func (s *Scratch) Remove() error {
	if s == nil {
		return nil
	}
	return s.ScratchDB.Remove()
}
