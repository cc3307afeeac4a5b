package datadir

import (
	"math"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// Start is the files that one release would start from.
type Start struct {
	// Index and Term are those of the snapshot. Without one they are 0.
	Index, Term uint64
	// Snap is the .snap file that the release loads, or nil.
	Snap *SnapFile
	// Backend is never nil: where the db is missing, etcd makes a new one.
	Backend *Backend
	// Swapped is set when Backend is a .snap.db that etcd would rename over the db.
	Swapped bool
	// Log is the log after etcd has cut it at damage, or nil without a WAL.
	Log *wal.Log
	wal.Restart
}

// Start follows a release's choice of snapshot, backend and log.
func (m *Member) Start(version version.Version) Start {
	start := Start{Backend: m.Backend}
	if start.Backend == nil {
		start.Backend = NewBackend(filepath.Join(m.SnapDir, "db"))
	}
	if m.Log == nil {
		return start
	}
	start.Log = m.Log.AsEtcdReads()
	records := start.Log.CommittedSnapshots()
	if rule := release.RulesFor(version).Snapshot; rule != release.LastRecord {
		start.Snap = m.chooseSnap(records, rule)
		if start.Snap != nil {
			start.Index, start.Term = start.Snap.Index, start.Snap.Term
		}
	} else if len(records) > 0 {
		start.Index, start.Term = records[len(records)-1].Index, records[len(records)-1].Term
	}
	if start.Index > start.Backend.ConsistentIndex {
		for _, received := range m.Received {
			if filepath.Base(received.Path) == snapdb.SnapDBName(start.Index) {
				start.Backend, start.Swapped = received, true
			}
		}
	}
	start.Restart = start.Log.Restart(start.Index, start.Term)
	return start
}

func (m *Member) chooseSnap(records []wal.Snapshot, rule release.SnapshotRule) *SnapFile {
	for _, file := range m.SnapFiles {
		isRecord := func(record wal.Snapshot) bool { return record.Index == file.Index && record.Term == file.Term }
		if file.Snap != nil && (rule == release.NewestFile || slices.ContainsFunc(records, isRecord)) {
			return file
		}
	}
	return nil
}

// RecordedSnap returns the newest readable .snap file that the log vouches for,
// or nil. Without a WAL it is the newest readable one.
func (m *Member) RecordedSnap() *SnapFile {
	if m.Log == nil {
		return m.chooseSnap(nil, release.NewestFile)
	}
	return m.chooseSnap(m.Log.CommittedSnapshots(), release.RecordedFile)
}

// snapWithStore is RecordedSnap, or nil if its v2 store is unreadable.
func (m *Member) snapWithStore() *SnapFile {
	if snap := m.RecordedSnap(); snap != nil && snap.V2 != nil {
		return snap
	}
	return nil
}

// Current returns the Start of the release that last ran.
func (m *Member) Current() Start { return m.Start(m.LastRelease()) }

// LastRelease infers the minor that last ran on the files, and returns its
// newest known patch. No file records the release itself: the stored versions
// give a lower bound, and the form of the member's own entries narrows it.
//
// For example, a member of a 3.5 cluster that announced itself with a v3 request
// ran 3.6 or later, as 3.5 uses a v2 request for that. A newer release that wrote
// nothing goes unseen.
func (m *Member) LastRelease() version.Version {
	known := release.Known()
	backend := m.Start(known[len(known)-1]).Backend
	version := backend.ClusterVersion
	if snap := m.snapWithStore(); snap != nil && version.IsZero() {
		version = snap.V2.Version
	}
	var published *Event
	var sincePublished release.Version
	for _, e := range m.EventsIn(0, math.MaxUint64) {
		switch {
		case e.Kind == entries.ClusterMemberAttrSet && e.Member.ID == m.ID():
			published = &e
			sincePublished = release.Version{}
		case e.Kind == entries.ClusterVersionSet:
			sincePublished = release.Max(sincePublished, e.Version)
			if e.Index > backend.ConsistentIndex {
				version = e.Version
			}
		}
	}
	if published != nil {
		version = release.Max(version, sincePublished)
	}
	// 3.5 keeps a storage version that it finds, and publishes itself through v2.
	if published == nil || !published.StoredAsV2() || version.After(release.V(5, 0)) {
		version = release.Max(version, backend.StorageVersion)
	}
	switch {
	case m.lastWriterOmitsType:
		version = release.Max(version, release.V(7, 0))
	case published != nil && !published.StoredAsV2():
		version = release.Max(version, release.V(6, 0))
	case backend.Term != 0 && m.termAgrees(backend.State):
		version = release.Max(version, release.V(5, 0))
	}
	return release.Newest(version)
}

func (m *Member) termAgrees(state *snapdb.State) bool {
	if m.Log == nil {
		return true
	}
	term, ok := m.Log.TermOrSnapshot(state.ConsistentIndex)
	return !ok || term == state.Term
}

// Committed returns the highest index known to be committed. An applied entry
// is, even when the HardState that says so was lost in a crash.
func (m *Member) Committed() uint64 {
	applied := m.Current().Backend.ConsistentIndex
	if m.Log == nil {
		return applied
	}
	return max(m.Log.State.Commit, applied)
}

// Certain returns the highest index that is sure to commit: the whole log on a
// sole voter, and otherwise Committed.
func (m *Member) Certain() uint64 {
	if m.SoleVoter() {
		return max(m.Committed(), m.Log.Last())
	}
	return m.Committed()
}

// SoleVoter reports whether this member is the only voter at the commit index,
// with no later conf change.
func (m *Member) SoleVoter() bool {
	committed := m.Committed()
	if m.Log == nil || m.hasEvent(entries.ConfChange, committed, math.MaxUint64) {
		return false
	}
	cluster := m.ClusterAt(committed)
	return cluster.Unsettled == "" && len(cluster.ConfState.Voters) == 1 && cluster.ConfState.IsVoter(m.ID())
}

// Restored reports whether the log opens with the snapshot that a restore
// writes. Such a log starts at index 1, but does not hold the restored data.
func (m *Member) Restored() bool { return m.RestoredAt() > 0 }

// JustRestored reports whether nothing was applied since a restore. The db's
// term, and after 3.4's restore its members, are then still those of the backup.
func (m *Member) JustRestored() bool {
	return m.Restored() && m.Backend != nil && m.Backend.ConsistentIndex == m.RestoredAt()
}

// RestoredAt returns the index at which a restore left the db, or 0 if the log shows none.
func (m *Member) RestoredAt() uint64 {
	if m.Log == nil {
		return 0
	}
	for _, record := range m.Log.Snapshots {
		// Term 1 has no leader, so only a restore takes a snapshot in it.
		if record.Index > 0 && record.Term == 1 {
			return record.Index
		}
	}
	for _, file := range m.SnapFiles { // in case that record is damaged
		if file.Snap != nil && file.Index > 0 && file.Term == 1 {
			return file.Index
		}
	}
	return 0
}
