// Package job has the types that every change to a data dir shares. A [Request] says
// which data dirs to change, and a [Plan] is the change to one of them.
//
// The jobs themselves are in packages downgrade and repair. Each takes etcd's locks,
// plans, checks the plans against the other members, asks, writes a journal, applies
// the steps and reads the result back. No request can turn those guards off.
//
// # Cancelling
//
// Until the first step is applied, a context that is done stops the job: it removes
// its temporary files, and returns the context's error with the data dirs unchanged.
// After that the job finishes, so that no member is left half changed, or changed alone.
//
// # Interrupted changes
//
// A job first finishes a change that an earlier one left half made. That change passed the
// guards when it began, so only Vet and Confirm are asked again. If the job then refuses
// something, the plans that it returns say with Applied what was changed.
package job

import (
	"fmt"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Request names the data dirs to change, and how.
type Request struct {
	Dirs []string
	// WALDirs is empty, or has for each of Dirs the folder that etcd keeps its WAL in.
	WALDirs []string
	// JournalDir is where the journal is kept, if not in DIR/etcdmend.
	JournalDir string

	// Reports describe the members on other hosts, for a change that every member
	// needs. The job compares them with Dirs, and refuses if they have diverged.
	Reports []*cluster.Report
	// AllStopped is the caller's word that the members not given are stopped, and
	// get the same change before any starts.
	AllStopped bool
	// Peers is the same word for some members only.
	Peers []snapdb.ID

	// DryRun takes no lock and writes nothing.
	DryRun bool
	// AsIfStopped lets a dry run plan for members that run, on their files at one moment.
	AsIfStopped bool
	// Vet, if set, may refuse plans that have passed the job's own guards.
	Vet func([]*Plan) error
	// Confirm is shown plans of which at least one is not empty. If it is nil
	// they are applied unasked. It is not called in a dry run.
	Confirm func([]*Plan) (bool, error)
	Hook    Hook
}

// Hook is told of each write before it is made, and fails it by returning an
// error. Tests use it to stand for a full disk, an I/O error or a kill.
type Hook func(op, path string) error

// Interrupted is the error for a change that failed part-way. The same request
// finishes it, and an undo takes it back.
type Interrupted struct {
	Path string
	Err  error
}

// Error says what failed, and how to go on.
func (e *Interrupted) Error() string {
	return fmt.Sprintf("the change to %s stopped part-way: %v. No data is lost: run the same command again to finish it, or undo to take it back", e.Path, e.Err)
}

// Unwrap returns the write's error.
func (e *Interrupted) Unwrap() error { return e.Err }
