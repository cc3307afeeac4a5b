// Package change is the only code that changes a data dir. Every change is a
// Plan: shown, journalled, applied under etcd's own locks so that a crash at any
// point is safe, read back, and undoable.
//
// A change goes through these states, each made durable before the next:
//
//	preparing  new files are staged beside their targets, old ones copied to the journal
//	applying   the steps run in order, each atomic and safe to repeat
//	done       the result was read back
//	undoing    the steps are taken back, last first
//
// The planner orders the steps so that etcd can serve after any prefix of them.
// Undoing passes through the same prefixes.
package change

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Refusal is a change that was not made, and why. Nothing was written.
type Refusal struct {
	Reason string
	// Lines is set when Reason has several, and is already safe for a terminal.
	Lines bool
}

func (r *Refusal) Error() string { return r.Reason }

// Refuse returns a *Refusal.
func Refuse(format string, args ...any) error { return &Refusal{Reason: fmt.Sprintf(format, args...)} }

// Denied reports whether err is for want of write access.
func Denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

// notWritten is a Refusal, unless the command could not have run for want of access.
func notWritten(outcome string, cause error) error {
	if Denied(cause) {
		return fmt.Errorf("%s: %w", outcome, cause)
	}
	return Refuse("%s: %v", outcome, cause)
}

// Op is what a step does.
type Op string

// The operations. Each is atomic.
const (
	// Put writes a whole file, in place of any that has its name.
	Put Op = "put"
	// Remove moves a file into the journal.
	Remove Op = "remove"
	// Edit changes rows of the db in one transaction.
	Edit Op = "edit"
)

// Area is one of a member's two folders.
type Area string

// The areas.
const (
	SnapArea Area = "snap"
	WALArea  Area = "wal"
)

// File names a file so that a journal still finds it after the data dir has moved.
type File struct {
	Area Area   `json:"area"`
	Name string `json:"name"`
}

// DB is the backend.
var DB = File{SnapArea, "db"}

// SnapFile names the file at a path, or of a name, in the snap folder.
func SnapFile(path string) File { return File{SnapArea, filepath.Base(path)} }

// WALFile is SnapFile for the WAL.
func WALFile(path string) File { return File{WALArea, filepath.Base(path)} }

// String returns the file's place below member/. Without an Area, Name is a path.
func (f File) String() string { return filepath.Join(string(f.Area), f.Name) }

func (f File) in(layout *datadir.Layout) string {
	if f.Area == WALArea {
		return filepath.Join(layout.WALDir, f.Name)
	}
	return filepath.Join(layout.SnapDir, f.Name)
}

// Row is a change to one row of the db. A nil value is an absent row.
type Row struct {
	Bucket snapdb.Bucket `json:"bucket"`
	Key    string        `json:"key"`
	Before []byte        `json:"before"`
	After  []byte        `json:"after"`
}

// Step is one atomic change.
type Step struct {
	Op Op `json:"op"`
	File
	// What describes the step to the user.
	What string `json:"what"`
	Rows []Row  `json:"rows,omitempty"`

	// Content writes a Put's bytes, of which there are about Size.
	Content func(io.Writer) error `json:"-"`
	Size    int64                 `json:"-"`
}

// PutBytes returns a step that writes content to a file.
func PutBytes(file File, what string, content []byte) Step {
	return Step{Op: Put, File: file, What: what, Size: int64(len(content)), Content: func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}}
}

// PutCopy returns a step that writes the first size bytes of source to a file.
func PutCopy(file File, what, source string, size int64) Step {
	return Step{Op: Put, File: file, What: what, Size: size, Content: func(w io.Writer) error { return copyFrom(w, source, size) }}
}

// Export is a file for the user. It is written to the journal's folder before
// anything changes, and outlives the change.
type Export struct {
	Name    string
	Content []byte
}

// Plan is the change to one member. Without steps there is nothing to do.
type Plan struct {
	Member *datadir.Member
	// Command is what the user asked for, such as "downgrade --target 3.5".
	Command string
	// Notes tell the user what to know before and after.
	Notes   []string
	Steps   []Step
	Exports []Export
	// Clusterwide is set when the change, and its undoing, must be made on every member.
	Clusterwide bool
	// Leaving are members that the change removes, and that need not get it.
	Leaving []snapdb.ID
	// ReadBack judges the result. If it fails, the change is undone.
	ReadBack func(*datadir.Member) error
	// Scratch is removed when the plan is no longer needed.
	Scratch *Scratch

	// Journal is the folder that the change is journalled in. Run sets it.
	Journal string
	// Applied is set once the change is made and read back.
	Applied bool

	// apply stands in for the steps in a plan that resumes or undoes a change.
	apply func() error
	// announce, if set, runs on every member before apply does on any.
	announce func() error
}

// Empty reports whether there is nothing to do.
func (p *Plan) Empty() bool { return len(p.Steps) == 0 && p.apply == nil }
