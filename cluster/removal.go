package cluster

import (
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// RequireRemovable refuses unless the members that were compared can drop the dead ones
// offline, and then elect a leader that has every write of theirs. allStopped is the
// caller's word for survivors that were not compared.
func (a *Agreement) RequireRemovable(dead []snapdb.ID, allStopped bool) error {
	if err := a.RequireSound(); err != nil {
		return err
	}
	return removal{dead, allStopped}.check(a.judge)
}

// removal is a request to drop dead members offline.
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
		if slices.Contains(r.dead, v.id()) {
			return refusal.New(refusal.UnsafeRemoval, "%s is to be removed, and so cannot be a survivor; leave its files out", v.label())
		}
	}
	for _, id := range r.dead {
		if !slices.ContainsFunc(j.own, func(v *View) bool { return v.knowsOf(id) }) {
			return refusal.New(refusal.NotAMember, "%s is not a member; the members are %s", id, snapdb.JoinIDs(slices.Sorted(maps.Keys(j.roster.Members))))
		}
	}
	toChange := where(j.own, func(v *View) bool { return v.Files != nil && !r.isDone(v.roster()) })
	if len(toChange) == 0 {
		return nil
	}
	for _, v := range toChange {
		voters := len(v.roster().ConfState().Voters)
		if left := len(r.survivorsOf(v.roster()).ConfState().Voters); left >= quorum(voters) {
			return refusal.New(refusal.HasQuorum, "the survivors still have quorum, with %d of %d voters. Start them, and use `etcdctl member remove`", left, voters)
		}
	}
	return r.checkSurvivors(j)
}

func (r removal) checkSurvivors(j *judge) error {
	survivors := r.survivorsOf(j.roster)
	if len(survivors.ConfState().Voters) == 0 {
		return refusal.New(refusal.UnsafeRemoval, "no voter would remain. To make a cluster of a learner's data, use `etcdmend recover`")
	}
	if err := requireNoneAccused(j.own); err != nil {
		return err
	}
	if err := r.checkAgreement(j, survivors); err != nil {
		return err
	}
	return r.checkElection(j, survivors)
}

// requireNoneAccused takes the alarms of all, as one that lags may lack them. Such a one would get its db from the accused.
func requireNoneAccused(survivors []*View) error {
	for _, v := range survivors {
		if slices.ContainsFunc(survivors, func(other *View) bool { return other.Accuses(v.id()) }) {
			return refusal.New(refusal.UnsafeRemoval, "the alarm CORRUPT may be about the db of %s. Remove that too, if another survivor has the same writes. "+
				"If not, `etcdmend restore --accept-unproved` makes a new cluster from these files", v.label())
		}
	}
	return nil
}

// checkAgreement requires that the survivors would count the same voters, now and later.
func (r removal) checkAgreement(j *judge, survivors snapdb.Roster) error {
	for _, v := range j.own {
		for _, pending := range v.Pending {
			// A change to a dead member is rejected once its ID is removed.
			if pending.Kind == entries.ConfChange && pending.Index > v.committed() && !slices.Contains(r.dead, pending.Member) {
				return refusal.New(refusal.UnsafeRemoval, "%s has a change to member %s at index %d that may or may not commit, so the outcome is open. "+
					"Remove that member too, or make a new cluster with `etcdmend recover`", v.label(), pending.Member, pending.Index)
			}
		}
		if own := r.survivorsOf(v.roster()).ConfState(); !own.Equal(survivors.ConfState()) {
			return refusal.New(refusal.UnsafeRemoval, "%s would be left with %s, and the others with %s, as its log lacks a conf change. Remove it too, and add it back later",
				v.label(), own, survivors.ConfState())
		}
	}
	return nil
}

// checkElection requires that only a survivor with every write can win. The old
// cluster may have committed an entry that a single survivor holds. If A, B and C survive
// of seven and only A has entry 90, then B and C could elect one of themselves and
// overwrite it.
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
		return refusal.New(refusal.MembersMissing, "every survivor needs the same change, and not all are accounted for. What is dead must be removed too. Not given: %s", snapdb.JoinIDs(unseen))
	}
	// Of one or two voters every election needs all, so the freshest wins unseen.
	if len(unseen) > 0 && (len(conf.Voters) > 2 || len(conf.Learners) > 0) {
		return refusal.New(refusal.ReportsNeeded, "with more than two voters or a learner left, the logs must be compared. Not given: %s", snapdb.JoinIDs(unseen))
	}
	if len(staler) >= quorum(len(conf.Voters)) {
		return refusal.New(refusal.UnsafeRemoval, "%s has the newest writes, but the voters that lack them (%s) could elect a leader without it. "+
			"Remove those too and add them back later; or, if it is a learner, make a new cluster from it with `etcdmend recover`", freshest.label(), snapdb.JoinIDs(staler))
	}
	return nil
}
