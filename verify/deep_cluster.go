package verify

import (
	"maps"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// checkVersions holds the stored versions to those that the log and the
// snapshots show the cluster to have had. Any of them will do: a start replays
// old ones, and a downgrade lowers them along with a new snapshot.
func (c *deepChecker) checkVersions() {
	var had []snapdb.Version
	for _, file := range c.SnapFiles {
		if file.V2 != nil && !file.V2.Version.IsZero() {
			had = append(had, file.V2.Version)
		}
	}
	logged := false
	for _, e := range c.EventsIn(0, math.MaxUint64) {
		if e.Kind == entries.ClusterVersionSet {
			had = append(had, e.Version)
			logged = logged || e.Index <= c.applied
		}
	}
	snap := c.snapThatLogContinues()
	if !logged && (snap == nil || snap.V2.Version.IsZero()) {
		return
	}
	cluster, storage := c.backend.ClusterVersion, c.backend.StorageVersion
	if !cluster.IsZero() && !slices.Contains(had, cluster) && len(c.LostForcedSnapshots()) == 0 {
		c.rowDiffers(0, "The db has cluster version %s, which neither the log nor a snapshot has.", cluster)
	}
	// 3.5 keeps any storage version that it finds, and a downgrade lowers it last.
	follows := cluster.AtLeast(release.V(6, 0)) && !c.backend.Downgrade.Enabled && !c.Restored()
	impossible := storage.Major != 3 || storage.Patch != 0 || !storage.AtLeast(release.V(5, 0))
	if storage.IsZero() {
		return
	}
	if impossible || (follows && storage.After(slices.MaxFunc(had, snapdb.Version.Compare))) {
		c.rowDiffers(0, "The db has storage version %s, which does not follow from its cluster version, %s.", storage, cluster)
	}
}

// snapThatLogContinues returns the recorded snapshot if it is readable and no entry after it is missing, or else nil.
func (c *deepChecker) snapThatLogContinues() *datadir.SnapFile {
	if snap := c.RecordedSnap(); snap != nil && snap.V2 != nil && snap.Index >= c.after {
		return snap
	}
	return nil
}

// checkMemberRows holds each row to what the log and the snapshots ever said of
// that member. Any of it will do, since some releases leave a row as it first was.
func (c *deepChecker) checkMemberRows() {
	snap := c.RecordedSnap()
	traceable := c.after == 0 || c.snapThatLogContinues() != nil
	if !traceable || c.rules.State != release.Backend {
		return
	}
	rows := c.backend.Roster
	said := map[snapdb.ID][]snapdb.Member{}
	joined := map[snapdb.ID]bool{}
	for _, file := range c.SnapFiles {
		if file.V2 == nil {
			continue
		}
		for id, member := range file.V2.Roster.Members {
			said[id] = append(said[id], member)
			joined[id] = joined[id] || (file == snap && file.Index <= c.applied)
		}
	}
	for _, e := range c.EventsIn(0, math.MaxUint64) {
		if id := e.Member.ID; id != 0 {
			// A conf change may have been refused, unless raft has the member or it spoke up.
			shown := e.Kind == entries.ClusterMemberAttrSet || (c.backend.ConfState != nil && c.backend.ConfState.Has(id))
			said[id] = append(said[id], e.Member)
			joined[id] = joined[id] || (shown && e.Index <= c.applied)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(said)) {
		switch row, listed := rows.Members[id]; {
		case !listed && joined[id] && !rows.Removed[id]:
			c.rowDiffers(0, "The db has member %s neither as a member nor as removed.", id)
		case listed && unheardOf(row, said[id]) != "":
			c.rowDiffers(0, "The db gives member %s %s that neither the log nor a snapshot does.", id, unheardOf(row, said[id]))
		}
	}
}

// unheardOf names a part of a row that none of the versions has, or returns "".
func unheardOf(row snapdb.Member, versions []snapdb.Member) string {
	none := func(same func(snapdb.Member) bool) bool { return !slices.ContainsFunc(versions, same) }
	switch {
	case none(func(m snapdb.Member) bool { return len(m.PeerURLs) > 0 && slices.Equal(m.PeerURLs, row.PeerURLs) }):
		return "peer URLs"
	case row.Name != "" && none(func(m snapdb.Member) bool { return m.Name == row.Name }):
		return "a name"
	case len(row.ClientURLs) > 0 && none(func(m snapdb.Member) bool { return slices.Equal(m.ClientURLs, row.ClientURLs) }):
		return "client URLs"
	}
	return ""
}
