// Package rebuild makes a sound db from whatever is left of a member's files, and
// says whether anything was lost. It only reads those files.
//
// A row of the key bucket is named by its revision and never changes. Only a
// compaction removes it. So every source is a set of rows, and a damaged db is a
// set with holes. A rebuild has three stages:
//
//	collect   reads every page of the db, free ones too, the log, and the other sources
//	assemble  proposes a state, and has etcd's applier take it to the end of the log
//	prove     holds the result against all that was collected
//
// A proposal may be a guess: only the proof makes it right. They are tried in
// turn until one is proved, and failing that the least bad one is returned.
//
// Say the leaf with revisions 50 to 60 is zeroed, and the log begins at revision 55.
// The db as it is cannot be proposed. An assembly takes 55 to 60 from the log, and 50
// to 54 from a free page that still holds an older copy of the leaf. Without that page
// the result is [Lossy], and names revisions 50 to 54. The db has no checksums, so a
// changed value that is older than the log is found only if a source has it too.
//
// The mark, throughout, is the revision to which a db is compacted.
package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/job"
)

// WholeLog is the Limit that applies every entry, committed or not.
const WholeLog = math.MaxUint64

// Options say what to rebuild.
type Options struct {
	// From are backups and other members to take rows from.
	From []*datadir.Member
	// Limit is the last entry to apply, unless the member's db shows that later ones were.
	Limit uint64
	// Moment, unless it is zero, is an earlier state to go back to.
	Moment Moment
}

// Result is a rebuilt db.
type Result struct {
	// Scratch holds it. The caller removes that.
	Scratch *job.Scratch
	Verdict
	// Base says what it was built on, and BaseIndex is the entry that this was the state after.
	Base      string
	BaseIndex uint64
	// IsCopy is set if the base was the member's db as it is.
	IsCopy bool
	// Index is the last entry whose effect it has. Rewound is set if the keys then
	// went back, so that it is the state at no index.
	Index    uint64
	Revision int64
	Rewound  bool
	// Replayed counts the log's writes that were applied to the base, and
	// Uncommitted those of them that were not known to be committed.
	Replayed, Uncommitted int
	// Undecided is the first entry that releases judge differently and nothing settles, or 0.
	Undecided uint64
	// Unused says why sources were of no help.
	Unused []string
	// Disputed are the keys that a source has another value for, though it agrees on the rest.
	Disputed []string
	// MembersUnknown says why its members and versions may not be those at the Index, or is empty.
	MembersUnknown string
}

// Run rebuilds a member's db, and returns the result whatever the verdict. For a
// moment that the files do not reach, it returns an *Unreachable. Once the member's
// context is done, it returns that context's error. An error leaves no scratch file.
func Run(m *datadir.Member, options Options) (*Result, error) {
	e, err := collect(m, options.From, options.Limit)
	if err != nil {
		return nil, cmp.Or(m.Context().Err(), err)
	}
	best, err := e.findBest(options)
	// A cancelled read may have passed for damage.
	if err := errors.Join(cmp.Or(m.Context().Err(), err), e.close()); err != nil {
		return nil, errors.Join(err, best.discard())
	}
	return best, nil
}

// findBest tries the proposals until one is proved. Even with an error it returns the
// best so far, for the caller to discard.
func (e *evidence) findBest(options Options) (best *Result, err error) {
	unreachable := &Unreachable{}
	for propose := range e.proposals() {
		result, err := e.try(propose, options, unreachable)
		if result != nil && (best == nil || result.beats(best)) {
			best, result = result, best
		}
		if err := errors.Join(err, result.discard(), e.member.Context().Err()); err != nil {
			return best, err
		}
		if best != nil && best.Proof == Proved {
			break
		}
	}
	if best == nil {
		unreachable.Reasons = e.unusedSources()
		return nil, unreachable
	}
	best.Unused = e.unusedSources()
	best.Disputed = e.disputedKeys()
	return best, nil
}

// try takes one proposal to the end, and judges it. It returns nil if that has nothing to offer.
func (e *evidence) try(propose proposal, options Options, unreachable *Unreachable) (_ *Result, err error) {
	c, err := propose()
	if c == nil || err != nil {
		return nil, err
	}
	result, err := e.finish(c, options.Limit, Moment{})
	if err == nil {
		result.Verdict, err = e.judge(c, options.Moment != Moment{})
	}
	if err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	if options.Moment == (Moment{}) {
		return result, nil
	}
	return e.reachMoment(propose, c, result, options.Moment, unreachable)
}

// beats reports whether a result is better than one that was proposed before it.
func (r *Result) beats(earlier *Result) bool {
	return cmp.Or(
		cmp.Compare(r.Proof.rank(), earlier.Proof.rank()),
		cmp.Compare(r.dropped, earlier.dropped),
		cmp.Compare(earlier.reached, r.reached),
		cmp.Compare(len(r.Broken), len(earlier.Broken)),
		cmp.Compare(r.unread, earlier.unread),
		cmp.Compare(len(r.DoubtfulKeys), len(earlier.DoubtfulKeys)),
	) < 0
}

func (r *Result) discard() error {
	if r == nil {
		return nil
	}
	return r.Scratch.Remove()
}

func (e *evidence) disputedKeys() (keys []string) {
	for _, s := range e.sources {
		keys = append(keys, s.disputed...)
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// unusedSources says why each source that the user gave was of no help.
func (e *evidence) unusedSources() (notes []string) {
	for _, s := range e.sources {
		switch log := e.member.Log; {
		case s.isSpare:
		case !s.usable():
			notes = append(notes, fmt.Sprintf("%s was not used: %s.", s.name, strings.TrimSuffix(s.unsound+s.conflict, ".")))
		case log != nil && !s.placed && e.newestRoot() == nil:
			notes = append(notes, fmt.Sprintf("%s cannot stand in for the db: it is at entry %d, and this member's log ends at %d.", s.name, s.index, log.Last()))
		}
	}
	return notes
}
