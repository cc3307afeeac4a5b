package cluster

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// Keys are compared up to the lower of two revisions, so a member that lacks writes for good looks
// like one that lags. It lags only if it has the revision that the other had at its index.
//
// Say A is at revision 6 after entry 9, and B at 17 after entry 10, a put. So B was at 16 after
// entry 9, and no entry will bring A the ten between. A restore from two backups does that.

// Reached says that a member had a revision, or a later one, once it had applied an entry.
type Reached struct {
	Index    uint64 `json:"index"`
	Revision int64  `json:"revision"`
}

// addReached lines up the db with its log. It keeps the marked points, and the one in force at each of some indexes.
func (d *Digests) addReached(m *datadir.Member, logged *proof.Logged, also []uint64) error {
	points, err := pointsReached(m, logged)
	if len(points) == 0 {
		return err
	}
	marker := marker{last: uint64(len(points) - 1)}
	for _, index := range also {
		marker.also = append(marker.also, uint64(max(lastBy(points, index), 0)))
	}
	for i, point := range points {
		if marker.marks(uint64(i)) {
			d.Reached = append(d.Reached, point)
		}
	}
	return nil
}

// pointsReached leaves out what is compacted, where a join may misread the log. A member that far behind is not compared.
func pointsReached(m *datadir.Member, logged *proof.Logged) (points []Reached, err error) {
	db := m.Current().Backend
	if m.Log == nil || db.DB == nil {
		return nil, nil
	}
	placed, err := timeline.Place(m, db, logged)
	if err != nil || placed.IsContradicted {
		return nil, err
	}
	// The entries that a restore writes come after its data.
	previous := max(placed.After, m.RestoredAt())
	for _, o := range placed.Outcomes {
		if o.Wrote == model.Yes && o.Revision > db.Compacted() {
			points = append(points, Reached{previous, o.Revision - 1})
		}
		if o.Wrote != model.No {
			previous = o.Index
		}
	}
	return append(points, Reached{previous, db.Revision}), nil
}

// lastBy returns the position of the last point at or before an index, or -1.
func lastBy(points []Reached, index uint64) int {
	if later := slices.IndexFunc(points, func(p Reached) bool { return p.Index > index }); later >= 0 {
		return later - 1
	}
	return len(points) - 1
}

// reachedBy returns the latest point that the member is known to have reached by an entry, or zero.
func (v *View) reachedBy(index uint64) Reached {
	// A running member may have made its revision with an entry that it does not yet count as applied.
	end := Reached{value(v.ConsistentIndex), value(v.Revision)}
	if v.Live != nil {
		end.Index = v.committed()
	}
	points := append(slices.Clone(value(v.Digests).Reached), end)
	if i := lastBy(points, index); i >= 0 {
		return points[i]
	}
	return Reached{}
}

// standing returns an entry that the member has applied, and a revision that it was not beyond by then.
func (v *View) standing() Reached {
	if v.Live != nil {
		return v.Live.Later
	}
	return Reached{value(v.ConsistentIndex), value(v.Revision)}
}

// skippedWrites describes a member with fewer revisions than the other had at the same entry, or returns "".
func skippedWrites(p pair) string {
	for _, q := range []pair{p, {p.b, p.a}} {
		own := q.a.standing()
		if other := q.b.reachedBy(own.Index); own.Revision > 0 && own.Revision < other.Revision {
			return fmt.Sprintf("one is at revision %d after entry %d, and the other at %d after entry %d", own.Revision, own.Index, other.Revision, other.Index)
		}
	}
	return ""
}
