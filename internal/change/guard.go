package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// guard holds the plans against the whole cluster. Every change begins with it.
func (r *run) guard(group *Group, plans []*job.Plan) error {
	if err := r.shareIntents(plans); err != nil {
		return err
	}
	// This holds with nothing to change too, as the user starts the members next.
	if slices.ContainsFunc(plans, func(p *job.Plan) bool { return p.Clusterwide }) {
		if err := requireSameChange(r.intents); err != nil {
			return err
		}
		if err := r.requireAgreement(group, plans); err != nil {
			return err
		}
		if err := r.requireEveryMember(plans); err != nil {
			return err
		}
	}
	if r.Vet != nil && !allEmpty(plans) {
		return r.Vet(plans)
	}
	return nil
}

func requireOneCluster(members []standing) error {
	for i, a := range members {
		for _, b := range members[i+1:] {
			switch {
			case a.MemberID == 0 || b.MemberID == 0:
			case a.ClusterID != b.ClusterID:
				return refusal.New(refusal.MembersMismatch, "%s and %s belong to different clusters, %s and %s", a.Path, b.Path, a.ClusterID, b.ClusterID)
			case a.MemberID == b.MemberID:
				return refusal.New(refusal.MembersMismatch, "%s and %s are the same member, %s", a.Path, b.Path, a.MemberID)
			}
		}
	}
	return nil
}

// RequireUnderstood refuses files of which a change might drop what it does not know.
func RequireUnderstood(m *datadir.Member) error {
	if foreign := m.Foreign(); foreign != "" {
		return refusal.New(refusal.UnknownFormat, "%s was left alone, as %s", m.Path, foreign)
	}
	return nil
}

func requireSameChange(intents []intent) error {
	clusterwide := intents[slices.IndexFunc(intents, func(i intent) bool { return i.Clusterwide })]
	for _, other := range intents {
		if !other.Empty && other.Command != clusterwide.Command {
			return refusal.New(refusal.MembersMismatch, "the members would not get the same change: it is the %s on %s, but the %s on %s",
				clusterwide.Command, clusterwide.Path, other.Command, other.Path)
		}
	}
	return nil
}

func (r *run) requireAgreement(group *Group, plans []*job.Plan) error {
	if group.IsOneMember {
		return nil
	}
	agreement, err := group.Agreement()
	if err != nil {
		return err
	}
	if group.Require != nil {
		if err := group.Require(agreement); err != nil {
			return err
		}
	}
	// A plan must not pass for more thoroughly checked than it is.
	last := plans[len(plans)-1]
	last.Notes = append(last.Notes, slices.Concat(agreement.Ages(), agreement.Uncompared())...)
	return nil
}

// requireEveryMember refuses a cluster-wide change that leaves a member out.
func (r *run) requireEveryMember(plans []*job.Plan) error {
	if i := slices.IndexFunc(plans, func(p *job.Plan) bool { return p.Election != nil }); i >= 0 {
		absent := slices.DeleteFunc(slices.Clone(plans[i].Election.Members), r.hasLocked)
		if len(absent) > 0 {
			return refusal.New(refusal.DirsNeeded, "every member that got this change must be given at once. Not given: %s", snapdb.JoinIDs(absent))
		}
		return nil
	}
	elsewhere := r.membersElsewhere(plans)
	if len(elsewhere) == 0 {
		return nil
	}
	unknown := maps.Clone(elsewhere)
	for _, id := range r.Peers {
		delete(unknown, id)
	}
	for _, report := range r.Reports {
		delete(unknown, *report.MemberID) // the agreement has made sure of it
	}
	if len(unknown) > 0 && !r.AllStopped {
		return refusal.New(refusal.MembersMissing, "this change must be made on every member while all are stopped, "+
			"or a member crash-loops at its first snapshot from the leader. Not given: %s", nameMembers(unknown))
	}
	last := plans[len(plans)-1]
	last.Notes = append(last.Notes, "Before you start any member, run the same command on "+nameMembers(elsewhere)+".")
	return nil
}

// membersElsewhere returns the members that need the change, and that no run of the party has locked.
func (r *run) membersElsewhere(plans []*job.Plan) map[snapdb.ID]snapdb.Member {
	members := map[snapdb.ID]snapdb.Member{}
	for _, plan := range plans {
		if m := plan.Member; plan.Clusterwide && !plan.Empty() && m.Log != nil {
			// Both ends of the tail count: its conf changes may or may not commit.
			for _, other := range append(m.ClusterAt(m.Committed()).Others(m.ID()), m.ClusterAt(m.Log.Last()).Others(m.ID())...) {
				members[other.ID] = other
			}
		}
	}
	for _, plan := range plans {
		for _, id := range plan.Leaving {
			delete(members, id)
		}
	}
	maps.DeleteFunc(members, func(id snapdb.ID, _ snapdb.Member) bool { return r.hasLocked(id) })
	return members
}

func (r *run) hasLocked(id snapdb.ID) bool {
	return slices.ContainsFunc(r.everyone, func(s standing) bool { return s.MemberID == id })
}

func nameMembers(members map[snapdb.ID]snapdb.Member) string {
	var names []string
	for _, m := range (snapdb.Roster{Members: members}).List() {
		names = append(names, fmt.Sprintf("%s (%s)", m.ID, text.Line(strings.TrimSpace(m.Name+" "+strings.Join(text.URLs(m.PeerURLs), " ")))))
	}
	return strings.Join(names, ", ")
}
