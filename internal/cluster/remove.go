package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// RemoveMembers drops dead members from the survivors' files, so that these can
// elect a leader. Each survivor gets a snapshot with the new membership at its
// own index. No entry is invented: the logs are unequal, and an entry that one
// member made up would not match another's.
func RemoveMembers(request change.Request, dead []snapdb.ID, peers Peers) ([]*change.Plan, error) {
	request.Peers = peers.ids()
	r := removal{dead: slices.Compact(slices.Sorted(slices.Values(dead))), allStopped: request.AllStopped}
	return change.Run(request, func(members []*datadir.Member) ([]*change.Plan, error) {
		j, err := peers.join(members)
		if err != nil {
			return nil, err
		}
		if err := r.check(j); err != nil {
			return nil, err
		}
		plans, err := change.Each(r.plan)(members)
		j.noteUncompared(plans)
		return plans, err
	})
}

type removal struct {
	dead       []snapdb.ID
	allStopped bool
}

func (r removal) survivorsOf(roster snapdb.Roster) snapdb.Roster {
	roster = roster.Clone()
	for _, id := range r.dead {
		roster.Remove(id)
	}
	return roster
}

func (r removal) isDone(roster snapdb.Roster) bool {
	return !slices.ContainsFunc(r.dead, func(id snapdb.ID) bool { return !roster.Removed[id] })
}

func (r removal) check(j *judge) error {
	for _, v := range j.all {
		switch {
		case v.MemberID == nil:
			return change.Refuse("%s has no WAL. If etcd runs with --wal-dir, give the same here", v.label())
		case !v.sound():
			return change.Refuse("%s is damaged (%s); repair it, or remove it too", v.label(), v.damage()[0].ID)
		case slices.Contains(r.dead, v.id()):
			return change.Refuse("%s is to be removed, and so cannot be a survivor; leave its files out", v.label())
		}
	}
	for _, id := range r.dead {
		if !slices.ContainsFunc(j.own, func(v *View) bool { return v.knowsOf(id) }) {
			return change.Refuse("%s is not a member; the members are %s", id, snapdb.JoinIDs(slices.Sorted(maps.Keys(j.roster.Members))))
		}
	}
	toChange := slices.DeleteFunc(slices.Clone(j.own), func(v *View) bool { return v.files == nil || r.isDone(v.roster()) })
	if len(toChange) == 0 {
		return nil
	}
	for _, v := range toChange {
		if voters, left := len(v.roster().ConfState().Voters), len(r.survivorsOf(v.roster()).ConfState().Voters); left >= quorum(voters) {
			return change.Refuse("the survivors still have quorum, with %d of %d voters. Start them, and use `etcdctl member remove`", left, voters)
		}
	}
	survivors := r.survivorsOf(j.roster)
	if len(survivors.ConfState().Voters) == 0 {
		return change.Refuse("no voter would remain. To make a cluster of a learner's data, use `etcdmend recover`")
	}
	if err := r.checkAgreement(j, survivors); err != nil {
		return err
	}
	return r.checkElection(j, survivors)
}

// checkAgreement requires that the survivors would count the same voters, now and later.
func (r removal) checkAgreement(j *judge, survivors snapdb.Roster) error {
	for _, v := range j.own {
		for _, pending := range v.Pending {
			// A change to a dead member is rejected once its ID is removed.
			if pending.Kind == entries.ConfChange && pending.Index > v.committed() && !slices.Contains(r.dead, pending.Member) {
				return change.Refuse("%s has a change to member %s at index %d that may or may not commit, so the outcome is open. "+
					"Remove that member too, or make a new cluster with `etcdmend recover`", v.label(), pending.Member, pending.Index)
			}
		}
		if own := r.survivorsOf(v.roster()).ConfState(); !own.Equal(survivors.ConfState()) {
			return change.Refuse("%s would be left with %s, and the others with %s, as its log lacks a conf change. Remove it too, and add it back later",
				v.label(), own, survivors.ConfState())
		}
	}
	return nil
}

// checkElection requires that only a survivor with every write can win. The old
// cluster may have committed an entry that a single survivor holds.
func (r removal) checkElection(j *judge, survivors snapdb.Roster) error {
	conf := survivors.ConfState()
	freshest := slices.MaxFunc(j.own, byFreshness)
	var staler, unseen []snapdb.ID
	for _, m := range survivors.List() {
		switch v := j.viewOf(m.ID); {
		case v == nil:
			unseen = append(unseen, m.ID)
		case !m.IsLearner && byFreshness(v, freshest) < 0:
			staler = append(staler, m.ID)
		}
	}
	if len(unseen) > 0 && !r.allStopped {
		return change.Refuse("every survivor needs the same change, and not all are accounted for. Give %s as a DIR or --peer, or remove what is dead too", snapdb.JoinIDs(unseen))
	}
	// Of one or two voters every election needs all, so the freshest wins unseen.
	if len(unseen) > 0 && (len(conf.Voters) > 2 || len(conf.Learners) > 0) {
		return change.Refuse("with more than two voters or a learner left, the logs must be compared, and --all-stopped is not enough. Give %s as a DIR or --peer", snapdb.JoinIDs(unseen))
	}
	if len(staler) >= quorum(len(conf.Voters)) {
		return change.Refuse("%s has the newest writes, but the voters that lack them (%s) could elect a leader without it. "+
			"Remove those too and add them back later; or, if it is a learner, make a new cluster from it with `etcdmend recover`", freshest.label(), snapdb.JoinIDs(staler))
	}
	return nil
}

func (r removal) plan(m *datadir.Member) (*change.Plan, error) {
	plan := &change.Plan{
		Member: m, Command: "member remove " + strings.ReplaceAll(snapdb.JoinIDs(r.dead), " ", ""), Clusterwide: true, Leaving: r.dead,
	}
	now := m.ClusterAt(m.Committed())
	if r.isDone(now.Roster) {
		plan.Notes = []string{"They are already removed."}
		return plan, nil
	}
	// The snapshot must lie past each committed conf change, which was checked against the old members.
	index := m.Current().Backend.ConsistentIndex
	for _, e := range m.EventsIn(index, m.Committed()) {
		if e.Kind == entries.ConfChange {
			index = e.Index
		}
	}
	snapshot, err := forcesnap.New(m, index)
	if err != nil {
		return nil, err
	}
	snapshot.Store.Roster = r.survivorsOf(snapshot.Store.Roster)
	snapshot.ConfState = snapshot.Store.Roster.ConfState()
	plan.Notes = []string{
		fmt.Sprintf("The cluster goes from %s to %s.", now.ConfState, snapshot.ConfState),
		"The removed members must never start again: together they could form a second cluster with the same ID. Wipe their data dirs.",
		"Writes that only they had are lost. Stop whatever restarts etcd first.",
	}
	holds := snapshot.Holds(m.LastRelease())
	plan.ReadBack = func(m *datadir.Member) error {
		report, err := verify.Member(m, verify.Options{})
		if err == nil && report.Findings.Has(verify.MembersUnsettled, verify.MemberRemoved, verify.MembersDiffer) {
			err = errors.New(report.Findings[0].Message)
		}
		return errors.Join(err, holds(m))
	}
	return plan, snapshot.AddTo(plan)
}
