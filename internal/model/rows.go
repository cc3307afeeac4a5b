package model

import (
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
)

// Rows are the leases, auth and alarms of a backend. They are the state after
// some entry from its consistent index up to Last.
type Rows struct {
	*datadir.Backend
	Last uint64
}

// RowsRunAhead reports whether 3.4 may have written a backend, which saves its index only along with keys.
// The backend's own version decides, as a backup can be from before an upgrade.
func RowsRunAhead(m *datadir.Member, backend *datadir.Backend) bool {
	version := backend.ClusterVersion
	if !version.AtLeast(release.V(4, 0)) { // the cluster had yet to settle on one
		version = m.LastRelease()
	}
	return release.RulesFor(version).RowsRunAhead()
}

// RowsOf returns the rows of a backend that etcd wrote.
func RowsOf(m *datadir.Member, backend *datadir.Backend) Rows {
	if m.Log != nil && RowsRunAhead(m, backend) {
		return Rows{backend, m.Log.Reach(backend.ConsistentIndex)}
	}
	return RowsAtIndex(backend)
}

// RowsAtIndex takes a backend's rows to be just those at its consistent index.
func RowsAtIndex(backend *datadir.Backend) Rows { return Rows{backend, backend.ConsistentIndex} }

// Narrow ends the time of some rows before the first entry whose sure effect they lack.
func (list Changes) Narrow(m *datadir.Member, rows Rows) (Rows, error) {
	for {
		window := list.Between(rows.ConsistentIndex, rows.Last)
		if len(window) == 0 {
			return rows, nil
		}
		l, err := list.OpenLedger(m, rows, rows.ConsistentIndex)
		if err != nil {
			return rows, err
		}
		for _, change := range window {
			l.Pass(change.Index, change.Request)
		}
		mismatches, err := l.Audit(rows.Backend)
		before := rows.Last
		for _, lacked := range mismatches {
			if lacked.Index > rows.ConsistentIndex {
				rows.Last = min(rows.Last, lacked.Index-1)
			}
		}
		if rows.Last == before || err != nil {
			return rows, err
		}
	}
}
