package verify

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// doubtFallback makes an error of a lost .snap file, unless an older one is shown to do as well.
// Package downgrade works out what each release then does, so [Exam.Damage] leaves the warning.
func doubtFallback(m *datadir.Member, findings Findings) {
	i := slices.IndexFunc(findings, func(f Finding) bool { return f.ID == SnapMissing })
	if i < 0 || release.RulesFor(m.LastRelease()).Snapshot == release.LastRecord || isUnchangedSinceStart(m, findings[i].Index) {
		return
	}
	f := &findings[i]
	f.Severity, f.Effect = Error, RunsWrong
	f.Message += " The members, the version or the v2 keys may have been others then, which can stop etcd."
}

// isUnchangedSinceStart reports whether the cluster has at most been founded and upgraded between the snapshot
// that etcd falls back to and the lost one. A forced snapshot changes it without an entry.
func isUnchangedSinceStart(m *datadir.Member, lost uint64) bool {
	start, store := m.Current(), snapdb.NewV2Store()
	if start.Snap != nil && start.Snap.V2 != nil {
		store = start.Snap.V2
	}
	version := store.Version
	for _, e := range m.EventsIn(start.Index, lost) {
		changesMembers := e.Kind == entries.ConfChange && e.Term > 1 // term 1 has only the founders
		lowersVersion := e.Kind == entries.DowngradeInfoSet || (e.Kind == entries.ClusterVersionSet && version.After(e.Version))
		if changesMembers || lowersVersion || e.Kind == entries.V2 {
			return false
		}
		version = release.Max(version, e.Version)
	}
	return len(m.LostForcedSnapshots()) == 0 && !store.HasCustomContent(false)
}
