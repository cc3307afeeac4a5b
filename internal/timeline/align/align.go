// Package align lines up the log with the backend: which revision each applied
// entry made, and which branch of a txn ran. Entries record neither.
//
// It walks backward from the consistent index, where the revision is known. Each
// way to read an entry is followed as a hypothesis, until the files contradict it.
// Only what all remaining hypotheses agree on is stated.
//
// Above the compaction mark the backend has every row, so a reading must match the
// rows of its revision, and its compares must fit the rows before. Matching key and
// value alone would not do, since a retried txn has the same ones.
//
// At and below the mark only each key's last put is left, and the walk becomes a
// search. A compare that held gives the revision of the write before, and so on
// down the chain. Say that the mark is 9, the row left of key a is at revision 9,
// and the log ends with:
//
//	entry 20: if mod(a) = 5, put a=x
//	entry 21: if mod(a) = 5, put a=y
//	entry 22: if mod(a) = 8, put a=z
//
// The row has z, so entry 22 made revision 9, and a was written at 8. Had entry 21
// done that, entry 20 would have found a at revision 5 and could not have failed.
// So entry 21 is a failed retry, and entry 20 made revision 8.
//
// The search makes one assumption, since any log of txns could be all failed
// retries of older writes: a hypothesis is given up once another has had several
// more of its writes confirmed. That can drop the true one, so the results of the
// search are marked as Inferred.
package align

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
)

// Result is what an entry did to the keys.
type Result int8

// The results.
const (
	// Unknown means that the files cannot tell.
	Unknown Result = iota
	// Wrote means that the entry made a revision.
	Wrote
	// NoChange is a branch without writes, or a delete that found nothing. Without
	// a Path it may also have been rejected, which leaves the same files.
	NoChange
	// Rejected is a request that failed: denied, over quota, or on a missing lease.
	Rejected
)

// NoPath is the PathNumber of an outcome without a Path.
const NoPath = -1

// Outcome is what one entry that can write did.
type Outcome struct {
	Index  uint64
	Result Result
	// Revision is the store's revision after the entry, or 0 if that is not known.
	Revision int64
	// Path is the way through the request that was taken, or nil if that is not known.
	Path *model.Path
	// PathNumber is the place of Path among the request's [model.Paths], or NoPath.
	PathNumber int
	// Inferred is set when the above rest on the search at or below the compaction
	// mark, and not on complete rows alone.
	Inferred bool
	// Unexplained is set for a Rejected entry that shows no reason to fail.
	Unexplained bool
	// Skipped counts the revisions after this entry's that no applied entry made.
	Skipped int64
	// Compared counts the backend's values that this entry's were held against,
	// and Differences are those that did not match.
	Compared    int
	Differences []Difference
}

// Difference is a row of the backend that is not what the log wrote.
type Difference struct {
	// Key is as the log has it.
	Key string
	// What is "key", "value", "lease", "sub-revision" or "version or create revision".
	What     string
	Revision int64 // of the row
	Offset   int64 // of the row in the backend file
}

// Totals describe one alignment.
type Totals struct {
	// Values counts the puts that the backend holds.
	Values int
	// The entries with After < index <= the consistent index were lined up.
	After uint64
	// Revision is the store's revision at After, or 0 if that is not known.
	Revision int64
	Bumps    Bumps
}

// Alignment is a log that has been read forward, and is ready to be walked backward.
type Alignment struct {
	// Ledger is the leases and auth that the log leaves at the consistent index.
	Ledger *model.Ledger
	// Compactions are the applied requests to compact, oldest first.
	Compactions []Compaction

	member  *datadir.Member
	backend *datadir.Backend
	after   uint64
	forward *forward
}

// Prepare reads forward through the applied entries that are in the log.
func Prepare(m *datadir.Member, backend *datadir.Backend) (*Alignment, error) {
	applied := backend.ConsistentIndex
	after := m.Log.UnbrokenFrom(applied)
	ledger, err := model.OpenLedger(m, backend, after)
	if err != nil {
		return nil, err
	}
	f := &forward{ledger: ledger, refusable: map[uint64]bool{}, leases: map[int64][]leaseChange{}, present: newPresentKeys()}
	if backend.Compacted() > 0 { // otherwise the backend has every delete
		if err := model.EachEntry(m.Log, after, applied, f.present.chooseKeys); err != nil {
			return nil, err
		}
	}
	if err := model.EachEntry(m.Log, after, applied, f.pass); err != nil {
		return nil, err
	}
	return &Alignment{Ledger: ledger, Compactions: f.compactions, member: m, backend: backend, after: after, forward: f}, nil
}

// Walk calls visit for each applied entry in the log that can write, newest
// first. It passes over bad pages of the backend. The Ledger must not have been moved on.
func (a *Alignment) Walk(visit func(*Outcome) error) (Totals, error) {
	store, err := loadStore(a.backend)
	if err != nil {
		return Totals{}, err
	}
	totals := Totals{Values: store.values, After: a.after, Bumps: store.bumps}
	start := store.allowForBump(&hypothesis{revision: a.backend.Revision})
	walk := &aligner{store: store, visit: visit, beam: []*hypothesis{start}}
	for logged, err := range chunksBackward(a.member.Log, a.after, a.backend.ConsistentIndex) {
		if err != nil {
			return totals, err
		}
		for _, entry := range slices.Backward(logged) {
			if r := a.forward.request(entry); r != nil {
				if err := walk.take(r); err != nil {
					return totals, err
				}
			}
		}
	}
	if a.after == 0 && !a.member.Restored() {
		walk.preferBirth()
	}
	totals.Revision, err = walk.finish()
	return totals, err
}

// Run is Prepare and Walk.
func Run(m *datadir.Member, backend *datadir.Backend, visit func(*Outcome) error) (Totals, error) {
	a, err := Prepare(m, backend)
	if err != nil {
		return Totals{}, err
	}
	return a.Walk(visit)
}

// CountValues is Totals.Values for a member that has no log.
func CountValues(backend *datadir.Backend) (int, error) {
	store, err := loadStore(backend)
	return store.values, err
}
