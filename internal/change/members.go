package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// requireEveryMember refuses a cluster-wide change that leaves a member out.
func (r *Request) requireEveryMember(plans []*Plan) error {
	absent := map[snapdb.ID]snapdb.Member{}
	for _, plan := range plans {
		if m := plan.Member; plan.Clusterwide && !plan.Empty() && m.Log != nil {
			// Both ends of the tail count: its conf changes may or may not commit.
			for _, other := range append(m.ClusterAt(m.Committed()).Others(m.ID()), m.ClusterAt(m.Log.Last()).Others(m.ID())...) {
				absent[other.ID] = other
			}
		}
	}
	for _, plan := range plans {
		if i := slices.IndexFunc(plans, func(p *Plan) bool { return p.Clusterwide }); i >= 0 && !plan.Empty() && plan.Command != plans[i].Command {
			return Refuse("the members would not get the same change: it is the %s on %s, but the %s on %s",
				plans[i].Command, plans[i].Member.Path, plan.Command, plan.Member.Path)
		}
		delete(absent, plan.Member.ID())
	}
	for _, plan := range plans {
		for _, id := range plan.Leaving {
			delete(absent, id)
		}
	}
	if r.Vet != nil && !allEmpty(plans) {
		if err := r.Vet(plans); err != nil {
			return err
		}
	}
	if len(absent) == 0 {
		return nil
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(absent)), func(id snapdb.ID) bool { return !slices.Contains(r.Peers, id) }) && !r.AllStopped {
		maps.DeleteFunc(absent, func(id snapdb.ID, _ snapdb.Member) bool { return slices.Contains(r.Peers, id) })
		return Refuse("this change must be made on every member while all are stopped, or a member crash-loops at its first snapshot from the leader. "+
			"Not given: %s. Give their data dirs or --peer reports too, or stop them all, pass --all-stopped, and run the same command on each", nameMembers(absent))
	}
	last := plans[len(plans)-1]
	last.Notes = append(last.Notes, "Before you start any member, run the same command on "+nameMembers(absent)+".")
	return nil
}

func nameMembers(members map[snapdb.ID]snapdb.Member) string {
	var names []string
	for _, m := range (snapdb.Roster{Members: members}).List() {
		names = append(names, fmt.Sprintf("%s (%s)", m.ID, text.Line(strings.TrimSpace(m.Name+" "+strings.Join(text.URLs(m.PeerURLs), " ")))))
	}
	return strings.Join(names, ", ")
}
