package downgrade

import (
	"fmt"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// membership is the four views that a starting etcd keeps, and can let drift apart.
type membership struct {
	// served is the list in memory, which clients see and the transport dials.
	served      snapdb.Roster
	v2, backend snapdb.Roster
	raft        snapdb.ConfState
	// dialled are the peers that the transport has.
	dialled map[snapdb.ID]bool
	// halfStored are IDs with attributes in the v2 store, but no member there.
	halfStored map[snapdb.ID]bool
}

func (b *boot) recoverMembers() {
	v := membership{
		v2: b.store.Roster.Clone(), backend: b.backend.Roster.Clone(), raft: b.confState,
		dialled: map[snapdb.ID]bool{}, halfStored: map[snapdb.ID]bool{},
	}
	for id, row := range v.backend.Members {
		if b.rules.RepairsPromotion && v.v2.Has(id) && !v.v2.Members[id].IsLearner {
			row.IsLearner = false
			v.backend.Members[id] = row
		}
	}
	v.served = v.v2.Clone()
	if b.rules.State == release.Backend {
		v.served = v.backend.Clone()
	}
	if b.rules.VotersFromBackend {
		v.raft = v.backend.ConfState()
	}
	for id := range v.served.Members {
		v.dialled[id] = true
	}
	b.members = v
	if learners := len(v.served.ConfState().Learners); b.rules.HasMaxLearners && learners > b.maxLearners {
		f := verify.Finding{
			ID: MembersLearners, File: b.dbFile, EtcdSays: "too many learner members in cluster",
			Message: fmt.Sprintf("The db lists %d learners, and --max-learners is %d.", learners, b.maxLearners),
		}
		// No rewrite can help where they really are learners.
		if really := len(b.member.ClusterAt(b.backend.ConsistentIndex).ConfState.Learners); really > b.maxLearners {
			f.Remedy = fmt.Sprintf("Start etcd with --max-learners=%d, and give the same flag here.", really)
		}
		b.fail(verify.Dies, f)
	}
}

func (b *boot) replayAttributes(e *datadir.Event) {
	v, id := &b.members, e.Member.ID
	switch {
	case v.served.Has(id):
		if !v.v2.Has(id) && b.rules.ValidateApplied == release.V2Store {
			v.halfStored[id] = true
		}
	case !v.served.Removed[id]:
		b.fail(verify.Dies, b.at(MembersReplay, e, "failed to update; member unknown",
			"Entry %d announces member %s, which etcd %s would not know at that point.", e.Index, id, b.target))
	}
}

// replayConfChange validates and applies a conf change as the release would. The
// views can be at different indexes, so a change that is valid in one may crash on
// another. For example, 3.6.0 replays the promotion of a member that a later entry
// removed: the v2 store still has that member, but the served list does not.
func (b *boot) replayConfChange(e *datadir.Event) {
	v, id := &b.members, e.Member.ID
	die := func(says, why string) {
		b.fail(verify.Dies, b.at(MembersReplay, e, says, "etcd %s crashes on entry %d (%s of member %s), as %s.", b.target, e.Index, e.Change, id, why))
	}
	against := b.rules.ValidateApplied
	if b.unapplied(e) {
		against = b.rules.ValidateNew
	}
	for half := range v.halfStored {
		if against == release.V2Store {
			die("failed to nodeToMember", fmt.Sprintf("its v2 store has only the attributes of member %s", half))
			delete(v.halfStored, half)
		}
	}
	roster := map[release.Store]snapdb.Roster{release.V2Store: v.v2, release.Backend: v.backend}[against]
	if against == release.Nowhere && e.Change == entries.UpdateMember {
		e.ApplyTo(v.served) // unchecked, and in memory only
	}
	if against == release.Nowhere || !e.Valid(roster, b.maxLearners) {
		return
	}
	adds := e.Change == entries.AddMember || e.Change == entries.AddLearner
	removes := e.Change == entries.RemoveMember
	modifies := !adds && !removes
	promotesInV2 := e.Change == entries.PromoteMember && b.rules.SkipsGonePromotion
	rewritesAttributes := v.served.Has(id) && (e.Change == entries.UpdateMember || promotesInV2)
	keepsV2 := b.rules.ValidateApplied == release.V2Store
	switch {
	case keepsV2 && adds && v.v2.Has(id):
		die("failed to save member to store", "its v2 store already has that member")
	case keepsV2 && removes && !v.v2.Has(id):
		die("failed to delete member from store", "its v2 store lacks that member")
	case keepsV2 && rewritesAttributes && !v.v2.Has(id):
		die("failed to update raftAttributes", "its v2 store lacks that member")
	case removes && id != b.member.ID() && !v.dialled[id] && b.rules.DiesOnUnknownPeerRemoval:
		die("unexpected removal of unknown remote peer", "it never connected to that member")
	case modifies && !v.served.Has(id) && (b.rules.DiesOnGoneMember || b.rules.ReplaysIntoMemory):
		die("nil pointer dereference", "that member has since been removed")
	}
	b.applyConfChange(e)
	if !modifies {
		v.dialled[id] = adds
	}
}

func (b *boot) applyConfChange(e *datadir.Event) {
	v, id := &b.members, e.Member.ID
	v.raft = e.ApplyToRaft(v.raft)
	repairs := e.Change == entries.PromoteMember && b.rules.RepairsPromotion
	if b.unapplied(e) || repairs {
		e.ApplyTo(v.backend)
	}
	if b.unapplied(e) || repairs || b.rules.ReplaysIntoMemory {
		e.ApplyTo(v.served)
	}
	// 3.6 updates its v2 store from the list in memory, which is already at the consistent index.
	switch {
	case e.Change == entries.PromoteMember && b.rules.SkipsGonePromotion && !v.served.Has(id):
	case e.Change == entries.UpdateMember && v.served.Has(id):
		member := v.served.Members[id]
		member.PeerURLs = e.Member.PeerURLs
		member.IsLearner = member.IsLearner && !b.rules.UpdateClearsLearner
		v.v2.Members[id] = member
		// The patch that kept the learner flag also made the change in place, in memory.
		if b.unapplied(e) || b.rules.ReplaysIntoMemory || !b.rules.UpdateClearsLearner {
			v.served.Members[id] = member
		}
		if b.unapplied(e) {
			v.backend.Members[id] = member
		}
	case e.Change != entries.UpdateMember:
		e.ApplyTo(v.v2)
	}
}

// compareMembers holds where the start ends up against the true cluster.
func (b *boot) compareMembers() {
	if b.member.Log == nil || b.findings.Has(MembersReplay) {
		return
	}
	truth, raft := b.member.ClusterAt(b.last), b.members.raft
	dependsOnFlag := truth.Guessed != 0 && b.maxLearners > 1
	if truth.Unsettled != "" || dependsOnFlag {
		return
	}
	differences := truth.Differences(b.members.served)
	if !raft.Equal(truth.ConfState) {
		differences = append(differences, fmt.Sprintf("raft would have %s, not %s", raft, truth.ConfState))
	}
	f := verify.Finding{ID: MembersWrong, File: b.dbFile}
	if len(differences) == 0 {
		if stale := truth.Differences(b.members.backend); len(stale) > 0 && b.rules.State == release.Backend {
			f.ID, f.Severity = MembersStale, verify.Warning
			f.Message = fmt.Sprintf("The log puts the members right for this start, but in the db %s. "+
				"A row is mended when its member next starts; until then, a restart after a snapshot would use it.", strings.Join(stale, "; "))
			b.findings.Add(f)
		}
		return
	}
	f.Message = fmt.Sprintf("etcd %s would start with the wrong members: %s.", b.target, strings.Join(differences, "; "))
	genuine := 0
	for _, id := range raft.Voters {
		if truth.ConfState.IsVoter(id) {
			genuine++
		}
	}
	self := b.member.ID()
	soleVoter := len(truth.ConfState.Voters) == 1 && truth.ConfState.IsVoter(self)
	lacksQuorum := genuine <= len(raft.Voters)/2
	lacksItself := truth.Roster.Has(self) && !b.members.served.Has(self) && !b.members.served.Removed[self]
	switch {
	case lacksQuorum && (soleVoter || b.rules.VotersFromBackend):
		f.Message += " It could never elect a leader."
		b.fail(verify.Hangs, f)
	case lacksItself:
		f.Message += " It would die as it announces itself."
		f.EtcdSays = "failed to update; member unknown"
		b.fail(verify.Dies, f)
	default:
		b.fail(verify.RunsWrong, f)
	}
}
