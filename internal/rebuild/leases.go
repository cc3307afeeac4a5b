package rebuild

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	leaseKeySize = 8
	// defaultTTL, in seconds, is for a lease of which no file has the grant or the row.
	defaultTTL = 3600
	// minTTL is what etcd raises a shorter one to, with its default election timeout.
	minTTL = 2
)

func leaseID(key string) int64 { return int64(binary.BigEndian.Uint64([]byte(key))) }

func leaseName(id int64) rowName {
	return rowName{snapdb.LeaseBucket, string(snapdb.EncodeUint(uint64(id)))}
}

func (f *file) addLeasePage(page *snapdb.Page) {
	f.leaseBranch = f.leaseBranch || len(page.Children) > 0
	if rows, sound := readSmallPage(page, snapdb.LeaseBucket); sound {
		f.leasePages = append(f.leasePages, rows)
	}
}

// leases returns the lease bucket at a checkpoint.
//
// Lease rows change in place, so a copy of the bucket is right only for its own time.
// But a lease that the log grants or revokes follows from the log, and the others are
// the same in any copy from a time that the log covers. If a copy at entry 40 has the
// leases A and B, and entries 41 to 50 revoke A and grant C, then entry 50 has B and C.
// Without a whole copy, an old lease may be missed or brought back, which is a loss.
func (a *assembly) leases(c *candidate, at checkpoint, keys []*timeline.Row) ([]smallRow, error) {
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
	for id := range a.logged.grants {
		wanted[id] = true
	}
	for id := range copied {
		wanted[id] = true
	}
	for id := range a.logged.attached {
		wanted[id] = true
	}
	var rows []smallRow
	revived := 0
	known := a.knownLeases()
	maps.Copy(known, copied)
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		isCopied := copied[id] != nil
		granted, revoked := a.logged.grants[id].index, a.logged.revoked[id]
		grantedSince := granted > at.index && revoked <= at.index
		revokedSince := revoked > at.index && granted <= at.index
		answer := ledger.HasLease(id)
		ledgerDecides := answer != timeline.Maybe && (granted != 0 || answer == timeline.No || isCopied)
		// Without its lease a later put would fail, and move every revision after it.
		isInUse := !whole && granted == 0 && a.logged.attached[id] > at.index && (revoked == 0 || revokedSince)
		exists := isCopied
		switch {
		case held[id], isInUse:
			exists = true
		case granted == 0 && revoked == 0:
		case ledgerDecides:
			isYetToBeGranted := grantedSince && a.member.LastRelease().Minor > 4
			exists = answer == timeline.Yes && !isYetToBeGranted
		case granted != 0 && granted <= at.index:
			wasLive := revoked == 0 || revokedSince
			exists = isCopied || (!whole && wasLive)
		}
		if !exists {
			continue
		}
		value, isKnown := a.leaseRow(id, known[id])
		isAsStored := isCopied && at.root != nil && at.root.ConsistentIndex == at.index && whole
		if !isKnown && !isAsStored && !revokedSince {
			revived++
		}
		rows = append(rows, smallRow{leaseName(id), value})
	}
	if revived > 0 {
		c.lose("No file shows the TTL of %s. Where the log has none either, it is now one hour.", text.Count(revived, "lease"))
	}
	if !whole {
		c.lose("Leases that are older than the log may be lost, or be back after their end.")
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

// leaseRow returns a lease's row: a stored one, or else one that follows from its grant.
// A grant that differs from the stored row was rejected, unless a revoke had freed the ID.
func (e *evidence) leaseRow(id int64, stored []byte) (value []byte, known bool) {
	granted, isLogged := e.logged.grants[id]
	ttl := max(cmp.Or(granted.ttl, defaultTTL), minTTL)
	if stored != nil {
		mayBeReplaced := isLogged && e.logged.revoked[id] != 0
		isAsGranted := ttlOf(leaseName(id).key, stored) == ttl && !granted.ttlVaries
		return stored, !mayBeReplaced || isAsGranted
	}
	value, _ = proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl}) // two numbers cannot fail
	return value, isLogged && !granted.ttlVaries
}

// ttlOf returns the TTL in a row of the lease bucket, or 0 if that is damaged.
func ttlOf(key string, value []byte) int64 {
	lease, _ := snapdb.DecodeLease(&snapdb.Item{Key: []byte(key), Value: value})
	return lease.TTL
}

// leaseCopy returns a copy of the lease bucket, and whether it is whole and of a time that the log covers.
func (a *assembly) leaseCopy(at checkpoint) (copied map[int64][]byte, whole bool, err error) {
	roots := a.roots()
	log := a.member.Log
	if at.root != nil {
		roots = slices.Insert(roots, 0, at.root)
	}
	var partial []smallRow
	for _, r := range roots {
		index := r.ConsistentIndex
		logJoinsThem := log != nil && log.Reach(min(index, at.index)) >= max(index, at.index)
		if index != at.index && !logJoinsThem {
			continue
		}
		rows, whole, err := readBucket(r, snapdb.LeaseBucket)
		if err != nil || whole {
			return leasesByID(rows), true, err
		}
		partial = append(partial, rows...)
	}
	loose, whole := a.looseLeases()
	hasEveryGrant := log != nil && log.First() == 1 && !a.member.Restored()
	return leasesByID(append(partial, loose...)), whole || hasEveryGrant, nil
}

// looseLeases returns the rows of the lease pages that no root leads to. A page that
// has a logged grant is of a time that the log covers. It was the whole bucket unless
// something shows that the bucket had more pages.
func (a *assembly) looseLeases() (rows []smallRow, whole bool) {
	isGranted := func(r smallRow) bool { return a.logged.grants[leaseID(r.key)].index != 0 }
	var recent [][]smallRow
	for _, page := range a.own.leasePages {
		if slices.ContainsFunc(page, isGranted) {
			recent = append(recent, page)
		}
	}
	all := slices.Concat(a.own.leasePages...)
	if len(recent) == 0 || a.own.leaseBranch {
		return all, false
	}
	unlogged := slices.DeleteFunc(slices.Clone(all), func(r smallRow) bool { return a.logged.mayChange(r.rowName) })
	for _, page := range recent {
		listed := leasesByID(page)
		if slices.ContainsFunc(unlogged, func(r smallRow) bool { return listed[leaseID(r.key)] == nil }) {
			return all, false
		}
	}
	return slices.Concat(recent...), true
}

func leasesByID(rows []smallRow) map[int64][]byte {
	leases := map[int64][]byte{}
	for _, r := range rows {
		leases[leaseID(r.key)] = r.value
	}
	return leases
}

// knownLeases returns every lease that any file has a row of, however old.
func (a *assembly) knownLeases() map[int64][]byte {
	rows := slices.Concat(a.own.leasePages...)
	for _, r := range a.roots() {
		stored, _, _ := readBucket(r, snapdb.LeaseBucket) // what cannot be read is not known
		rows = append(rows, stored...)
	}
	return leasesByID(rows)
}

func (a *assembly) ledgerAt(at checkpoint) (*timeline.Ledger, error) {
	backend := datadir.NewBackend("")
	log := a.member.Log
	if at.root != nil {
		backend = at.root.Backend
	}
	if log == nil {
		return timeline.OpenLedger(a.member, backend, at.index)
	}
	after := log.UnbrokenFrom(at.index)
	ledger, err := timeline.OpenLedgerOrGuess(a.member, backend, after)
	if err != nil {
		return nil, err
	}
	var e entries.Entry
	for raw, err := range log.Entries(after+1, at.index) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		ledger.PassEntry(&e)
	}
	return ledger, nil
}
