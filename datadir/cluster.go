package datadir

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
)

// Cluster is the cluster as this member knew it at some index, under the
// release that last ran. Up to 3.6 raft follows the snapshot and the conf
// changes after it, whatever the backend says; 3.7 follows the backend.
type Cluster struct {
	Roster    snapdb.Roster
	ConfState snapdb.ConfState
	Version   version.Version
	Downgrade snapdb.Downgrade

	// Unsettled is set when the views disagree on the members and the files
	// cannot say which is right. It shows both.
	Unsettled string
	// MayBeLowered is set with Unsettled if Version may be from before a downgrade.
	MayBeLowered bool
	// Guessed is the first unapplied conf change whose outcome depends on
	// etcd's --max-learners, or 0. It is taken as rejected.
	Guessed uint64
	// V2Writes has the index of each write that these changes make to a v2
	// store, whose own index counts them.
	V2Writes []uint64
}

// ClusterAt returns the cluster at index, or at the consistent index if that is higher.
func (m *Member) ClusterAt(index uint64) Cluster {
	rules := release.RulesFor(m.LastRelease())
	start := m.Current()
	r := clusterReplay{member: m, rules: rules, backend: start.Backend.State}
	applied := r.backend.ConsistentIndex
	r.Version, r.Downgrade = r.backend.ClusterVersion, r.backend.Downgrade

	var from uint64
	r.Roster = snapdb.NewRoster()
	if snap := m.snapWithStore(); snap != nil {
		from = snap.Index
		r.Roster, r.ConfState = snap.V2.Roster.Clone(), snap.ConfState
		snapIsNewer := applied < from && !snap.V2.Version.IsZero()
		if rules.State == release.V2Store || r.Version.IsZero() || snapIsNewer {
			r.Version = snap.V2.Version
		}
	}
	usable := start.Backend.DB != nil && !r.backend.Partial && applied >= from
	// Without a log, the backend alone is newer than any snapshot.
	traceable := m.Log != nil && m.Log.Reach(from) >= min(applied, m.Log.Last())
	if traceable || !usable {
		from = r.passLostSnapshots(from, index, usable)
		r.advance(from, applied)
	}
	switch snapshot := max(start.Index, m.lastRecordedIndex()); {
	case usable && !traceable && m.Log != nil:
		remaining := r
		remaining.advance(from, applied)
		r.fromBackend(snapshot, false)
		r.repeatMoves(applied, applied)
		r.confirmRows(remaining.Roster)
	case usable && (rules.VotersFromBackend || !traceable):
		r.fromBackend(snapshot, traceable)
	default:
		r.settle(usable)
	}
	r.repeatMoves(min(from, applied), applied)
	r.advance(max(from, applied), index)
	for _, e := range m.EventsIn(applied, index) { // only the backend has the flag
		if e.Kind == entries.DowngradeInfoSet {
			r.Downgrade = e.Downgrade
		}
	}
	r.finish()
	return r.Cluster
}

// clusterReplay brings a Cluster forward through the log.
//
// No one file has the true members. The snapshot is old, the log also holds the conf
// changes that etcd rejected, and known bugs leave stale rows in the backend. So the
// replay starts from the snapshot, validates each conf change as etcd did, and at the
// consistent index compares the result with the backend.
//
// For example, the snapshot has voters A, B and C, an entry removes C, and the backend
// still lists C. If meta/confState has A and B, the row is stale and the replay stands.
// If it has all three, the files cannot decide, and the cluster is Unsettled. The one
// thing that the replay may guess is the fate of a second learner; see Guessed.
type clusterReplay struct {
	Cluster
	member  *Member
	rules   release.Rules
	backend *snapdb.State
	// learnerUpdated: patches differ on whether an update clears the learner flag.
	learnerUpdated bool
}

// fromBackend takes the backend's view. Where the log was traced too, the voters
// must agree: 3.7 adopts a stale row as it finds it, and its peers may not have.
func (r *clusterReplay) fromBackend(snapshot uint64, traced bool) {
	if rows := r.backend.Roster.ConfState(); traced && !slices.Equal(rows.Voters, r.ConfState.Voters) {
		r.Unsettled = fmt.Sprintf("the snapshot and log give %s, but etcd %s ran with the backend's %s", r.ConfState, r.rules.Series.Short(), rows)
	}
	logged := r.Roster
	r.Roster = r.backend.Roster.Clone()
	if traced {
		r.correctLearners(logged)
	}
	r.Version = r.backend.ClusterVersion
	r.ConfState = r.Roster.ConfState()
	for id, row := range r.Roster.Members {
		if traced && logged.Has(id) { // a row can have missed a move
			row.PeerURLs = logged.Members[id].PeerURLs
			r.Roster.Members[id] = row
		}
	}
	for _, e := range r.member.EventsIn(0, r.backend.ConsistentIndex) {
		if e.Kind == entries.ClusterMemberAttrSet && r.Roster.Has(e.Member.ID) && r.rules.State == release.V2Store {
			e.ApplyTo(r.Roster) // some patches never write a member's name to its row
		}
	}
	for _, e := range r.member.EventsIn(snapshot, r.backend.ConsistentIndex) {
		if e.Kind == entries.ClusterVersionSet {
			r.Version = e.Version
		}
	}
	stored := r.storedConfState()
	if !r.rules.VotersFromBackend && r.member.Form == Directory && r.contradictedBy(stored) {
		r.Unsettled = fmt.Sprintf("the backend's members are %s, but it records raft's as %s, and no snapshot can decide", r.ConfState, stored)
	}
}

// correctLearners outvotes the rows where the log and raft's own record agree against them.
func (r *clusterReplay) correctLearners(logged snapdb.Roster) {
	if r.storedConfState() == nil {
		return
	}
	maps.DeleteFunc(r.Roster.Members, func(id snapdb.ID, row snapdb.Member) bool {
		return row.IsLearner && logged.Removed[id] && !r.raftHas(id)
	})
	for id, member := range logged.Members {
		if member.IsLearner && !r.Roster.Has(id) && r.raftHas(id) {
			r.Roster.Members[id] = member
		}
	}
}

// repeatMoves makes again the changes of peer URLs that the log has from before the snapshot.
// 3.6 writes a snapshot from the rows, so one can have inherited a row that missed a move.
func (r *clusterReplay) repeatMoves(snapshot, applied uint64) {
	if r.member.Log == nil {
		return
	}
	events := r.member.EventsIn(r.member.Log.UnbrokenFrom(applied), applied)
	hasMovedSince := map[snapdb.ID]bool{}
	for _, e := range slices.Backward(events) {
		id := e.Member.ID
		if e.Kind != entries.ConfChange || e.Change != entries.UpdateMember || hasMovedSince[id] {
			continue
		}
		hasMovedSince[id] = true
		// etcd refuses a URL that another member has, as one that was since removed or moved may have had.
		mayHaveHadIt := func(other Event) bool {
			return other.Index > e.Index && other.Member.ID != id && (other.Change == entries.RemoveMember || other.Change == entries.UpdateMember)
		}
		if e.Index <= snapshot && e.Valid(r.Roster, 1) && !slices.ContainsFunc(events, mayHaveHadIt) {
			e.ApplyTo(r.Roster)
		}
	}
}

func (r *clusterReplay) raftHas(id snapdb.ID) bool {
	stored := r.storedConfState()
	return stored != nil && stored.Has(id)
}

func (r *clusterReplay) advance(after, upTo uint64) {
	for _, e := range r.member.EventsIn(after, upTo) {
		writes := 1
		switch {
		case e.Kind == entries.ClusterVersionSet:
			r.Version = e.Version
		case e.Kind == entries.ClusterMemberAttrSet && r.Roster.Has(e.Member.ID):
			e.ApplyTo(r.Roster)
		case e.Kind == entries.ConfChange && r.accepted(&e):
			if e.Change == entries.UpdateMember && r.Roster.Members[e.Member.ID].IsLearner {
				r.learnerUpdated = true
			}
			e.ApplyTo(r.Roster)
			r.ConfState = e.ApplyToRaft(r.ConfState)
			if e.Change == entries.RemoveMember {
				writes = 2
			}
		default:
			writes = 0
		}
		r.V2Writes = append(r.V2Writes, slices.Repeat([]uint64{e.Index}, writes)...)
	}
}

// accepted reports whether etcd accepted a conf change. A second learner needs evidence,
// since the limit is a flag that no file records, and 3.6 may have run before a downgrade.
func (r *clusterReplay) accepted(e *Event) bool {
	if valid := e.Valid(r.Roster, 1); valid || !e.Valid(r.Roster, math.MaxInt) {
		return valid
	}
	id := e.Member.ID
	if e.Index <= r.backend.ConsistentIndex {
		return r.backend.Roster.Has(id) || r.backend.Roster.Removed[id] || r.raftHas(id)
	}
	announces := func(later Event) bool { return later.Kind == entries.ClusterMemberAttrSet && later.Member.ID == id }
	if slices.ContainsFunc(r.member.EventsIn(e.Index, math.MaxUint64), announces) {
		return true
	}
	if r.rules.HasMaxLearners && r.Guessed == 0 {
		r.Guessed = e.Index
	}
	return false
}

// settle compares the replayed view with the backend, at the consistent index.
// Known bugs leave the backend with extra members or stale flags, and raft's
// own record, meta/confState, then sides with the replay.
func (r *clusterReplay) settle(backendUsable bool) {
	for _, id := range slices.Concat(r.ConfState.Voters, r.ConfState.Learners) {
		if !r.Roster.Has(id) {
			r.Unsettled = fmt.Sprintf("raft has %s, but the snapshot's members are %s", r.ConfState, r.Roster.ConfState())
			return
		}
	}
	// 3.4 leaves its consistent index behind its member rows, and keeps no confState.
	if !backendUsable || r.rules.RowsRunAhead() {
		return
	}
	rows, stored := r.backend.Roster.ConfState(), r.storedConfState()
	if slices.Equal(rows.Voters, r.ConfState.Voters) && !r.learnerUpdated {
		return
	}
	lacksVoter := slices.ContainsFunc(r.ConfState.Voters, func(id snapdb.ID) bool { return !rows.Has(id) })
	switch {
	case r.contradictedBy(stored):
		r.Unsettled = fmt.Sprintf("the snapshot and log give %s, but the backend lists %s and records raft's as %s", r.ConfState, rows, stored)
	case lacksVoter && r.rules.State == release.Backend && stored == nil && !r.member.JustRestored():
		r.Unsettled = fmt.Sprintf("the snapshot and log give %s, but the backend lists %s", r.ConfState, rows)
	}
}

func (r *clusterReplay) contradictedBy(stored *snapdb.ConfState) bool {
	return stored != nil && !slices.Equal(stored.Voters, r.ConfState.Voters)
}

// storedConfState returns meta/confState, unless it came with a backup of another cluster.
func (r *clusterReplay) storedConfState() *snapdb.ConfState {
	conf := r.backend.ConfState
	restoredAt := r.member.RestoredAt()
	if conf == nil || restoredAt == 0 {
		return conf
	}
	sharesVoter := slices.ContainsFunc(conf.Voters, r.ConfState.Has)
	if sharesVoter && r.hasChangedSince(restoredAt) {
		return conf
	}
	return nil
}

// hasChangedSince reports whether the log or a snapshot shows a conf change that the backend has applied since a restore.
func (r *clusterReplay) hasChangedSince(restoredAt uint64) bool {
	applied := r.backend.ConsistentIndex
	// A restore logs one entry for each voter, and knows no other member.
	showsChange := func(file *SnapFile) bool {
		isSince := file.V2 != nil && restoredAt < file.Index && file.Index <= applied
		return isSince && (len(file.V2.Roster.Removed) > 0 || uint64(len(file.V2.Roster.Members)) != restoredAt)
	}
	return r.member.hasEvent(entries.ConfChange, restoredAt, applied) || slices.ContainsFunc(r.member.SnapFiles, showsChange)
}

// finish makes the roster agree with raft, and bars every other ID ever seen.
func (r *clusterReplay) finish() {
	for id, member := range r.Roster.Members {
		if !r.ConfState.Has(id) {
			r.Roster.Remove(id)
			continue
		}
		member.IsLearner = !r.ConfState.IsVoter(id)
		if row := r.backend.Roster.Members[id]; member.Name == "" && len(member.ClientURLs) == 0 {
			member.Name, member.ClientURLs = row.Name, row.ClientURLs
		}
		r.Roster.Members[id] = member
	}
	rows := r.backend.Roster
	for _, id := range slices.Concat(rows.RemovedIDs(), rows.ConfState().Voters, rows.ConfState().Learners) {
		isLiveSelf := id == r.member.ID() && !rows.Removed[id]
		isAhead := r.member.AddsMemberAfter(r.backend.ConsistentIndex, id) // as the rows of 3.4 can be
		if !r.Roster.Has(id) && !isAhead && !isLiveSelf {
			r.Roster.Removed[id] = true
		}
	}
}

// AddsMemberAfter reports whether an entry after an index adds a member or a learner.
func (m *Member) AddsMemberAfter(index uint64, id snapdb.ID) bool {
	return slices.ContainsFunc(m.EventsIn(index, math.MaxUint64), func(e Event) bool {
		return e.Member.ID == id && (e.Change == entries.AddMember || e.Change == entries.AddLearner)
	})
}

// Others returns the members other than self, in order of ID.
func (c Cluster) Others(self snapdb.ID) []snapdb.Member {
	return slices.DeleteFunc(c.Roster.List(), func(m snapdb.Member) bool { return m.ID == self })
}

// Differences lists where another roster departs from the true one in what
// matters to raft and its transport. Names and client URLs mend themselves.
func (c Cluster) Differences(other snapdb.Roster) []string {
	var differences []string
	for _, want := range c.Roster.List() {
		got, ok := other.Members[want.ID]
		switch {
		case !ok:
			differences = append(differences, fmt.Sprintf("member %s is missing", want.ID))
		case got.IsLearner && !want.IsLearner:
			differences = append(differences, fmt.Sprintf("member %s is still a learner, though it was promoted", want.ID))
		case !got.IsLearner && want.IsLearner:
			differences = append(differences, fmt.Sprintf("member %s is a voter, though it was never promoted", want.ID))
		}
		// A summary's URLs lack any user and password, so those are not compared.
		gotURLs, wantURLs := text.URLs(got.PeerURLs), text.URLs(want.PeerURLs)
		if ok && !slices.Equal(slices.Sorted(slices.Values(gotURLs)), slices.Sorted(slices.Values(wantURLs))) {
			differences = append(differences, fmt.Sprintf("member %s has peer URL %s, not %s",
				want.ID, text.Word(strings.Join(gotURLs, ",")), text.Word(strings.Join(wantURLs, ","))))
		}
	}
	for _, got := range other.List() {
		if !c.Roster.Has(got.ID) {
			differences = append(differences, fmt.Sprintf("member %s is listed, but is not in the cluster", got.ID))
		}
	}
	return differences
}
