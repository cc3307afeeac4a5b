package recovery

import (
	"errors"
	"maps"
	"math"
	"slices"

	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// defaultTTL, in seconds, is for a lease whose grant the log no longer has.
const defaultTTL = 3600

// finish gives the scratch backend the rows that a restore reads, and a live
// lease for every key that has one.
func (j *job) finish() error {
	var rows rewrite.Rows
	err := j.withScratch(func(db *snapdb.DB, state *snapdb.State) error {
		rows.DB, j.Revision = db, state.Revision
		replayed := j.Log != nil && j.index != state.ConsistentIndex
		if j.rewound || len(j.Losses) > 0 { // or it would pass for a base on which to go on from that index
			rows.Set(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(0))
		} else if replayed {
			rows.Set(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(j.index))
		}
		if replayed {
			j.setVersions(&rows)
		}
		for _, alarm := range state.Alarms {
			j.note("The alarm %s is in the backup. After the restore, clear it with `etcdctl alarm disarm`.", alarm.Type)
		}
		return j.reviveLeases(&rows)
	})
	if err != nil || rows.Err != nil {
		return errors.Join(err, rows.Err)
	}
	return j.scratch.Edit(rows.List)
}

// setVersions makes the backup fit the release that the cluster now runs.
func (j *job) setVersions(rows *rewrite.Rows) {
	version := j.ClusterAt(j.Committed()).Version
	if term, ok := j.Log.TermOrSnapshot(j.index); ok && version.Minor != 4 {
		rows.Set(snapdb.MetaBucket, snapdb.TermKey, snapdb.EncodeUint(term))
	}
	if version.IsZero() {
		return
	}
	rows.Set(snapdb.ClusterBucket, snapdb.ClusterVersionKey, []byte(version.String()))
	var storage []byte
	if version.AtLeast(release.V(6, 0)) {
		storage = []byte(version.String())
	}
	rows.Set(snapdb.MetaBucket, snapdb.StorageVersionKey, storage)
}

// reviveLeases grants again the leases that were revoked after the moment
// recovered. Without them their keys would never expire.
func (j *job) reviveLeases(rows *rewrite.Rows) error {
	leaseOf, granted := map[string]int64{}, map[int64]bool{0: true}
	var kv snapdb.KeyValue
	_, err := rows.DB.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		switch {
		case bucket == snapdb.LeaseBucket:
			lease, err := snapdb.DecodeLease(item)
			granted[lease.ID] = err == nil
		case bucket != snapdb.KeyBucket || kv.Decode(item) != nil:
		case kv.Lease == 0:
			delete(leaseOf, string(kv.Key))
		default:
			leaseOf[string(kv.Key)] = kv.Lease
		}
		return nil
	})
	ttls := map[int64]int64{}
	for _, lease := range leaseOf {
		if !granted[lease] {
			ttls[lease] = defaultTTL
		}
	}
	if err != nil || len(ttls) == 0 {
		return err
	}
	if err := j.findGrants(ttls); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(ttls)) {
		value, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttls[id]})
		if err != nil {
			return err
		}
		rows.Set(snapdb.LeaseBucket, string(snapdb.EncodeUint(uint64(id))), value)
	}
	j.note("Granted again: %s that keys still hold, with the TTL from the log, or else one hour.", text.Count(len(ttls), "lease"))
	return nil
}

func (j *job) findGrants(ttls map[int64]int64) error {
	if j.Log == nil {
		return nil
	}
	var e entries.Entry
	for raw, err := range j.Log.Entries(0, math.MaxUint64) {
		if err != nil {
			return err
		}
		if e.Decode(raw); e.Kind == entries.LeaseGrant {
			if grant := e.Request().GetLeaseGrant(); ttls[grant.GetID()] != 0 {
				ttls[grant.GetID()] = max(grant.GetTTL(), 1)
			}
		}
	}
	return nil
}
