// Package align lines up the log with the backend: which revision each applied
// entry made, and which branch of a txn ran. Entries record neither.
//
// It walks backward from the consistent index, where the revision is known.
// Above the compaction the backend says exactly what each revision changed.
// Below it only each key's last write survives, but a compare that held gives
// the revision of the write before, and so on down the chain.
//
// Where an entry can be read in more than one way, each reading is followed as
// a hypothesis until the files contradict it. Only what all that remain agree on
// is stated. There is one assumption, since any log of txns could be all failed
// retries of older writes: a hypothesis is given up once another has had several
// more of its writes confirmed.
package align

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// Result is what an entry did to the keys.
type Result int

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

// Outcome is what one entry that can write did.
type Outcome struct {
	Index  uint64
	Result Result
	// Revision is the store's revision after the entry, or 0 if that is not known.
	Revision int64
	// Path is the way through the request that was taken, or nil if that is not known.
	Path *Path
	// Unexplained is set for a Rejected entry that shows no reason to fail.
	Unexplained bool
	// Skipped counts the revisions after this entry's that no applied entry made.
	Skipped int64
	// Compared counts the backend's values that this entry's were held against,
	// and Differences are those that did not match.
	Compared    int
	Differences []Difference
}

// Difference is a record of the backend that is not what the log wrote.
type Difference struct {
	// Key is as the log has it.
	Key string
	// What is "key", "value", "lease", "sub-revision" or "version or create revision".
	What     string
	Revision int64 // of the record
	Offset   int64 // of the record in the backend file
}

// Totals describe one alignment.
type Totals struct {
	// Values counts the puts that the backend holds.
	Values int
	// The entries with After < index <= the consistent index were lined up.
	After uint64
	// Revision is the store's revision at After, or 0 if that is not known.
	Revision int64
}

// Run calls visit for each applied entry in the log that can write, newest
// first. It passes over bad pages of the backend.
func Run(m *datadir.Member, backend *datadir.Backend, visit func(*Outcome) error) (Totals, error) {
	store, err := loadStore(backend)
	if err != nil {
		return Totals{}, err
	}
	hazards, err := loadHazards(backend)
	if err != nil {
		return Totals{}, err
	}
	applied := backend.ConsistentIndex
	totals := Totals{Values: store.values, After: m.Log.UnbrokenFrom(applied)}
	var present map[uint64]bool
	if store.compacted > 0 { // otherwise the backend has every delete
		if present, err = presentKeys(m.Log, totals.After, applied); err != nil {
			return totals, err
		}
	}
	a := &aligner{store: store, visit: visit, beam: []*hypothesis{{revision: backend.Revision}}}
	for logged, err := range chunksBackward(m.Log, totals.After, applied) {
		if err != nil {
			return totals, err
		}
		for _, entry := range slices.Backward(logged) {
			if r := hazards.stepBack(entry); r != nil {
				r.findsItsKey = present[r.index] && !hazards.auth && !hazards.alarm
				if err := a.take(r); err != nil {
					return totals, err
				}
			}
		}
	}
	if totals.After == 0 && !m.Restored() {
		a.preferBirth()
	}
	totals.Revision, err = a.finish()
	return totals, err
}
