package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Group is the members of one request: those whose data dirs are open, and those
// that it has reports of.
type Group struct {
	Members []*datadir.Member
	// PeerObstacle, if a planner sets it, says why a reported member cannot get the
	// same change, or returns "".
	PeerObstacle func(*cluster.Report) string

	// Agreement compares them all, once. It refuses if any have diverged.
	Agreement func() (*cluster.Agreement, error)
}

func (r *run) group() *Group {
	group := &Group{}
	for _, d := range r.dirs {
		group.Members = append(group.Members, d.Member)
	}
	group.Agreement = sync.OnceValues(func() (*cluster.Agreement, error) {
		return cluster.Agree(r.ctx, group.Members, r.Reports)
	})
	return group
}

// guard holds the plans against the whole cluster. Every change begins with it.
func (r *run) guard(group *Group, plans []*job.Plan) error {
	if allEmpty(plans) {
		return nil
	}
	if i := slices.IndexFunc(plans, func(p *job.Plan) bool { return p.Clusterwide }); i >= 0 {
		if err := requireSameChange(plans, plans[i]); err != nil {
			return err
		}
		if err := r.requireAgreement(group, plans); err != nil {
			return err
		}
		if err := r.requireEveryMember(plans); err != nil {
			return err
		}
	}
	if r.Vet != nil {
		return r.Vet(plans)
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

func requireSameChange(plans []*job.Plan, clusterwide *job.Plan) error {
	for _, plan := range plans {
		if !plan.Empty() && plan.Command != clusterwide.Command {
			return refusal.New(refusal.MembersMismatch, "the members would not get the same change: it is the %s on %s, but the %s on %s",
				clusterwide.Command, clusterwide.Member.Path, plan.Command, plan.Member.Path)
		}
	}
	return nil
}

func (r *run) requireAgreement(group *Group, plans []*job.Plan) error {
	if len(group.Members)+len(r.Reports) == 1 {
		return nil
	}
	agreement, err := group.Agreement()
	if err != nil {
		return err
	}
	if group.PeerObstacle != nil {
		if err := agreement.RequireOfPeers(group.PeerObstacle); err != nil {
			return err
		}
	}
	// A plan must not pass for more thoroughly checked than it is.
	last := plans[len(plans)-1]
	last.Notes = append(last.Notes, agreement.Uncompared()...)
	return nil
}

// requireEveryMember refuses a cluster-wide change that leaves a member out.
func (r *run) requireEveryMember(plans []*job.Plan) error {
	elsewhere := membersElsewhere(plans)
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

// membersElsewhere returns the members that need the change, and have no plan here.
func membersElsewhere(plans []*job.Plan) map[snapdb.ID]snapdb.Member {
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
		delete(members, plan.Member.ID())
		for _, id := range plan.Leaving {
			delete(members, id)
		}
	}
	return members
}

func nameMembers(members map[snapdb.ID]snapdb.Member) string {
	var names []string
	for _, m := range (snapdb.Roster{Members: members}).List() {
		names = append(names, fmt.Sprintf("%s (%s)", m.ID, text.Line(strings.TrimSpace(m.Name+" "+strings.Join(text.URLs(m.PeerURLs), " ")))))
	}
	return strings.Join(names, ", ")
}
