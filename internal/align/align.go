// Package align lines up the log with the backend: which revision each applied
// entry made, and which branch of a txn ran. Entries record neither.
//
// It walks backward from the consistent index, where the revision is known.
// Above the compaction the backend says exactly what each revision changed.
// Below it only each key's last write survives, but a compare that held gives
// the revision of the write before, and so on down the chain.
//
// Where an entry can be read in more than one way, each reading is followed as
// a hypothesis, and scored by how many later entries it lets the backend
// confirm. A reading that falls well behind is dropped. Where the best ones stay
// level and disagree, the entry's outcome is Unknown.
package align

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// chunk is how many entries are read forward, to be walked backward.
	chunk = 2048
	// margin is how far a hypothesis may trail the best: two confirmed writes.
	margin = 4
	// horizon is how many entries level hypotheses get to come apart.
	horizon = 64
	// maxHypotheses bounds the work for one entry.
	maxHypotheses = 24
)

// Result is what an entry did to the keys.
type Result int

// The results.
const (
	// Unknown means that the files cannot tell.
	Unknown Result = iota
	// Wrote means that the entry made a revision.
	Wrote
	// NoChange is a branch without writes, or a delete that found nothing.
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
	// Compared counts the backend's values that this entry's were held against,
	// and Differences are those that did not match.
	Compared    int
	Differences []Difference
}

// Difference is a record of the backend that is not what the log wrote.
type Difference struct {
	// Key is as the log has it.
	Key string
	// What is "key", "value" or "lease".
	What   string
	Offset int64 // of the record in the backend file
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
	applied := backend.ConsistentIndex
	totals := Totals{Values: store.values, After: m.Log.UnbrokenFrom(applied)}
	a := &aligner{store: store, visit: visit, beam: []*hypothesis{{revision: backend.Revision}}}
	for to := applied; to > totals.After; to -= min(chunk, to-totals.After) {
		requests, err := readRequests(m.Log, max(totals.After, to-min(chunk, to))+1, to)
		if err != nil {
			return totals, err
		}
		for _, r := range slices.Backward(requests) {
			if err := a.take(r); err != nil {
				return totals, err
			}
		}
	}
	if totals.After == 0 && !m.Restored() {
		for _, h := range a.beam { // a log from the cluster's birth starts at revision 1
			if h.revision == 1 {
				h.score += margin
			}
		}
	}
	err = a.settle()
	totals.Revision = max(a.beam[0].revision, 0)
	return totals, err
}

func readRequests(log *wal.Log, from, to uint64) (requests []*request, err error) {
	var e entries.Entry
	for raw, err := range log.Entries(from, to) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		if r := newRequest(&e); r != nil {
			requests = append(requests, r)
		}
	}
	return requests, nil
}

// hypothesis is one reading of the entries that are not yet settled.
type hypothesis struct {
	// revision is the store's before those entries, or lost.
	revision int64
	score    int
	pending  []*step // newest entry first
}

// lost stands for a revision that can no longer be followed.
const lost = -1

// step is one reading of one entry.
type step struct {
	Outcome
	request *request
	score   int
	// before is what the entry shows of keys before it, where the backend is silent.
	before []fact
	// foggy is set when it may have deleted keys that it does not name.
	foggy bool
}

type aligner struct {
	*store
	visit func(*Outcome) error
	beam  []*hypothesis
}

func (a *aligner) take(r *request) error {
	var next []*hypothesis
	for _, h := range a.beam {
		for _, s := range a.readings(h, r) {
			revision := h.revision
			if s.Result == Wrote && revision != lost {
				revision--
			}
			next = append(next, &hypothesis{revision, h.score + s.score, append(slices.Clip(h.pending), s)})
		}
	}
	a.beam = best(next, margin)
	if len(a.beam) > maxHypotheses {
		a.beam = best(a.beam, 1)
	}
	if len(a.beam) > maxHypotheses || len(a.beam[0].pending) > horizon {
		return a.force()
	}
	return a.commitAgreed()
}

// best returns the hypotheses within a distance of the highest score, highest first.
func best(beam []*hypothesis, distance int) []*hypothesis {
	slices.SortStableFunc(beam, func(a, b *hypothesis) int { return cmp.Compare(b.score, a.score) })
	top := beam[0].score
	return slices.DeleteFunc(beam, func(h *hypothesis) bool { return h.score < top-distance })
}

// commitAgreed settles the steps that all hypotheses share.
func (a *aligner) commitAgreed() error {
	for len(a.beam[0].pending) > 0 {
		first := a.beam[0].pending[0]
		if slices.ContainsFunc(a.beam, func(h *hypothesis) bool { return h.pending[0] != first }) {
			return nil
		}
		for _, h := range a.beam {
			h.pending = h.pending[1:]
		}
		if err := a.commit(first); err != nil {
			return err
		}
	}
	return nil
}

// force settles the oldest open steps, so that the beam stays small. Hypotheses
// that then differ only in what was settled become one.
func (a *aligner) force() error {
	for len(a.beam[0].pending) > 0 && (len(a.beam) > maxHypotheses/2 || len(a.beam[0].pending) > horizon/2) {
		if err := a.settleOne(); err != nil {
			return err
		}
	}
	if len(a.beam) > maxHypotheses {
		a.beam = []*hypothesis{{revision: lost}}
	}
	return nil
}

// settle ends the walk with one hypothesis.
func (a *aligner) settle() error {
	a.beam = best(a.beam, 0)
	for len(a.beam[0].pending) > 0 {
		if err := a.settleOne(); err != nil {
			return err
		}
	}
	if len(a.beam) > 1 {
		a.beam = []*hypothesis{{revision: lost}}
	}
	return nil
}

// settleOne commits what the leading hypotheses agree on for the oldest open
// entry, and drops those that trail and read it otherwise.
func (a *aligner) settleOne() error {
	var leading []*step
	for _, h := range a.beam {
		if h.score == a.beam[0].score {
			leading = append(leading, h.pending[0])
		}
	}
	var kept []*hypothesis
	for _, h := range a.beam {
		first := h.pending[0]
		h.pending = h.pending[1:]
		same := func(other *hypothesis) bool {
			return other.revision == h.revision && slices.EqualFunc(other.pending, h.pending, sameReading)
		}
		if slices.Contains(leading, first) && !slices.ContainsFunc(kept, same) {
			kept = append(kept, h)
		}
	}
	a.beam = kept
	return a.commit(a.join(leading))
}

func sameReading(a, b *step) bool {
	return a.Result == b.Result && a.Path == b.Path && a.Revision == b.Revision
}

// join returns what several readings of one entry have in common.
func (a *aligner) join(steps []*step) *step {
	first := steps[0]
	if !slices.ContainsFunc(steps, func(s *step) bool { return !sameReading(s, first) }) {
		return first
	}
	joined := &step{Outcome: Outcome{Index: first.Index, Result: first.Result, Revision: first.Revision, Path: first.Path}, request: first.request}
	for _, s := range steps {
		if s.Result != joined.Result {
			joined.Result = Unknown
		}
		if s.Path != joined.Path {
			joined.Path = nil
		}
		if s.Revision != joined.Revision {
			joined.Revision = 0
		}
		for _, f := range s.before {
			joined.before = append(joined.before, fact{key: f.key})
		}
		joined.foggy = joined.foggy || s.foggy
	}
	return joined
}

func (a *aligner) commit(s *step) error {
	a.learn(s)
	return a.visit(&s.Outcome)
}
