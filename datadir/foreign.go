package datadir

import (
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/version"
	"github.com/etcdmend/etcdmend/wal"
)

// NewerRelease returns the version in the files of a minor that this module does not know, or zero.
func (m *Member) NewerRelease() version.Version {
	backend := m.Current().Backend
	newest := release.Max(backend.ClusterVersion, backend.StorageVersion)
	for _, e := range m.EventsIn(backend.ConsistentIndex, math.MaxUint64) {
		if e.Kind == entries.ClusterVersionSet {
			newest = release.Max(newest, e.Version)
		}
	}
	if !newest.Series().After(release.Newest(newest)) {
		return version.Version{}
	}
	return newest
}

// IsForeign reports whether a fault is a record that a fork or a newer release may have written.
// The CRC does not cover a record's type, so where an entry is missing, it is damage instead.
func (m *Member) IsForeign(fault *wal.Fault) bool {
	if fault.After == 0 {
		return fault.UnknownType && fault.Before >= m.Committed()
	}
	return fault.UnknownType && fault.After <= fault.Before+1
}

// Foreign says what in the files this module does not understand, or returns "".
func (m *Member) Foreign() string {
	if newer := m.NewerRelease(); !newer.IsZero() {
		return fmt.Sprintf("etcd %s has run on it, and this build does not know that release", newer.Short())
	}
	if m.Log != nil && slices.ContainsFunc(m.Log.Faults, func(f wal.Fault) bool { return m.IsForeign(&f) }) {
		return "its WAL has a record of a type that no known release of etcd writes"
	}
	return ""
}

// LogPredatesRestore reports a restore that made a new db and .snap file, and left the old WAL
// in its folder. A restore's own WAL opens with a vote and with the record of that file.
func (m *Member) LogPredatesRestore() bool {
	if m.Log == nil || m.Form != Directory || !m.Restored() {
		return false
	}
	if m.ranBeforeRestore() {
		return true
	}
	startIsWhole := m.Segments[0].Seq == 0 && m.Log.Reach(0) > m.RestoredAt() && !slices.ContainsFunc(m.Log.Faults, func(f wal.Fault) bool { return f.Before <= m.RestoredAt() })
	hasRecord := slices.ContainsFunc(m.Log.Snapshots, func(s wal.Snapshot) bool { return s.Index > 0 && s.Term == 1 })
	return startIsWhole && !hasRecord && !m.Log.BegunByRestore
}

// ranBeforeRestore is for a WAL that itself began with a restore, and so has the same first
// record. Only the files' times tell it from a WAL whose db has lost every commit.
func (m *Member) ranBeforeRestore() bool {
	snap := m.RecordedSnap()
	if m.GivenWALDir == "" || snap == nil || !m.JustRestored() || m.Log.Last() <= m.RestoredAt() {
		return false
	}
	restored, snapErr := os.Stat(snap.Path)
	logged, logErr := os.Stat(m.Segments[len(m.Segments)-1].Path)
	return snapErr == nil && logErr == nil && restored.ModTime().After(logged.ModTime())
}
