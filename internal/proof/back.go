package proof

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The log does not say what an entry replaced, so a later copy shows a small row of an earlier time only if no entry
// between the two names it. An alarm or a lease can be shown by other means. A revoke is none: etcd logs one for an ended lease too.

// goesBack reports whether the db's bucket follows from a copy at a later index.
func (c *checker) goesBack(bucket snapdb.Bucket, index uint64) (bool, error) {
	target := c.DB.ConsistentIndex
	if !c.Logged.MayChangeBucket(bucket, target, index) {
		return true, nil
	}
	if bucket != snapdb.LeaseBucket {
		return bucket == snapdb.AlarmBucket && c.settlesAlarms(index), nil
	}
	rows := c.rowsOfDB()
	ledger, err := c.settled.Follow(c.Member.WithBackend(c.DB), rows, c.logStart(target), rows)
	if err != nil {
		return false, err
	}
	held := c.heldLeases()
	isSeen := map[int64]bool{}
	for _, change := range c.Logged.Changes.Between(target, index) {
		grant := change.Request.GetLeaseGrant()
		id := grant.GetID() + change.Request.GetLeaseRevoke().GetID()
		if id == 0 || isSeen[id] {
			continue
		}
		isSeen[id] = true
		row := pages.SmallRow{RowName: pages.LeaseName(id)}
		if row.Value, err = c.DB.DB.Get(bucket, []byte(row.Key)); err != nil {
			return false, nil //nolint:nilerr // a row that cannot be read is not shown
		}
		// Of a lease that no earlier entry names, the ledger knows only what the db says.
		isNamedEarlier := len(c.Logged.ChangesOf(row.RowName).Between(c.logStart(target), target)) > 0
		switch {
		case isNamedEarlier && ledger.KnowsLease(id):
		case row.Value == nil && grant != nil && model.ServerChoseID(change.Request):
		case row.Value != nil && c.hasOnlyTTL(row) && (held[id] || c.hasLeaseInLogsTime(row)):
		default:
			return false, nil
		}
	}
	return true, nil
}

// heldLeases returns those that a live key of the db has.
func (c *checker) heldLeases() map[int64]bool {
	held := map[int64]bool{}
	for l := range c.lives.All() {
		if l.stored.Exists == model.Yes {
			held[l.stored.Lease] = true
		}
	}
	return held
}

// hasOnlyTTL reports whether some page has a lease with this TTL, and no entry asks for another.
func (c *checker) hasOnlyTTL(row pages.SmallRow) bool {
	lease := row.Lease()
	stored, isStored := c.StoredLeases()[lease.ID]
	asksForOther := func(change model.Change) bool {
		grant := change.Request.GetLeaseGrant()
		return grant != nil && !model.MayStoreTTL(grant.GetTTL(), lease.TTL)
	}
	return isStored && stored.Lease().TTL == lease.TTL && !slices.ContainsFunc(c.Logged.ChangesOf(row.RowName), asksForOther)
}

// hasLeaseInLogsTime reports whether a commit that the log joins to the db has a lease, with no entry between the two that names it.
func (c *checker) hasLeaseInLogsTime(row pages.SmallRow) bool {
	changes, target := c.Logged.ChangesOf(row.RowName), c.DB.ConsistentIndex
	hasIt := func(r *pages.Root) bool {
		if !c.joins(r.ConsistentIndex) || len(changes.Between(min(r.ConsistentIndex, target), max(r.ConsistentIndex, target))) > 0 {
			return false
		}
		value, _ := r.DB.Get(row.Bucket, []byte(row.Key)) // what cannot be read shows nothing
		return value != nil
	}
	isOwnWithIt := func(r *pages.Root) bool { return !c.mayBeOldClusters(r) && hasIt(r) }
	isSourceWithIt := func(s *Source) bool { return c.isJoined(s) && s.Newest() != nil && hasIt(s.Newest()) }
	return slices.ContainsFunc(c.Own.Roots, isOwnWithIt) || slices.ContainsFunc(c.admitted, isSourceWithIt)
}
