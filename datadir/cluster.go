package datadir

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Cluster is the cluster as this member knew it at some index, under the
// release that last ran. Up to 3.6 raft follows the snapshot and the conf
// changes after it, whatever the backend says; 3.7 follows the backend.
type Cluster struct {
	Roster    snapdb.Roster
	ConfState snapdb.ConfState
	Version   snapdb.Version
	Downgrade snapdb.Downgrade

	// Unsettled is set when the views disagree on the voters and the files
	// cannot say which is right. It shows both.
	Unsettled string
	// Guessed is the first unapplied conf change whose outcome depends on
	// etcd's --max-learners, or 0. It is taken as rejected.
	Guessed uint64
	// V2Writes has the index of each write that these changes make to a v2
	// store, whose own index counts them.
	V2Writes []uint64
}

// ClusterAt returns the cluster at index, or at the consistent index if that is higher.
func (m *Member) ClusterAt(index uint64) Cluster {
	rules, start := release.RulesFor(m.LastRelease()), m.Current()
	t := timeline{member: m, rules: rules, backend: start.Backend.State}
	applied := t.backend.ConsistentIndex
	t.Version, t.Downgrade = t.backend.ClusterVersion, t.backend.Downgrade

	snap := m.RecordedSnap()
	var from uint64
	t.Roster = snapdb.NewRoster()
	if snap != nil && snap.V2 != nil {
		from, t.Roster, t.ConfState = snap.Index, snap.V2.Roster.Clone(), snap.ConfState
		if rules.State == release.V2Store || t.Version.IsZero() || applied < from && !snap.V2.Version.IsZero() {
			t.Version = snap.V2.Version
		}
	}
	usable := start.Backend.DB != nil && !t.backend.Partial && applied >= from
	// Without a log, the backend alone is newer than any snapshot.
	traceable := m.Log != nil && m.Log.Reach(from) >= min(applied, m.Log.Last())
	if traceable || !usable {
		from = t.passLostSnapshots(from, index, usable)
		t.advance(from, applied)
	}
	if usable && (rules.VotersFromBackend || !traceable) {
		t.fromBackend(max(start.Index, m.lastRecordedIndex()), traceable)
	} else {
		t.settle(usable)
	}
	t.advance(max(from, applied), index)
	for _, e := range m.EventsIn(applied, index) { // only the backend has the flag
		if e.Kind == entries.DowngradeInfoSet {
			t.Downgrade = e.Downgrade
		}
	}
	t.finish()
	return t.Cluster
}

// timeline brings a Cluster forward through the log.
type timeline struct {
	Cluster
	member  *Member
	rules   release.Rules
	backend *snapdb.State
	// learnerUpdated: patches differ on whether an update clears the learner flag.
	learnerUpdated bool
}

// fromBackend takes the backend's view. Where the log was traced too, the voters
// must agree: 3.7 adopts a stale row as it finds it, and its peers may not have.
func (t *timeline) fromBackend(snapshot uint64, traced bool) {
	if rows := t.backend.Roster.ConfState(); traced && !slices.Equal(rows.Voters, t.ConfState.Voters) {
		t.Unsettled = fmt.Sprintf("the snapshot and log give %s, but etcd %s ran with the backend's %s", t.ConfState, t.rules.Series.Short(), rows)
	}
	logged := t.Roster
	t.Roster, t.Version = t.backend.Roster.Clone(), t.backend.ClusterVersion
	t.ConfState = t.Roster.ConfState()
	for id, row := range t.Roster.Members {
		if traced && logged.Has(id) { // a row can have missed a move
			row.PeerURLs = logged.Members[id].PeerURLs
			t.Roster.Members[id] = row
		}
	}
	for _, e := range t.member.EventsIn(0, t.backend.ConsistentIndex) {
		if e.Kind == entries.ClusterMemberAttrSet && t.Roster.Has(e.Member.ID) && t.rules.State == release.V2Store {
			e.ApplyTo(t.Roster) // some patches never write a member's name to its row
		}
	}
	for _, e := range t.member.EventsIn(snapshot, t.backend.ConsistentIndex) {
		if e.Kind == entries.ClusterVersionSet {
			t.Version = e.Version
		}
	}
	if witness := t.witness(); !t.rules.VotersFromBackend && t.member.Form == Directory &&
		witness != nil && !slices.Equal(witness.Voters, t.ConfState.Voters) {
		t.Unsettled = fmt.Sprintf("the backend's members are %s, but it records raft's as %s, and no snapshot can decide", t.ConfState, witness)
	}
}

func (t *timeline) advance(after, upTo uint64) {
	for _, e := range t.member.EventsIn(after, upTo) {
		writes := 1
		switch {
		case e.Kind == entries.ClusterVersionSet:
			t.Version = e.Version
		case e.Kind == entries.ClusterMemberAttrSet && t.Roster.Has(e.Member.ID):
			e.ApplyTo(t.Roster)
		case e.Kind == entries.ConfChange && t.accepted(&e):
			t.learnerUpdated = t.learnerUpdated || e.Change == entries.UpdateMember && t.Roster.Members[e.Member.ID].IsLearner
			e.ApplyTo(t.Roster)
			if t.ConfState = e.ApplyToRaft(t.ConfState); e.Change == entries.RemoveMember {
				writes = 2
			}
		default:
			writes = 0
		}
		t.V2Writes = append(t.V2Writes, slices.Repeat([]uint64{e.Index}, writes)...)
	}
}

// accepted needs a witness for a second learner, since the limit is a flag that
// no file records, and 3.6 may have run before a downgrade.
func (t *timeline) accepted(e *Event) bool {
	if valid := e.Valid(t.Roster, 1); valid || !e.Valid(t.Roster, math.MaxInt) {
		return valid
	}
	id := e.Member.ID
	if e.Index <= t.backend.ConsistentIndex {
		return t.backend.Roster.Has(id) || t.backend.Roster.Removed[id]
	}
	for _, later := range t.member.EventsIn(e.Index, math.MaxUint64) {
		if later.Kind == entries.ClusterMemberAttrSet && later.Member.ID == id {
			return true
		}
	}
	if t.rules.HasMaxLearners && t.Guessed == 0 {
		t.Guessed = e.Index
	}
	return false
}

// settle compares the replayed view with the backend, at the consistent index.
// Known bugs leave the backend with extra members or stale flags, and raft's
// own record, meta/confState, then sides with the replay.
func (t *timeline) settle(backendUsable bool) {
	for _, id := range slices.Concat(t.ConfState.Voters, t.ConfState.Learners) {
		if !t.Roster.Has(id) {
			t.Unsettled = fmt.Sprintf("raft has %s, but the snapshot's members are %s", t.ConfState, t.Roster.ConfState())
			return
		}
	}
	// 3.4 leaves its consistent index behind its member rows, and keeps no confState.
	if !backendUsable || t.rules.Series == release.V(4, 0) {
		return
	}
	rows, witness := t.backend.Roster.ConfState(), t.witness()
	if slices.Equal(rows.Voters, t.ConfState.Voters) && !t.learnerUpdated {
		return
	}
	lacksVoter := slices.ContainsFunc(t.ConfState.Voters, func(id snapdb.ID) bool { return !rows.Has(id) })
	switch {
	case witness != nil && !slices.Equal(witness.Voters, t.ConfState.Voters):
		t.Unsettled = fmt.Sprintf("the snapshot and log give %s, but the backend lists %s and records raft's as %s", t.ConfState, rows, witness)
	case lacksVoter && t.rules.State == release.Backend && witness == nil && !t.member.JustRestored():
		t.Unsettled = fmt.Sprintf("the snapshot and log give %s, but the backend lists %s", t.ConfState, rows)
	}
}

// witness returns meta/confState, unless it came with a backup of another cluster.
func (t *timeline) witness() *snapdb.ConfState {
	conf := t.backend.ConfState
	if conf == nil || !slices.ContainsFunc(conf.Voters, t.ConfState.Has) && t.member.RestoredAt() > 0 {
		return nil
	}
	changed := slices.ContainsFunc(t.member.EventsIn(t.member.RestoredAt(), t.backend.ConsistentIndex), func(e Event) bool {
		return e.Kind == entries.ConfChange
	})
	if t.member.RestoredAt() > 0 && !changed {
		return nil
	}
	return conf
}

// finish makes the roster agree with raft, and bars every other ID ever seen.
func (t *timeline) finish() {
	for id, member := range t.Roster.Members {
		if !t.ConfState.Has(id) {
			t.Roster.Remove(id)
			continue
		}
		member.IsLearner = !t.ConfState.IsVoter(id)
		if row := t.backend.Roster.Members[id]; member.Name == "" && len(member.ClientURLs) == 0 {
			member.Name, member.ClientURLs = row.Name, row.ClientURLs
		}
		t.Roster.Members[id] = member
	}
	for _, id := range slices.Concat(t.backend.Roster.RemovedIDs(), t.backend.Roster.ConfState().Voters, t.backend.Roster.ConfState().Learners) {
		if !t.Roster.Has(id) && !t.addedLater(id) && (id != t.member.ID() || t.backend.Roster.Removed[id]) {
			t.Roster.Removed[id] = true
		}
	}
}

// addedLater is for 3.4, whose rows can be ahead of its consistent index.
func (t *timeline) addedLater(id snapdb.ID) bool {
	return slices.ContainsFunc(t.member.EventsIn(t.backend.ConsistentIndex, math.MaxUint64), func(e Event) bool {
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
