package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/text"
)

// 3.4 saves its consistent index only along with keys. So the leases, auth and alarms of a db
// that it wrote can be those after any later entry, short of the next one that made a revision.
//
// Say a put is entry 40, and 41 revokes a lease. A db at index 40 may then lack the lease.
// That is sound for a member, which has entry 41 too. It is not the state at the moment 40.

// RowsOf returns the rows of a db that etcd wrote, with the last entry that they can be from.
func (e *Evidence) RowsOf(db *datadir.Backend) model.Rows {
	rows := model.RowsOf(e.Member, db)
	if rows.Last == db.ConsistentIndex {
		return rows
	}
	if next := e.Own.FirstRowOf(db.Revision + 1); next != nil {
		if maker := e.Logged.SoleMaker(next); maker > db.ConsistentIndex {
			rows.Last = min(rows.Last, maker-1)
		}
	}
	return rows
}

// rowsRunAhead reports whether the db that is judged may have rows from after its index.
func (c *checker) rowsRunAhead() bool {
	isExactMoment := c.Past && !c.KeysOnly
	return !isExactMoment && model.RowsRunAhead(c.Member, c.DB)
}

func (c *checker) rowsOfDB() model.Rows {
	if c.rowsRunAhead() {
		return model.RowsOf(c.Member, c.DB)
	}
	return model.RowsAtIndex(c.DB)
}

// rowsOfCopy is [Evidence.RowsOf] with all else that dates a copy.
func (c *checker) rowsOfCopy(other commit) (model.Rows, error) {
	switch {
	case other.predatesRestore: // it has seen none of this log
		return model.RowsAtIndex(other.Backend), nil
	case other.isOwn: // a stale page would pass for an earlier time
		return model.RowsOf(c.Member, other.Backend), nil
	}
	return c.Logged.Changes.Narrow(c.Member, c.RowsOf(other.Backend))
}

// logAheadOf returns a peer's log if its rows may run ahead into that, or else nil.
func (c *checker) logAheadOf(s *Source) (*Logged, error) {
	if !s.hasLogOfDB() || !model.RowsRunAhead(c.Member, s.Backend) {
		return nil, nil
	}
	return s.logged()
}

// reachOf returns the last entry whose effect a copy has to be cleared of, before it shows the db's rows.
func (c *checker) reachOf(other commit) uint64 {
	if c.Past && other.isOld { // it is excused from every later change, so it cannot show that the db has none
		return WholeLog
	}
	lacksWriteOfDB := other.ConsistentIndex < c.DB.ConsistentIndex && other.Revision < c.DB.Revision
	if c.rowsRunAhead() || lacksWriteOfDB {
		return other.ConsistentIndex
	}
	return other.dated.Last
}

// A replay from the index of such a db meets those later rows. Say entry 41 is a put that the space
// alarm refused, and 42 clears the alarm. The db at index 40 has no alarm, so a replay runs the put.

// Reruns returns a loss for the entries after an index that may have been refused, and that a replay on a db would let through.
func (e *Evidence) Reruns(db *datadir.Backend, after uint64) (loss Loss, found bool, err error) {
	m, changes, index := e.Member, e.Logged.Changes, db.ConsistentIndex
	rows, err := changes.Narrow(m, e.RowsOf(db))
	later := changes.Between(max(index, after), rows.Last)
	if len(later) == 0 || err != nil {
		return loss, false, err
	}
	last, start := later[len(later)-1].Index, m.Log.UnbrokenFrom(index)
	asItRan, ranErr := changes.Follow(m, rows, start, model.RowsAtIndex(db))
	asReplayed, replayErr := changes.OpenLedger(m, model.RowsAtIndex(db), index)
	if err := cmp.Or(ranErr, replayErr); err != nil {
		return loss, false, err
	}
	err = model.EachEntry(m.Log, index, last, func(entry *entries.Entry) {
		if entry.Index > after && isMoreLenient(asReplayed, asItRan, entry) {
			loss.Index, loss.LastIndex = cmp.Or(loss.Index, entry.Index), entry.Index
			loss.Keys = append(loss.Keys, KeysOf(entry)...)
		}
		asItRan.PassEntry(entry)
		asReplayed.PassEntry(entry)
	})
	loss.Kind = RefusalUndone
	loss.Detail = cmp.Or(text.List(slices.Compact(slices.Sorted(slices.Values(loss.Keys)))), "a lease, or a range of keys")
	return loss, loss.Index != 0, err
}

// isMoreLenient reports whether one ledger is surer than another to let an entry's write or grant through.
func isMoreLenient(one, other *model.Ledger, entry *entries.Entry) bool {
	request := entry.Request()
	byOne, byOther := one.Admits(request), other.Admits(request)
	paths, isFollowed := model.Paths(entry)
	if !isFollowed || entry.Kind == entries.LeaseGrant {
		return byOne > byOther
	}
	return slices.ContainsFunc(paths, func(path *model.Path) bool {
		if path.IsRevoke() { // a lease that is granted later has no keys to lose
			return byOne > byOther && one.Accepts(path, nil) != model.No
		}
		return path.HasWrites() && min(byOne, one.Accepts(path, nil)) > min(byOther, other.Accepts(path, nil))
	})
}

// checkReruns holds the entries that were replayed against the copies that the replay can have begun on.
func (c *checker) checkReruns(commits []commit) error {
	if c.Replayed <= 1 {
		return nil
	}
	isAtStart := func(other commit) bool { return other.ConsistentIndex+1 == c.Replayed }
	bases := slices.DeleteFunc(slices.Clone(commits), func(other commit) bool {
		return other.predatesRestore || (other.isOld && (c.buildsOnOwnTree() || !isAtStart(other)))
	})
	hasOneAtStart := slices.ContainsFunc(bases, isAtStart)
	// What the member's own db has applied is as its clients saw it, if the db is held to that one.
	shownUpTo := c.Applied()
	hasLostRows := !c.buildsOnOwnTree() && len(c.fromLog) > 0
	if hasLostRows || (c.Past && c.mark < c.Member.Current().Backend.Compacted()) {
		shownUpTo = 0
	}
	for _, base := range bases {
		if hasOneAtStart && !isAtStart(base) {
			continue
		}
		loss, found, err := c.Reruns(base.Backend, shownUpTo)
		if err != nil {
			return err
		}
		if found && loss.Index <= c.DB.ConsistentIndex {
			c.Add(loss)
		}
	}
	return nil
}
