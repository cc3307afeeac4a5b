package proof

import (
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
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
	if !s.sharesLog || !model.RowsRunAhead(c.Member, s.Backend) {
		return nil, nil
	}
	return s.logged()
}

// reachOf returns the last entry whose effect a copy has to be cleared of, before it shows the db's rows.
func (c *checker) reachOf(other model.Rows) uint64 {
	lacksWriteOfDB := other.Revision < c.DB.Revision
	if c.rowsRunAhead() || lacksWriteOfDB {
		return other.ConsistentIndex
	}
	return other.Last
}
