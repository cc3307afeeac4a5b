package datadir

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// LostForcedSnapshots returns the snapshots that this tool forced, and that no
// .snap file stands for any more. Such a snapshot may have changed the version or
// the members, and no entry says so.
func (m *Member) LostForcedSnapshots() []wal.Snapshot {
	if m.Log == nil {
		return nil
	}
	var kept uint64
	if snap := m.snapWithStore(); snap != nil {
		kept = snap.Index
	}
	// etcd names a segment for the entry after its start, so it holds no snapshot
	// at that index before that entry. A forced one opens the segment named for it.
	return slices.DeleteFunc(m.Log.CommittedSnapshots(), func(record wal.Snapshot) bool {
		return record.Index <= kept || m.Segments[record.Segment].Index != record.Index || m.Log.WrittenIn(record.Segment, record.Index)
	})
}

func (m *Member) lastRecordedIndex() (index uint64) {
	if m.Log != nil {
		for _, record := range m.Log.CommittedSnapshots() {
			index = record.Index
		}
	}
	return index
}

// passLostSnapshots brings the cluster through the lost forced snapshots up to
// index, taking from the files what each of them changed. It returns how far it got.
func (r *clusterReplay) passLostSnapshots(from, index uint64, backendUsable bool) uint64 {
	for _, record := range r.member.LostForcedSnapshots() {
		if record.Index > max(index, r.backend.ConsistentIndex) {
			break
		}
		r.advance(from, record.Index)
		from = record.Index
		if conf, err := snapdb.DecodeConfState(record.ConfState); err == nil && len(conf.Voters) > 0 {
			for _, member := range r.Roster.List() {
				if !conf.Has(member.ID) {
					r.Roster.Remove(member.ID)
				}
			}
			r.ConfState = conf
		}
		setAgain := r.member.hasEvent(entries.ClusterVersionSet, record.Index, math.MaxUint64)
		if backendUsable && r.isBackendSince(record) {
			r.Version = r.backend.ClusterVersion
		} else if !setAgain {
			r.MayBeLowered = true
			r.Unsettled = fmt.Sprintf("the snapshot forced at index %d may have lowered the cluster version, and both its .snap file and the db since are lost", record.Index)
		}
	}
	return from
}

// isBackendSince reports a backend from after a forced snapshot. One at that very index may be a copy
// from just before, and must be if etcd has moved the index since, as every start after 3.4 does.
func (r *clusterReplay) isBackendSince(record wal.Snapshot) bool {
	if r.backend.ConsistentIndex != record.Index {
		return r.backend.ConsistentIndex > record.Index
	}
	hasStarted := r.member.hasEvent(entries.ClusterMemberAttrSet, record.Index, math.MaxUint64)
	return !hasStarted || !r.backend.ClusterVersion.After(release.V(4, 0))
}

// ShowsLostTail reports whether a .snap file is of an entry that the log no
// longer reaches. A leader's snapshot may be ahead of the log, but comes with a db.
func (m *Member) ShowsLostTail(file *SnapFile) bool {
	return m.Log != nil && file.Snap != nil && file.Index > m.Log.Last() &&
		!slices.ContainsFunc(m.SnapDBs, func(path string) bool { return filepath.Base(path) == snapdb.SnapDBName(file.Index) })
}
