package proof

import (
	"fmt"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A lease's row has a remaining TTL only from a checkpoint, which is an entry. A wrong one makes the lease's keys
// expire early. Members store checkpoints by their own flags, so any that is logged will do, and so will none.

// Checkpoints is what the log shows of the remaining TTLs in a db at some index.
type Checkpoints struct {
	logged map[checkpoint]bool
	// isNew has the leases whose whole life is in the log. With hasEveryLife, all are.
	isNew        map[int64]bool
	hasEveryLife bool
}

type checkpoint struct{ lease, remaining int64 }

// CheckpointsAt shows nothing for an index that the log does not reach.
func (e *Evidence) CheckpointsAt(index uint64) Checkpoints {
	log := e.Member.Log
	if log == nil || index > log.Last() {
		return Checkpoints{}
	}
	c := Checkpoints{logged: map[checkpoint]bool{}, isNew: map[int64]bool{}, hasEveryLife: e.BeginsEmpty() && e.LogJoins(0, index)}
	for _, change := range e.Logged.Changes.Between(log.UnbrokenFrom(index), WholeLog) {
		for _, logged := range change.Request.GetLeaseCheckpoint().GetCheckpoints() {
			c.logged[checkpoint{logged.GetID(), logged.GetRemaining_TTL()}] = true
		}
		if grant := change.Request.GetLeaseGrant(); grant != nil && change.Index <= index && model.ServerChoseID(change.Request) {
			c.isNew[grant.GetID()] = true
		}
	}
	return c
}

// Contradict reports whether no entry can have given a lease its remaining TTL.
func (c Checkpoints) Contradict(lease snapdb.Lease) bool {
	return lease.RemainingTTL != 0 && (c.hasEveryLife || c.isNew[lease.ID]) && !c.logged[checkpoint{lease.ID, lease.RemainingTTL}]
}

func (c *checker) checkCheckpoints() error {
	if c.Past { // a moment that was rewound keeps the checkpoints of its base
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
