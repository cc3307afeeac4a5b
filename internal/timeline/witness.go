package timeline

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Check asks the judge about a db that builds on a whole one, which may be nil. The claim's own outcomes follow those of that base.
//
// It begins with the shortest witness, since above the mark the judge can mostly count by itself. Below
// the mark, and where a purged log begins, a join can misread healthy files. So as long as the judge says
// that a loss may be only that, it is asked again with another reading.
func Check(e *proof.Evidence, base *datadir.Backend, claim proof.Claim) (verdict proof.Verdict, err error) {
	t := &trial{Evidence: e, base: base, claim: claim, remembered: memoriesOf(e.Member)}
	if t.earlier, err = beforeDamage(e, claim.DB); err != nil {
		return verdict, err
	}
	if base == nil {
		return t.checkAssembled()
	}
	if outcomes := t.remembered.recall(e.Member, base); outcomes != nil {
		if verdict, err = t.check(outcomes); err != nil || isConclusive(verdict) {
			return verdict, err
		}
	}
	first, counted, err := t.placeAndCheck(placeFirst)
	if err != nil || (!counted.MayBeMisread && !counted.HasUnplaced) {
		return counted, err
	}
	verdict, err = t.checkInFull(counted)
	if isPurged := first.After > 0; err != nil || !verdict.MayBeMisread || !isPurged {
		return verdict, err
	}
	// From a source's index on, the judge knows more than any join of the db alone.
	if slices.ContainsFunc(e.Sources, (*proof.Source).IsInLog) {
		if unaided, err := t.check(nil); err != nil || isConclusive(unaided) {
			return unaided, err
		}
	}
	if _, recounted, err := t.placeAndCheck(placeByCount); err != nil || recounted.Proof() == proof.Proved {
		return recounted, err
	}
	return verdict, nil
}

// Disputes is [proof.Hearing.Disputes] with the witnesses of [Check].
func Disputes(h proof.Hearing) (proof.Verdict, error) {
	h.Check = func(e *proof.Evidence, claim proof.Claim) (proof.Verdict, error) { return Check(e, claim.DB, claim) }
	return h.Disputes()
}

// trial is one claim, with what all witnesses for it share.
type trial struct {
	*proof.Evidence
	base  *datadir.Backend
	claim proof.Claim
	// earlier are the outcomes before damage to the log.
	earlier    []proof.Outcome
	remembered *memories
}

func (t *trial) check(outcomes []proof.Outcome) (proof.Verdict, error) {
	with := t.claim
	with.Outcomes = slices.Concat(outcomes, t.claim.Outcomes)
	overlaps := func(o proof.Outcome) bool { return len(with.Outcomes) > 0 && o.Index >= with.Outcomes[0].Index }
	with.Outcomes = append(slices.DeleteFunc(slices.Clone(t.earlier), overlaps), with.Outcomes...)
	if t.remembered == nil {
		return t.Check(with)
	}
	var placed []proof.Outcome
	with.Placed = func(o proof.Outcome) { placed = append(placed, o) }
	verdict, err := t.Check(with)
	if err == nil && isConclusive(verdict) {
		t.remembered.keep(t.Member, t.claim.DB, placed)
	}
	return verdict, err
}

// checkAssembled is for a db that comes with its whole witness. That may leave open more than the
// db's own rows do, so the db must also stand the reading that it would get as a member's.
func (t *trial) checkAssembled() (proof.Verdict, error) {
	t.remembered = nil // or that reading would begin from this witness
	verdict, err := t.check(nil)
	isReplayedWhole := t.claim.Replayed == 1 // which leaves nothing open
	if err != nil || verdict.Proof() == proof.Lossy || t.claim.Past || t.Member.Log == nil || isReplayedWhole {
		return verdict, err
	}
	unaided := t.claim
	unaided.Outcomes = nil
	asMembers, err := Check(t.Evidence, unaided.DB, unaided)
	isRefuted := asMembers.Has(proof.WriteMissing, proof.WriteUnfounded) || (asMembers.Proof() == proof.Lossy && !asMembers.MayBeMisread)
	if err != nil || isRefuted {
		return asMembers, err
	}
	return verdict, nil
}

func (t *trial) placeAndCheck(job job) (*Placement, proof.Verdict, error) {
	placed, err := (&placer{member: t.Member, db: t.base, logged: t.Logged, job: job}).run()
	if err != nil {
		return nil, proof.Verdict{}, err
	}
	verdict, err := t.check(placed.Witness())
	return placed, verdict, err
}

// checkInFull places every entry. If that is refuted, it keeps below the mark only the outcomes that a row shows.
func (t *trial) checkInFull(counted proof.Verdict) (proof.Verdict, error) {
	placed, err := Place(t.Member, t.base, t.Logged)
	if err != nil || (placed.IsContradicted && counted.Has(proof.WritesUnlogged)) { // a join goes backward, and would blame an earlier entry
		return counted, err
	}
	verdict, err := t.check(placed.Witness())
	if err != nil || placed.IsContradicted || !verdict.MayBeMisread {
		return verdict, err
	}
	all := len(placed.Outcomes)
	placed.dropFalseStart(verdict)
	placed.Outcomes = slices.DeleteFunc(placed.Outcomes, func(o Outcome) bool { return o.Revision != 0 && o.Revision <= t.base.Compacted() && !o.hasOwnRow })
	if len(placed.Outcomes) == all {
		return verdict, nil
	}
	return t.check(placed.Witness())
}

func isConclusive(v proof.Verdict) bool { return v.Proof() == proof.Proved && !v.HasUnplaced }

// dropFalseStart is for a purged log whose first write could not run, though a row has its key and value.
// A client then made the same request before the log began, and the log's writes begin later.
func (p *Placement) dropFalseStart(verdict proof.Verdict) {
	wrote := func(o Outcome) bool { return o.Wrote == model.Yes && o.Revision != 0 }
	first := slices.IndexFunc(p.Outcomes, wrote)
	if first < 0 || p.After == 0 || !p.Outcomes[first].hasOwnRow || len(verdict.Losses) != 1 {
		return
	}
	if loss := verdict.Losses[0]; loss.Kind == proof.WriteUnfounded && loss.Index == p.Outcomes[first].Index {
		rest := p.Outcomes[first+1:]
		p.Outcomes = rest[max(slices.IndexFunc(rest, wrote), 0):]
	}
}

// Witness returns the outcomes whose revision is known.
func (p *Placement) Witness() (outcomes []proof.Outcome) {
	for _, o := range p.Outcomes {
		if o.Revision != 0 {
			outcomes = append(outcomes, o.Outcome)
		}
	}
	return outcomes
}

// beforeDamage places the entries that damage to the log has cut off from the db's index. A join
// cannot count back across that, so it takes each put that is the only one to fit a row.
func beforeDamage(e *proof.Evidence, db *datadir.Backend) (outcomes []proof.Outcome, err error) {
	log := e.Member.Log
	if log == nil || len(log.Faults) == 0 || db.DB == nil {
		return nil, nil
	}
	unbroken := log.UnbrokenFrom(db.ConsistentIndex)
	var kv snapdb.KeyValue
	err = db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			return nil
		}
		index := e.Logged.SoleMaker(new(pages.NewRow(db.DB, item, &kv)))
		isInOrder := len(outcomes) == 0 || outcomes[len(outcomes)-1].Index < index
		if index != 0 && index <= unbroken && isInOrder {
			outcomes = append(outcomes, proof.Outcome{Index: index, Revision: kv.Main, Wrote: model.Yes})
		}
		return nil
	})
	return outcomes, err
}
