package rebuild

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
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

	// proved is set once some proposal has led to a proved state.
	proved bool
}

func (u *Unreachable) Error() string {
	return fmt.Sprintf("only revisions %d to %d can be reached", u.OldestRevision, u.NewestRevision)
}

// Describe words the error for the moment that was asked for.
func (u *Unreachable) Describe(wanted Moment) string {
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

// reachMoment makes a proposal again, and takes it to a moment: forward through the log,
// or backward through its own history. It keeps the verdict on the newest state that
// the proposal leads to, which shows that the moment is one of the member's.
func (e *evidence) reachMoment(propose proposal, first *candidate, newest *Result, moment Moment, unreachable *Unreachable) (_ *Result, err error) {
	// Free pages have bits of any time, which are no reason to offer it.
	isFragment := first.assembled && newest.Proof == Lossy && unreachable.proved
	if err := newest.discard(); err != nil || isFragment {
		return nil, err
	}
	unreachable.proved = unreachable.proved || newest.Proof == Proved
	c, err := propose()
	if c == nil || err != nil {
		return nil, err
	}
	result, err := e.goTo(c, moment, newest, unreachable)
	if result == nil || err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	v := &verdictBuilder{Verdict: newest.Verdict, keys: map[string]bool{}}
	v.addLateLosses(slices.DeleteFunc(first.lateLosses, func(loss lateLoss) bool { return loss.index > result.Index || result.Rewound }))
	notes := append(v.Notes, result.Notes...)
	result.Verdict = v.conclude(func(string) bool { return true })
	result.Notes = notes
	result.reached = 0
	slices.Sort(result.DoubtfulKeys)
	result.DoubtfulKeys = slices.Compact(result.DoubtfulKeys)
	return result, nil
}

// goTo returns nil if the candidate does not reach the moment.
func (e *evidence) goTo(c *candidate, moment Moment, newest *Result, unreachable *Unreachable) (*Result, error) {
	result := &Result{Base: c.base, BaseIndex: c.index, Index: c.index}
	var rewound *job.Scratch
	isAhead := false
	err := e.readDB(c, func(base *datadir.Backend) error {
		base.ConsistentIndex = c.index
		oldest, revision, err := e.lookBack(base, moment)
		unreachable.widen(oldest, newest)
		isAhead = (moment.Index != 0 && moment.Index >= c.index) || moment.Revision > base.Revision
		if err != nil || isAhead || revision < oldest.Revision {
			return err
		}
		result.Revision = revision
		result.Rewound = revision < base.Revision
		rewound, err = e.rewind(base.DB, result)
		return err
	})
	switch {
	case err != nil || moment.Revision > newest.Revision || moment.Index > newest.Index:
		return nil, errors.Join(err, rewound.Remove())
	case isAhead:
		return e.finish(c, WholeLog, moment)
	case rewound == nil:
		return nil, nil
	}
	if result.Rewound || moment.Index != 0 {
		note := fmt.Sprintf("Only the keys go back. Leases, users, roles and alarms have no history in the db, so they are as at index %d.", c.index)
		result.Notes = slices.Insert(result.Notes, 0, note)
	}
	old := c.scratch
	c.scratch, result.Scratch = rewound, rewound
	return result, old.Remove()
}

// lookBack returns the oldest moment in a db's own history, and the revision at
// the moment asked for, or 0 if the files cannot tell.
func (e *evidence) lookBack(base *datadir.Backend, moment Moment) (oldest Moment, revision int64, err error) {
	oldest = Moment{max(base.Compacted(), 1), max(base.ConsistentIndex, 1)}
	revision = moment.Revision
	if moment.Index == 0 || moment.Index >= base.ConsistentIndex || e.member.Log == nil {
		return oldest, revision, nil
	}
	found := false
	totals, err := align.Run(e.member, base, func(o *align.Outcome) error {
		if o.Revision >= oldest.Revision {
			oldest.Index = o.Index
		}
		if !found && o.Index <= moment.Index {
			revision, found = o.Revision, true
		}
		return nil
	})
	if !found && moment.Index >= totals.After {
		revision = totals.Revision
	}
	return oldest, revision, err
}

// rewind copies a db without the revisions after a result's. Leases that have ended
// since are granted again, or their keys would never expire.
func (e *evidence) rewind(db *snapdb.DB, result *Result) (*job.Scratch, error) {
	leaseOf := map[string]int64{}
	granted := map[int64]bool{0: true}
	var kv snapdb.KeyValue
	rewound, err := scratch.Rebuild(e.member.Context(), db, func(bucket snapdb.Bucket, item *snapdb.Item) bool {
		switch {
		case bucket == snapdb.LeaseBucket:
			granted[leaseID(string(item.Key))] = true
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
	var revived []job.Row
	for _, id := range leaseOf {
		if !granted[id] {
			value, _ := e.leaseRow(id, nil)
			granted[id] = true
			revived = append(revived, job.Row{Bucket: snapdb.LeaseBucket, Key: leaseName(id).key, After: value})
		}
	}
	if err != nil || len(revived) == 0 {
		return rewound, err
	}
	result.Notes = []string{fmt.Sprintf("Granted again: %s that keys still hold, with the TTL from the log, or else one hour.", text.Count(len(revived), "lease"))}
	return rewound, rewound.Edit(revived)
}
