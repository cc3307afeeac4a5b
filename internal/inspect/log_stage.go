package inspect

import (
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/wal"
)

// Stage is the furthest that an entry has got.
type Stage string

// The stages.
const (
	// Overwritten is an entry that a later leader replaced, or sent again.
	Overwritten Stage = "overwritten"
	Uncommitted Stage = "uncommitted"
	Committed   Stage = "committed"
	Applied     Stage = "applied"
	Snapshotted Stage = "snapshotted"
)

// Progress is how far a member has got through its log.
type Progress struct {
	log                             *wal.Log
	snapshotted, applied, committed uint64
}

// ProgressOf needs a member that has a log. Without a db, no entry counts as applied.
func ProgressOf(m *datadir.Member) Progress {
	return Progress{m.Log, *m.Summarize().SnapshotIndex, m.Current().Backend.ConsistentIndex, m.Committed()}
}

// Stage returns the stage of one of the log's entries.
func (p Progress) Stage(e *wal.Entry) Stage {
	switch {
	case !p.log.InForce(e.Position, e.Index):
		return Overwritten
	case e.Index <= p.snapshotted:
		return Snapshotted
	case e.Index <= p.applied:
		return Applied
	case e.Index <= p.committed:
		return Committed
	}
	return Uncommitted
}
