package inspect

import (
	"github.com/etcdmend/etcdmend/wal"
)

// RecordContent names the numbers and member or cluster IDs in a record. It names none
// for one that is damaged or does not decode.
func RecordContent(r *wal.Record, number, id func(name string, value uint64)) {
	if r.Damage != wal.Sound && r.Damage != wal.Unproven {
		return
	}
	switch r.Type {
	case wal.EntryRecord:
		var e wal.Entry
		if r.Entry(&e) == nil {
			number("index", e.Index)
			number("term", e.Term)
		}
	case wal.StateRecord:
		if state, err := r.HardState(); err == nil {
			number("term", state.Term)
			id("vote", state.Vote)
			number("commit", state.Commit)
		}
	case wal.SnapshotRecord:
		if snapshot, err := r.Snapshot(); err == nil {
			number("index", snapshot.Index)
			number("term", snapshot.Term)
		}
	case wal.MetadataRecord:
		if identity, err := r.Identity(); err == nil {
			id("member_id", identity.MemberID)
			id("cluster_id", identity.ClusterID)
		}
	case wal.CRCRecord:
	}
}
