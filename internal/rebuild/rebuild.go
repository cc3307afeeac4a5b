// Package rebuild makes a sound db from whatever is left of a member's files. It only reads those files.
//
// A row of the key bucket is named by its revision and never changes. Only a
// compaction removes it. So every source is a set of rows, and a damaged db is a
// set with holes. The search proposes a state, has etcd's applier take it to the
// end of the log, and asks package proof about the result.
//
// A proposal may be a guess: only the proof makes it right. They are tried in
// turn until one is proved, and failing that the least bad one is returned.
//
// Say the leaf with revisions 50 to 60 is zeroed, and the log begins at revision 55.
// The db as it is cannot be proposed. An assembly takes 55 to 60 from the log, and 50
// to 54 from a free page that still holds an older copy of the leaf. Without that page
// the result is lossy, and names revisions 50 to 54.
//
// The mark, throughout, is the revision to which a db is compacted.
package rebuild

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Options say what to rebuild.
type Options struct {
	// From are backups and other members to take rows from.
	From []*datadir.Member
	// Goal is what the result is to stand for. Entries after its UpTo are applied only
	// if the member's db shows that they were. Past follows from Moment.
	proof.Goal
	// Moment, unless it is zero, is an earlier state to go back to.
	Moment Moment
}

// Result is a rebuilt db.
type Result struct {
	// Scratch holds it. The caller removes that.
	Scratch *job.Scratch
	proof.Verdict
	// Foreign names the sources that are of another history.
	Foreign []string
	// Notes are what else the user should know.
	Notes []string
	// Base says what it was built on, and BaseIndex is the entry that this was the state after.
	Base      string
	BaseIndex uint64
	// IsCopy is set if the base was the member's db as it is.
	IsCopy bool
	// Index is the last entry whose effect it has, or 0 if that is older than the log. Rewound is
	// set if it went back to there from a later state.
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
	// MembersUnknown says why its members and versions may not be those at the Index, or is empty.
	MembersUnknown string
	sources        []*proof.Source
	// checksum is that of the data as it was judged.
	checksum uint32
	// isJudgedElsewhere is set if the Scratch is a copy of the file that the judge read.
	isJudgedElsewhere bool
}

// Run rebuilds a member's db, and returns the result whatever the verdict. For a
// moment that the files do not reach, it returns an *Unreachable. Once the member's
// context is done, it returns that context's error. An error leaves no scratch file.
func Run(m *datadir.Member, options Options) (*Result, error) {
	options.Past = options.Moment != Moment{}
	e, err := newSearch(m, options)
	if err != nil {
		return nil, cmp.Or(m.Context().Err(), err)
	}
	best, err := e.findBest()
	// A cancelled read may have passed for damage.
	if err := errors.Join(cmp.Or(m.Context().Err(), e.requireUnchanged(), err), e.Close()); err != nil {
		return nil, errors.Join(err, best.discard())
	}
	return best, nil
}

// findBest tries the proposals until one is proved. Even with an error it returns the
// best so far, for the caller to discard.
func (e *search) findBest() (best *Result, err error) {
	unreachable := &Unreachable{}
	for propose := range e.proposals() {
		result, err := e.try(propose, unreachable)
		if result != nil && (best == nil || result.beats(best)) {
			best, result = result, best
		}
		if err := errors.Join(err, result.discard(), e.Member.Context().Err()); err != nil {
			return best, err
		}
		if best != nil && best.isFinal() {
			break
		}
	}
	if best == nil {
		unreachable.Reasons = e.unusedSources(nil)
		return nil, unreachable
	}
	best.Unused = e.unusedSources(best.sources)
	for _, s := range e.Sources {
		if s.Standing == proof.Foreign && !s.HasOnlySharedLog() {
			best.Foreign = append(best.Foreign, s.Name)
		}
	}
	// Once the user has accepted a copy, its free pages must not contradict it again.
	isContradicted := best.Has(proof.CopiesDiffer, proof.StateCopiesDiffer, proof.KeyMayBeLost, proof.KeyMayBeGone, proof.KeyMissing, proof.KeyBack)
	// A peer's free pages may have a commit that it was just making, which is not of this member's past.
	isPeers := slices.ContainsFunc(e.options.From, func(m *datadir.Member) bool {
		return m.Path == best.Base && m.Form == datadir.Directory && !m.IsFromRepo()
	})
	if isPeers || (best.IsCopy && isContradicted) {
		best.IsCopy, best.isJudgedElsewhere = false, true
		best.Scratch, err = e.withoutFreePages(best.Scratch)
	}
	if err != nil || !best.isJudgedElsewhere {
		return best, err
	}
	return best, e.readDB(best.Scratch, func(db *datadir.Backend) error {
		if isSame, err := best.HasDataOf(db.DB); isSame || err != nil {
			return err
		}
		return fmt.Errorf("%s gave other data to its copy than to the judge", best.Base)
	})
}

// withoutFreePages writes a db anew, and removes the old one. After an error neither is left.
func (e *search) withoutFreePages(old *job.Scratch) (packed *job.Scratch, err error) {
	err = e.readDB(old, func(db *datadir.Backend) (err error) {
		packed, err = scratch.Rebuild(e.Member.Context(), db.DB, nil)
		return err
	})
	if err := errors.Join(err, old.Remove()); err != nil {
		return nil, errors.Join(err, packed.Remove())
	}
	return packed, nil
}

// try takes one proposal to the end, and has it judged. It returns nil if that has nothing to offer.
func (e *search) try(propose proposal, unreachable *Unreachable) (result *Result, err error) {
	c, err := propose()
	if c == nil || err != nil {
		return nil, err
	}
	if c.isCopy && e.hasNothingToApply(c) {
		return e.tryAsItLies(c)
	}
	if err := e.makeScratch(c); err != nil {
		return nil, err
	}
	if e.options.Past {
		result, err = e.goTo(c, unreachable)
	} else {
		result, err = e.finish(c, e.options.UpTo, Moment{})
	}
	if e.options.Past && result != nil && err == nil && (result.Rewound || e.HasSequel(result.Index)) {
		c.sequel, err = e.judgeSequel(propose)
	}
	if result != nil && err == nil {
		err = e.readDB(c.scratch, func(db *datadir.Backend) error { return e.judge(c, db, result) })
	}
	// Free pages have bits of any time, which are no reason to offer a moment.
	isFragment := result != nil && e.options.Past && c.assembled && unreachable.hasWholeBase && result.Proof() == proof.Lossy
	if result == nil || err != nil || isFragment || (c.isShortcut && !result.isFinal()) {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	return result, nil
}

func (e *search) hasNothingToApply(c *candidate) bool {
	log := e.Member.Log
	return !e.options.Past && (log == nil || (log.Last() <= c.index && len(log.Faults) == 0 && e.ReplacedFrom == 0))
}

// tryAsItLies judges the member's db in its own file, whose rows the judge then reads only once. It makes the copy meanwhile.
func (e *search) tryAsItLies(c *candidate) (*Result, error) {
	r := &Result{Base: c.base, BaseIndex: c.index, Index: c.index, Revision: c.whole.Revision, IsCopy: true, isJudgedElsewhere: true}
	var copying errgroup.Group
	copying.Go(func() error { return e.makeScratch(c) })
	if err := cmp.Or(e.judge(c, c.whole, r), copying.Wait()); err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	r.Scratch = c.scratch
	return r, nil
}

// judge hands the db of a finished candidate to the judge, with the witness for it.
func (e *search) judge(c *candidate, db *datadir.Backend, r *Result) (err error) {
	r.Verdict, err = e.check(c, db, e.options.Goal)
	r.Notes = append(c.notes, r.Notes...)
	for _, row := range r.Mended {
		r.Notes = append(r.Notes, fmt.Sprintf("Revision %d of key %s is damaged in the db. Its other copy has a checksum, or lacks no sector.", row.Main, text.Word(row.Key)))
	}
	c.verdict, r.sources = &r.Verdict, c.DrawsOn
	if err == nil {
		r.checksum, err = checksumOf(db.DB)
	}
	return err
}

func (e *search) check(c *candidate, db *datadir.Backend, goal proof.Goal) (proof.Verdict, error) {
	c.Admitted = slices.Concat(c.losses(), c.lateLosses)
	return timeline.Check(e.Evidence, c.whole, proof.Claim{DB: db, Goal: goal, Witness: c.Witness, Sequel: c.sequel})
}

// HasDataOf reports whether a db has the data that was judged.
func (r *Result) HasDataOf(db *snapdb.DB) (bool, error) {
	sum, err := checksumOf(db)
	return err == nil && sum == r.checksum, err
}

// checksumOf leaves out the meta bucket and the empty row of a bump, as a backup may get another index and revision.
func checksumOf(db *snapdb.DB) (uint32, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		if isBump := bucket == snapdb.KeyBucket && len(item.Value) == 0; bucket != snapdb.MetaBucket && !isBump {
			sum.Write(item.Key)
			sum.Write(item.Value)
		}
		return nil
	})
	return sum.Sum32(), err
}

// IsStateAtIndex reports whether the result is just what the member had after the entry at its Index.
func (r *Result) IsStateAtIndex() bool { return !r.Rewound && r.isFinal() }

// isFinal reports whether no other db could get a better verdict, as what this one lacks is not in these files.
func (r *Result) isFinal() bool {
	beyondSearch := []proof.Kind{proof.VotersUnseen, proof.LogMissing, proof.LogTruncated, proof.SegmentMayBeLost, proof.SegmentEmptied, proof.Unreadable, proof.SourceDisputes}
	return !slices.ContainsFunc(r.Losses, func(l proof.Loss) bool { return !slices.Contains(beyondSearch, l.Kind) })
}

// beats reports whether a result is better than one that was proposed before it.
func (r *Result) beats(earlier *Result) bool {
	ours, theirs := r.faults(), earlier.faults()
	// One that passes over the sources has fewer doubts only because it knows less.
	if len(r.sources) == 0 && len(earlier.sources) > 0 && r.Proof() == proof.Lossy {
		ours, theirs = ours[:ranksOfRows], theirs[:ranksOfRows]
	}
	return slices.Compare(ours, theirs) < 0
}

// ranksOfRows is how many of the faults come before those that count doubts.
const ranksOfRows = 4

// faults rank a result. Each outweighs all after it.
func (r *Result) faults() []int64 {
	var lossy, unread, reached int64
	reached = int64(r.Index)
	for _, loss := range r.Losses {
		if loss.Kind.Proof() == proof.Lossy {
			lossy = 1
		}
		for _, hole := range loss.Revisions {
			if loss.Kind == proof.RowsLost {
				unread += max(min(hole.Last, r.Revision+1)-hole.First+1, 0)
			}
			if loss.Kind == proof.RowsLost && hole.Last == model.Endless && !r.Has(proof.EntriesLost) { // it skips the entries that it could not place
				reached = 0
			}
		}
	}
	return []int64{lossy, int64(r.Dropped), -reached, unread, int64(len(r.LostKeys) + len(r.DoubtfulKeys)), int64(len(r.Losses))}
}

func (r *Result) discard() error {
	if r == nil {
		return nil
	}
	return r.Scratch.Remove()
}
