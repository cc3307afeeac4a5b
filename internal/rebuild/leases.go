package rebuild

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// defaultTTL, in seconds, is for a lease of which no file has the grant or the row.
const defaultTTL = 3600

func leaseID(key string) int64 { return int64(binary.BigEndian.Uint64([]byte(key))) }

// leases returns the lease bucket at a checkpoint.
//
// Lease rows change in place, so a copy of the bucket is right only for its own time.
// But a lease that the log grants or revokes follows from the log, and the others are
// the same in any copy from a time that the log covers. If a copy at entry 40 has the
// leases A and B, and entries 41 to 50 revoke A and grant C, then entry 50 has B and C.
// Without a whole copy, an old lease may be missed or brought back, which is a loss.
func (a *assembly) leases(c *candidate, at checkpoint, keys []*timeline.Row) ([]pages.SmallRow, error) {
	copied, whole, err := a.leaseCopy(at)
	if err != nil {
		return nil, err
	}
	ledger, err := a.ledgerAt(at)
	if err != nil {
		return nil, err
	}
	held := heldLeases(keys)
	wanted := maps.Clone(held)
	for _, change := range a.Logged.Changes {
		if grant := change.Request.GetLeaseGrant(); grant != nil {
			wanted[grant.GetID()] = true
		}
	}
	for id := range copied {
		wanted[id] = true
	}
	for id := range a.Logged.Attached {
		wanted[id] = true
	}
	var rows []pages.SmallRow
	checkpoints, revived := a.CheckpointsAt(at.index), 0
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		isCopied := copied[id] != nil
		granted, revoked := a.lastGrantAndRevoke(id)
		grantedSince := granted > at.index && revoked <= at.index
		revokedSince := revoked > at.index && granted <= at.index
		answer := ledger.HasLease(id)
		ledgerDecides := answer != model.Maybe && (granted != 0 || answer == model.No || isCopied)
		// Without its lease a later put would fail, and move every revision after it.
		isInUse := !whole && granted == 0 && a.Logged.Attached[id] > at.index && (revoked == 0 || revokedSince)
		exists := isCopied
		switch {
		case held[id], isInUse:
			exists = true
		case granted == 0 && revoked == 0:
		case ledgerDecides:
			isYetToBeGranted := grantedSince && !release.RulesFor(a.Member.LastRelease()).RowsRunAhead()
			exists = answer == model.Yes && !isYetToBeGranted
		case granted != 0 && granted <= at.index:
			wasLive := revoked == 0 || revokedSince
			exists = isCopied || (!whole && wasLive)
		}
		if !exists {
			continue
		}
		value, isKnown := a.leaseRow(id, at.index)
		if isAsCopied := isCopied && (granted == 0 || !isKnown); isAsCopied {
			value, isKnown = copied[id], true
		}
		if !isKnown && !revokedSince {
			revived++
		}
		row := pages.SmallRow{RowName: pages.LeaseName(id), Value: value}
		if lease := row.Lease(); checkpoints.Contradict(lease) {
			row.Value = grantedRow(id, lease.TTL)
		}
		rows = append(rows, row)
	}
	if revived > 0 {
		c.lose("No file shows the TTL of %s. Where the log has none either, it is now one hour", text.Count(revived, "lease"))
	}
	if !whole {
		c.lose("Leases that are older than the log may be lost, or be back after their end")
	}
	return rows, nil
}

// heldLeases returns those that a live key has.
func heldLeases(rows []*timeline.Row) map[int64]bool {
	leaseOf := map[string]int64{}
	for _, r := range rows {
		if r.Lease != 0 {
			leaseOf[r.Key] = r.Lease
		} else {
			delete(leaseOf, r.Key)
		}
	}
	held := map[int64]bool{}
	for _, id := range leaseOf {
		held[id] = true
	}
	return held
}

// leaseCopy returns a copy of the lease bucket, and whether it is whole and of a time that the log covers.
func (a *assembly) leaseCopy(at checkpoint) (copied map[int64][]byte, whole bool, err error) {
	roots := a.roots()
	if at.root != nil {
		roots = slices.Insert(roots, 0, at.root)
	}
	var partial []pages.SmallRow
	for _, r := range roots {
		if !a.LogJoins(r.ConsistentIndex, at.index) {
			continue
		}
		rows, whole, err := pages.ReadBucket(r.DB, snapdb.LeaseBucket)
		if err != nil || whole {
			return leasesByID(rows), true, err
		}
		partial = append(partial, rows...)
	}
	loose, whole := a.looseLeases()
	return leasesByID(append(partial, loose...)), whole || a.BeginsEmpty(), nil
}

func leasesByID(rows []pages.SmallRow) map[int64][]byte {
	leases := map[int64][]byte{}
	for _, r := range rows {
		leases[leaseID(r.Key)] = r.Value
	}
	return leases
}

// looseLeases returns the rows of the lease pages that no root leads to. A page that
// has a logged grant is of a time that the log covers. It may have been the whole bucket
// unless something shows that the bucket had more pages.
func (a *assembly) looseLeases() (rows []pages.SmallRow, mayBeWhole bool) {
	isLogged := func(r pages.SmallRow) bool { return len(a.Logged.ChangesOf(r.RowName)) > 0 }
	isGranted := func(r pages.SmallRow) bool {
		granted, _ := a.lastGrantAndRevoke(leaseID(r.Key))
		return granted != 0
	}
	recent := slices.DeleteFunc(slices.Clone(a.Own.LeaseLeaves), func(leaf []pages.SmallRow) bool { return !slices.ContainsFunc(leaf, isGranted) })
	all := slices.Concat(a.Own.LeaseLeaves...)
	if len(recent) == 0 || a.Own.HasLeaseBranch {
		return all, false
	}
	unlogged := slices.DeleteFunc(slices.Clone(all), isLogged)
	for _, leaf := range recent {
		listed := leasesByID(leaf)
		if slices.ContainsFunc(unlogged, func(r pages.SmallRow) bool { return listed[leaseID(r.Key)] == nil }) {
			return all, false
		}
	}
	return slices.Concat(recent...), true
}

// lastGrantAndRevoke returns the last entry of each kind for a lease, or 0.
func (e *search) lastGrantAndRevoke(id int64) (granted, revoked uint64) {
	for _, change := range e.Logged.ChangesOf(pages.LeaseName(id)) {
		if change.Request.GetLeaseGrant() != nil {
			granted = change.Index
		} else {
			revoked = change.Index
		}
	}
	return granted, revoked
}

// usesChangedLease reports whether a put after an entry names a lease that is granted or revoked after it too.
func (e *search) usesChangedLease(after uint64) bool {
	for id, lastPut := range e.Logged.Attached {
		if granted, revoked := e.lastGrantAndRevoke(id); lastPut > after && max(granted, revoked) > after {
			return true
		}
	}
	return false
}

// leaseRow returns a lease's row as of an entry: a stored one, or else one that follows from its grant.
// A grant of an ID that is taken fails, so the first since the last revoke counts.
func (e *search) leaseRow(id int64, index uint64) (value []byte, known bool) {
	var ttl int64
	wasNew := false
	for _, change := range e.Logged.ChangesOf(pages.LeaseName(id)).Between(0, index) {
		if grant := change.Request.GetLeaseGrant(); grant == nil {
			ttl, wasNew = 0, true
		} else if ttl == 0 {
			ttl, wasNew = max(grant.GetTTL(), model.DefaultMinimumTTL), wasNew || e.BeginsEmpty() || model.ServerChoseID(change.Request)
		}
	}
	stored, isStored := e.StoredLeases()[id]
	if isStored && (!wasNew || ttl == 0 || model.MayStoreTTL(ttl, stored.Lease().TTL)) {
		return stored.Value, true
	}
	return grantedRow(id, max(cmp.Or(ttl, defaultTTL), 1)), ttl != 0
}

// grantedRow returns the row of a lease that has had no checkpoint.
func grantedRow(id, ttl int64) []byte {
	value, _ := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl}) // two numbers cannot fail
	return value
}

func (a *assembly) ledgerAt(at checkpoint) (*model.Ledger, error) {
	backend, after := datadir.NewBackend(""), at.index
	if at.root != nil {
		backend = at.root.Backend
	}
	if log := a.Member.Log; log != nil {
		after = log.UnbrokenFrom(at.index)
	}
	ledger, err := timeline.OpenLedger(a.Member, a.Logged, backend, after)
	if err != nil {
		return nil, err
	}
	for _, change := range a.Logged.Changes.Between(after, at.index) {
		ledger.Pass(change.Index, change.Request)
	}
	return ledger, nil
}
