package proof

import (
	"fmt"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A lease's row has a remaining TTL only from a checkpoint, which is an entry. A wrong one makes the lease's keys
// expire early. Before 3.6, members store checkpoints by their own flags, so any that is logged will do, and so will none.

// Checkpoints is what the log shows of the remaining TTLs in a db at some index.
type Checkpoints struct {
	logged map[checkpoint]bool
	// isFromLog has the leases whose grant is in the log, or a checkpoint that was surely stored. With hasEveryLife, all are.
	isFromLog    map[int64]bool
	hasEveryLife bool
}

type checkpoint struct{ lease, remaining int64 }

// CheckpointsAt shows nothing for an index that the log does not reach.
func (e *Evidence) CheckpointsAt(index uint64) Checkpoints {
	log := e.Member.Log
	if log == nil || index > log.Last() {
		return Checkpoints{}
	}
	c := Checkpoints{logged: map[checkpoint]bool{}, isFromLog: map[int64]bool{}, hasEveryLife: e.BeginsEmpty() && e.LogJoins(0, index)}
	storedAfter := e.storesCheckpointsAfter(index)
	for _, change := range e.Logged.Changes.Between(log.UnbrokenFrom(index), WholeLog) {
		for _, logged := range change.Request.GetLeaseCheckpoint().GetCheckpoints() {
			c.logged[checkpoint{logged.GetID(), logged.GetRemaining_TTL()}] = true
			c.isFromLog[logged.GetID()] = c.isFromLog[logged.GetID()] || (storedAfter < change.Index && change.Index <= index)
		}
		if grant := change.Request.GetLeaseGrant(); grant != nil && change.Index <= index && model.ServerChoseID(change.Request) {
			c.isFromLog[grant.GetID()] = true
		}
	}
	return c
}

// storesCheckpointsAfter returns an entry after which the cluster was at 3.6 or later, up to an index.
func (e *Evidence) storesCheckpointsAfter(index uint64) (after uint64) {
	if !e.Member.ClusterAt(index).Version.AtLeast(release.V(6, 0)) {
		return index
	}
	for _, event := range e.Member.EventsIn(0, index) {
		if event.Kind == entries.ClusterVersionSet {
			after = event.Index
		}
	}
	return after
}

// Contradict reports whether no entry can have given a lease its remaining TTL.
func (c Checkpoints) Contradict(lease snapdb.Lease) bool {
	return lease.RemainingTTL != 0 && (c.hasEveryLife || c.isFromLog[lease.ID]) && !c.logged[checkpoint{lease.ID, lease.RemainingTTL}]
}

func (c *checker) checkCheckpoints() error {
	if c.Past && len(c.DrawsOn) > 0 { // a moment that was rewound keeps the checkpoints of its base, which may be beyond the log
		return nil
	}
	rows, _, err := pages.ReadBucket(c.DB.DB, snapdb.LeaseBucket)
	checkpoints := c.CheckpointsAt(c.DB.ConsistentIndex)
	for _, row := range rows {
		if lease := row.Lease(); checkpoints.Contradict(lease) {
			c.Add(mismatchLoss(model.Mismatch{What: fmt.Sprintf("the remaining TTL of lease %x", uint64(lease.ID))}, "the log"))
		}
	}
	return err
}
