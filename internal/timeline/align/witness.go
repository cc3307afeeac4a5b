package align

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/progress"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Reading is an alignment in the form that the judge checks.
type Reading struct {
	// Outcomes are oldest first, and certain leaves out those that are inferred.
	Outcomes, certain []proof.Outcome
	// FitsLog is set if the alignment met nothing that healthy files never need.
	FitsLog bool
}

// Read lines up a db with the entries that it has applied.
func Read(m *datadir.Member, backend *datadir.Backend) (*Reading, error) {
	defer progress.Begin(m.Context(), "matching the log with the db", 3*m.Log.Size())() // up to twice forward, then backward
	r := &Reading{FitsLog: true}
	if m.Log == nil || backend.DB == nil {
		return r, nil
	}
	_, err := Run(m, backend, func(o *Outcome) error {
		r.FitsLog = r.FitsLog && !o.Unexplained && o.Skipped == 0 && len(o.Differences) == 0
		outcome := proof.Outcome{Index: o.Index, Revision: o.Revision, Wrote: model.Maybe}
		if o.Result != Unknown {
			outcome.Wrote = model.AnswerOf(o.Result == Wrote)
		}
		if o.Revision != 0 {
			r.Outcomes = append(r.Outcomes, outcome)
		}
		if o.Revision != 0 && !o.Inferred {
			r.certain = append(r.certain, outcome)
		}
		return nil
	})
	slices.Reverse(r.Outcomes)
	slices.Reverse(r.certain)
	return r, err
}

// Check asks the judge about a db that builds on the one that was read. The claim's own outcomes follow the reading's.
//
// The search below the mark can settle on a wrong reading of healthy files, which the judge may
// then refute. If the judge says that it may be so, it is asked again without those guesses.
func (r *Reading) Check(e *proof.Evidence, claim proof.Claim) (proof.Verdict, error) {
	earlier, err := beforeDamage(e, claim.DB)
	if err != nil {
		return proof.Verdict{}, err
	}
	check := func(outcomes []proof.Outcome) (proof.Verdict, error) {
		with := claim
		with.Outcomes = slices.Concat(outcomes, claim.Outcomes)
		if len(with.Outcomes) > 0 {
			first := with.Outcomes[0].Index
			earlier = slices.DeleteFunc(earlier, func(o proof.Outcome) bool { return o.Index >= first })
		}
		with.Outcomes = slices.Concat(earlier, with.Outcomes)
		return e.Check(with)
	}
	verdict, err := check(r.Outcomes)
	hasGuesses := r.FitsLog && len(r.certain) < len(r.Outcomes)
	if err != nil || !hasGuesses || !verdict.MayBeMisread {
		return verdict, err
	}
	return check(r.certain)
}

// beforeDamage places the entries that damage to the log has cut off from the db's index. The walk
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
