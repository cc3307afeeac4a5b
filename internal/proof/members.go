package proof

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// memberCheck holds the db's members and versions against the log and the snapshots.
type memberCheck struct {
	*datadir.Member
	db *datadir.Backend
	// after is the entry after which the log is unbroken up to the db's.
	after uint64
	// commits are those of the member's own db.
	commits []*pages.Root
	verdict *Verdict
}

// checkMembers passes over an earlier moment, which is restored with new members.
func (c *checker) checkMembers() {
	if stored := c.DB.StorageVersion; stored.Patch != 0 || !release.IsStorageVersion(stored) {
		c.Add(Loss{Kind: VersionDiffers, Detail: fmt.Sprintf("The db has storage version %s, which no etcd writes", stored)})
	}
	if c.Member.Log == nil || c.DB.Partial || c.Past {
		return
	}
	m := &memberCheck{c.Member.WithBackend(c.DB), c.DB, c.logStart(c.DB.ConsistentIndex), c.Own.Roots, &c.Verdict}
	m.checkVersions()
	m.checkDowngradeFlag()
	m.checkMemberRows()
	m.checkRemoved()
	for _, s := range c.admitted {
		if c.isJoined(s) {
			m.checkAgainst(s)
		}
	}
}

// checkAgainst compares the removed members, and the peer URLs that no entry between the two moves. Before 3.6, a row may be left as it first was.
func (c *memberCheck) checkAgainst(s *Source) {
	if !c.db.ClusterVersion.AtLeast(release.V(6, 0)) || !s.Backend.ClusterVersion.AtLeast(release.V(6, 0)) {
		return
	}
	between := c.EventsIn(min(s.Index, c.db.ConsistentIndex), max(s.Index, c.db.ConsistentIndex))
	for _, id := range s.Backend.Roster.RemovedIDs() {
		if s.Index <= c.db.ConsistentIndex && !c.db.Roster.Removed[id] {
			c.verdict.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: fmt.Sprintf("The db does not have member %s as removed, though %s does", id, s.Name)})
		}
	}
	for _, ours := range c.db.Roster.List() {
		theirs, isListed := s.Backend.Roster.Members[ours.ID]
		moves := func(e datadir.Event) bool { return e.Kind == entries.ConfChange && e.Member.ID == ours.ID }
		if isListed && !slices.Equal(ours.PeerURLs, theirs.PeerURLs) && !slices.ContainsFunc(between, moves) {
			detail := fmt.Sprintf("In the db, member %s has other peer URLs than in %s, and no entry moves it", ours.ID, s.Name)
			c.verdict.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: detail})
		}
	}
}

func (c *memberCheck) differs(kind Kind, format string, args ...any) {
	c.verdict.Add(Loss{Kind: kind, Detail: fmt.Sprintf(format, args...)})
}

// checkVersions holds the stored versions to those that the cluster has had since the last snapshot that the db
// has reached. Any of them will do: a start replays old ones, and a downgrade lowers them along with a new snapshot.
func (c *memberCheck) checkVersions() {
	var since uint64
	if snap := c.RecordedSnap(); snap != nil && snap.V2 != nil && !snap.V2.Version.IsZero() && snap.Index <= c.db.ConsistentIndex {
		since = snap.Index
	}
	var had []version.Version
	for _, file := range c.SnapFiles {
		if file.V2 != nil && !file.V2.Version.IsZero() && file.Index >= since {
			had = append(had, file.V2.Version)
		}
	}
	logged := false
	for _, e := range c.EventsIn(since, math.MaxUint64) {
		if e.Kind == entries.ClusterVersionSet {
			had = append(had, e.Version)
			logged = logged || e.Index <= c.db.ConsistentIndex
		}
	}
	snap := c.snapThatLogContinues()
	isShown := logged || (snap != nil && !snap.V2.Version.IsZero())
	cluster, storage := c.db.ClusterVersion, c.db.StorageVersion
	if isShown && !cluster.IsZero() && !slices.Contains(had, cluster) && len(c.LostForcedSnapshots()) == 0 {
		c.differs(VersionDiffers, "The db has cluster version %s, which neither the last snapshot nor the log since then has", cluster)
	}
	had = append(had, cluster)
	// A downgrade goes down one minor, and lowers the storage version last.
	if downgrade := c.db.Downgrade; downgrade.Enabled {
		had = append(had, release.V(downgrade.Target.Minor+1, 0))
	}
	if c.WritesAs37() { // after a restore it may have the backup's, whatever the cluster runs
		had = append(had, release.V(7, 0))
	}
	// 3.5 keeps any storage version that it finds.
	follows := cluster.AtLeast(release.V(6, 0)) || c.db.Downgrade.Enabled
	if follows && storage.After(slices.MaxFunc(had, version.Version.Compare)) {
		c.differs(VersionDiffers, "The db has storage version %s, which does not follow from its cluster version, %s", storage, cluster)
	}
}

// checkDowngradeFlag allows any logged one, as checkVersions does, and none, which an offline downgrade leaves.
func (c *memberCheck) checkDowngradeFlag() {
	stored := c.db.Downgrade
	setsFlag := func(e datadir.Event) bool { return e.Kind == entries.DowngradeInfoSet }
	setsStored := func(e datadir.Event) bool { return setsFlag(e) && e.Downgrade == stored }
	isLogged := slices.ContainsFunc(c.EventsIn(c.after, c.db.ConsistentIndex), setsFlag)
	if stored.Enabled && isLogged && !slices.ContainsFunc(c.Events, setsStored) {
		c.differs(VersionDiffers, "The db has a downgrade flag that no entry sets")
	}
}

// checkRemoved finds another ID in the place of one that a snapshot bars. That a row is missing shows less, as old releases left some out.
func (c *memberCheck) checkRemoved() {
	rows := c.db.Roster
	for _, file := range c.SnapFiles {
		if file.V2 == nil || file.Index < c.after || file.Index > c.db.ConsistentIndex || !c.db.ClusterVersion.AtLeast(release.V(6, 0)) {
			continue
		}
		isUnheardOf := func(id snapdb.ID) bool {
			names := func(e datadir.Event) bool { return e.Member.ID == id }
			return !file.V2.Roster.Removed[id] && !file.V2.Roster.Has(id) && !slices.ContainsFunc(c.Events, names)
		}
		for _, id := range file.V2.Roster.RemovedIDs() {
			if !rows.Removed[id] && slices.ContainsFunc(rows.RemovedIDs(), isUnheardOf) {
				c.differs(MemberDiffers, "The db does not have member %s as removed, though a snapshot does", id)
				return
			}
		}
	}
}

// snapThatLogContinues returns the recorded snapshot if it is readable and no entry after it is missing, or else nil.
func (c *memberCheck) snapThatLogContinues() *datadir.SnapFile {
	if snap := c.RecordedSnap(); snap != nil && snap.V2 != nil && snap.Index >= c.after {
		return snap
	}
	return nil
}

// checkMemberRows holds each row to what the log and the snapshots ever said of
// that member. Any of it will do, since some releases leave a row as it first was.
func (c *memberCheck) checkMemberRows() {
	snap := c.RecordedSnap()
	hasSnap := c.snapThatLogContinues() != nil
	traceable := c.after == 0 || hasSnap
	// Before 3.6 etcd serves the members of its snapshot, which a downgrade may have made from the rows. A repair makes a lost one from them.
	rows, holder, servesRows := c.db.Roster, "db", release.RulesFor(c.LastRelease()).State == release.Backend
	switch {
	case !servesRows && hasSnap:
		rows, holder = snap.V2.Roster, "last snapshot"
	case !servesRows && traceable: // the log gives them
		return
	}
	lastSource := c.lastSourceOfMembers()
	said := map[snapdb.ID][]snapdb.Member{}
	joined, mayVote := map[snapdb.ID]bool{}, map[snapdb.ID]bool{}
	for _, file := range c.SnapFiles {
		if file.V2 == nil {
			continue
		}
		for id, member := range file.V2.Roster.Members {
			if file.Index <= lastSource {
				said[id] = append(said[id], member)
				mayVote[id] = mayVote[id] || !member.IsLearner
			}
			joined[id] = joined[id] || (file == snap && file.Index <= c.db.ConsistentIndex)
		}
	}
	for _, e := range c.EventsIn(0, math.MaxUint64) {
		if id := e.Member.ID; id != 0 {
			// A conf change may have been refused, unless raft has the member or it spoke up. After a restore, its record is the old cluster's.
			adds := e.Kind == entries.ConfChange && (e.Change == entries.AddMember || e.Change == entries.AddLearner)
			shown := e.Kind == entries.ClusterMemberAttrSet || (adds && c.raftHad(id))
			said[id] = append(said[id], e.Member)
			// Older patches promote a learner as they move it.
			mayVote[id] = mayVote[id] || (e.Kind == entries.ConfChange && e.Change != entries.AddLearner)
			joined[id] = joined[id] || (shown && e.Index <= c.db.ConsistentIndex)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(joined)) {
		switch row, listed := rows.Members[id]; {
		case !traceable && !c.AddsMemberAfter(c.after, id):
		case !listed && joined[id] && !rows.Removed[id] && servesRows && traceable:
			c.differs(MemberDiffers, "The db has member %s neither as a member nor as removed", id)
		case listed && len(said[id]) > 0 && unheardOf(row, said[id]) != "":
			c.differs(MemberDiffers, "The %s gives member %s %s that neither the log nor an earlier snapshot does", holder, id, unheardOf(row, said[id]))
		case listed && len(said[id]) > 0 && !row.IsLearner && !mayVote[id]:
			c.differs(MemberDiffers, "The %s has member %s as a voter, though no entry promotes that learner", holder, id)
		}
	}
}

// lastSourceOfMembers returns the index of the first snapshot that the log goes on from, or 0 if that has every entry.
// etcd makes a later one from the db's own rows, so that would repeat any damage to them.
func (c *memberCheck) lastSourceOfMembers() uint64 {
	if c.after == 0 {
		return 0
	}
	first := uint64(math.MaxUint64)
	for _, file := range c.SnapFiles {
		if file.V2 != nil && file.Index >= c.after {
			first = min(first, file.Index)
		}
	}
	return first
}

// raftHad asks the member's own db too, as a proposed one may have dropped the record that refutes it.
func (c *memberCheck) raftHad(id snapdb.ID) bool {
	has := func(db *datadir.Backend) bool { return db.ConfState != nil && db.ConfState.Has(id) }
	return has(c.db) || slices.ContainsFunc(c.commits, func(r *pages.Root) bool { return r.IsMeta && has(r.Backend) })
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
