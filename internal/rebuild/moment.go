package rebuild

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Moment is a point in a cluster's past, by one of two names.
type Moment struct {
	Revision int64
	Index    uint64
}

func (m Moment) isAt(r *Result) bool {
	return (m.Revision != 0 && r.Revision >= m.Revision) || (m.Index != 0 && r.Index >= m.Index)
}

// Unreachable is the error for a moment that the files do not reach. It gives those that they do.
type Unreachable struct {
	OldestRevision, NewestRevision int64
	OldestIndex, NewestIndex       uint64
	// Reasons say why sources were of no help.
	Reasons []string
	// hasWholeBase is set once some proposal was a whole db.
	hasWholeBase bool
}

func (u *Unreachable) Error() string {
	return fmt.Sprintf("only revisions %d to %d can be reached", u.OldestRevision, u.NewestRevision)
}

// Describe words the error for the moment that was asked for.
func (u *Unreachable) Describe(wanted Moment) string {
	isBetween := (u.OldestIndex < wanted.Index && wanted.Index < u.NewestIndex) || (u.OldestRevision < wanted.Revision && wanted.Revision < u.NewestRevision)
	if isBetween {
		return "that moment is in a gap of the log. Give a member whose log has it in the place of this one"
	}
	if wanted.Index != 0 {
		return fmt.Sprintf("index %d cannot be reached; %d to %d can", wanted.Index, u.OldestIndex, u.NewestIndex)
	}
	return fmt.Sprintf("revision %d cannot be reached; %d to %d can", wanted.Revision, u.OldestRevision, u.NewestRevision)
}

func (u *Unreachable) widen(oldest Moment, newest *Result) {
	if u.NewestRevision == 0 {
		u.OldestRevision, u.OldestIndex = oldest.Revision, oldest.Index
	}
	u.OldestRevision = min(u.OldestRevision, oldest.Revision)
	u.NewestRevision = max(u.NewestRevision, newest.Revision)
	u.OldestIndex = min(u.OldestIndex, oldest.Index)
	u.NewestIndex = max(u.NewestIndex, newest.Index)
}

// goTo takes a candidate to the moment: forward through the log, or backward through its own
// history. It returns nil if the candidate does not reach it.
func (e *search) goTo(c *candidate, unreachable *Unreachable) (result *Result, err error) {
	moment := e.options.Moment
	outcomes, err := e.outcomesOf(c)
	if err != nil {
		return nil, err
	}
	var oldest Moment
	var rewound *job.Scratch
	var rows model.Rows
	err = e.readDB(c.scratch, func(base *datadir.Backend) (err error) {
		base.ConsistentIndex = c.index
		if rows, err = e.Logged.Changes.Narrow(e.Member, e.RowsOf(base)); err != nil {
			return err
		}
		var at Moment
		oldest, at = c.lookBack(e.Member.Log, base, outcomes, moment)
		if at.Revision >= oldest.Revision {
			result = &Result{Base: c.base, BaseIndex: c.index, Index: at.Index, Revision: at.Revision, Rewound: true}
			rewound, err = e.rewind(c, base.DB, result, rows.Last)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, rewound.Remove())
	}
	isFragment := c.assembled && unreachable.hasWholeBase
	unreachable.hasWholeBase = unreachable.hasWholeBase || (!c.assembled && !c.isLossy())
	if rewound != nil {
		return result, c.replaceScratch(rewound, result)
	}
	isTooOld := (moment.Revision != 0 && moment.Revision < oldest.Revision) || (moment.Index != 0 && moment.Index < c.index)
	if isTooOld {
		moment = Moment{}
	}
	if result, err = e.finish(c, e.options.UpTo, moment); err != nil {
		return nil, err
	}
	if moment.isAt(result) {
		return result, e.undoRowsAhead(c, result, rows.Last)
	}
	if !isFragment {
		unreachable.widen(oldest, result)
	}
	return nil, nil
}

// judgeSequel takes a proposal as far as any db has come, or as the log goes, and has it judged there.
func (e *search) judgeSequel(propose proposal) (_ *proof.Verdict, err error) {
	c, err := propose()
	if c == nil || err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.scratch.Remove()) }()
	judge := func(db *datadir.Backend) error {
		verdict, err := e.check(c, db, proof.Goal{Past: db.ConsistentIndex < e.Applied(), KeysOnly: e.options.KeysOnly})
		c.verdict = &verdict
		return err
	}
	if c.isCopy && (!e.HasSequel(c.index) || e.Member.Log.Reach(c.index) == c.index) {
		err = judge(c.whole)
		return c.verdict, err
	}
	if err := e.makeScratch(c); err != nil {
		return nil, err
	}
	if _, err := e.finish(c, max(e.Committed(), e.LastShown()), Moment{}); err != nil {
		return nil, err
	}
	err = e.readDB(c.scratch, judge)
	return c.verdict, err
}

// undoRowsAhead is for a base of 3.4, whose leases and alarms can be from entries after the moment, up to last.
func (e *search) undoRowsAhead(c *candidate, result *Result, last uint64) error {
	mayBeAhead := func(bucket snapdb.Bucket) bool { return e.Logged.MayChangeBucket(bucket, result.Index, last) }
	if e.options.KeysOnly || (!mayBeAhead(snapdb.LeaseBucket) && !mayBeAhead(snapdb.AlarmBucket)) {
		return nil
	}
	var rewound *job.Scratch
	err := e.readDB(c.scratch, func(db *datadir.Backend) (err error) {
		rewound, err = e.rewind(c, db.DB, result, last)
		return err
	})
	if err != nil {
		return errors.Join(err, rewound.Remove())
	}
	result.IsCopy = false
	return c.replaceScratch(rewound, result)
}

func (c *candidate) replaceScratch(with *job.Scratch, result *Result) error {
	old := c.scratch
	c.scratch, result.Scratch = with, with
	return old.Remove()
}

// outcomesOf returns all that are known of the entries up to a candidate's.
func (e *search) outcomesOf(c *candidate) ([]proof.Outcome, error) {
	if c.whole == nil {
		return c.Outcomes, nil
	}
	placed, err := timeline.Place(e.Member, c.whole, e.Logged)
	if err != nil {
		return nil, err
	}
	return append(placed.Witness(), c.Outcomes...), nil
}

// lookBack returns the oldest moment in a base's own history, and the one asked for by both its names.
// That is zero unless it lies before the base. A revision stands for the entry that made it.
func (c *candidate) lookBack(log *wal.Log, base *datadir.Backend, outcomes []proof.Outcome, moment Moment) (oldest, at Moment) {
	oldest = Moment{max(base.Compacted(), 1), max(c.index, 1)}
	for _, o := range slices.Backward(outcomes) {
		if o.Revision >= oldest.Revision {
			oldest.Index = o.Index
		}
	}
	if moment.Index != 0 {
		if log == nil || moment.Index >= c.index || moment.Index < log.UnbrokenFrom(c.index) {
			return oldest, Moment{}
		}
		return oldest, Moment{revisionAfter(outcomes, moment.Index, base.Revision), moment.Index}
	}
	at = Moment{Revision: moment.Revision}
	for _, o := range outcomes {
		switch {
		case o.Wrote == model.Yes && o.Revision == moment.Revision:
			at.Index = o.Index
		case o.Wrote == model.Yes && o.Revision == moment.Revision+1 && at.Index == 0:
			at.Index = o.Index - 1
		}
	}
	isBaseItself := moment.Revision == base.Revision && (at.Index == 0 || at.Index == c.index)
	if moment.Revision > base.Revision || isBaseItself {
		return oldest, Moment{}
	}
	return oldest, at
}

// revisionAfter returns the store's revision after an entry, or 0 if the outcomes do not give it.
func revisionAfter(outcomes []proof.Outcome, index uint64, last int64) int64 {
	i := sort.Search(len(outcomes), func(i int) bool { return outcomes[i].Index > index })
	switch {
	case i == len(outcomes):
		return last
	case outcomes[i].Wrote == model.Yes:
		return outcomes[i].Revision - 1
	case outcomes[i].Wrote == model.No:
		return outcomes[i].Revision
	}
	return 0
}

// rewind copies a db without the revisions after a result's, and with the leases and alarms of that time.
// The db has those of some entry up to last.
// Users and roles stay, as the log does not say what an entry replaced.
func (e *search) rewind(c *candidate, db *snapdb.DB, result *Result, last uint64) (*job.Scratch, error) {
	leaseOf := map[string]int64{}
	leases := map[int64]bool{}
	var kv snapdb.KeyValue
	rewound, err := scratch.Rebuild(e.Member.Context(), db, func(bucket snapdb.Bucket, item *snapdb.Item) bool {
		switch {
		case bucket == snapdb.LeaseBucket:
			leases[leaseID(string(item.Key))] = true
		case bucket != snapdb.KeyBucket:
		case kv.Decode(item) != nil || kv.Main > result.Revision:
			return false
		case kv.Lease == 0:
			delete(leaseOf, string(kv.Key))
		default:
			leaseOf[string(kv.Key)] = kv.Lease
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	// The first entry after the moment that names a lease shows whether it was there.
	wanted := maps.Clone(leases)
	for _, change := range slices.Backward(e.Logged.Changes.Between(result.Index, last)) {
		if id := change.Request.GetLeaseGrant().GetID() + change.Request.GetLeaseRevoke().GetID(); id != 0 {
			wanted[id] = e.hadLease(id, change)
		}
	}
	for _, id := range leaseOf {
		wanted[id] = true
	}
	rows := []job.Row{{Bucket: snapdb.MetaBucket, Key: snapdb.ConsistentIndexKey, After: snapdb.EncodeUint(result.Index)}}
	guessed := 0
	for id, isWanted := range wanted {
		row := job.Row{Bucket: snapdb.LeaseBucket, Key: pages.LeaseName(id).Key}
		isKnown := true
		if isWanted {
			row.After, isKnown = e.leaseRow(id, result.Index)
		}
		isRegranted := len(e.Logged.ChangesOf(pages.LeaseName(id)).Between(result.Index, last)) > 0
		if isWanted != leases[id] || isRegranted {
			rows = append(rows, row)
			if !isKnown {
				guessed++
			}
		}
	}
	if guessed > 0 {
		result.Notes = []string{fmt.Sprintf("Granted again for one hour, as no file shows the TTL: %s.", text.Count(guessed, "lease"))}
	}
	c.holes = c.holes.Within(model.Spans{{First: 1, Last: result.Revision}})
	c.doubts = slices.DeleteFunc(c.doubts, func(d timeline.Doubt) bool { return d.Revision > result.Revision })
	return rewound, rewound.Edit(append(rows, e.alarmRows(result.Index, last)...))
}

// alarmRows puts back the alarms that the entries with index < i <= last name. If no earlier one does, the first is taken to have changed it.
func (e *search) alarmRows(index, last uint64) (rows []job.Row) {
	wasRaised := map[snapdb.Alarm]bool{}
	isNamed := map[snapdb.Alarm]bool{}
	for _, change := range e.Logged.Alarms {
		if _, isKnown := wasRaised[change.Alarm]; change.Index <= index {
			wasRaised[change.Alarm] = change.Raises
		} else if !isKnown {
			wasRaised[change.Alarm] = !change.Raises
		}
		if index < change.Index && change.Index <= last && change.HasType() {
			isNamed[change.Alarm] = true
		}
	}
	for alarm := range isNamed {
		row := job.Row{Bucket: snapdb.AlarmBucket, Key: alarm.Key()}
		if wasRaised[alarm] {
			row.After = []byte{}
		}
		rows = append(rows, row)
	}
	return rows
}

// hadLease reports whether a lease was there just before an entry that names it.
func (e *search) hadLease(id int64, next model.Change) bool {
	if earlier := e.Logged.ChangesOf(pages.LeaseName(id)).Between(0, next.Index-1); len(earlier) > 0 {
		return earlier[len(earlier)-1].Request.GetLeaseGrant() != nil
	}
	return next.Request.GetLeaseRevoke() != nil && !e.BeginsEmpty()
}
