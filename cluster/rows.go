package cluster

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// State is how a member was found.
type State string

// The states. Only the first three count towards an answer.
const (
	Running State = "running"
	Stopped State = "stopped"
	// Behind is sound, but has committed less than another member.
	Behind State = "behind"

	Damaged     State = "damaged"
	NotRead     State = "unreadable"
	Unreachable State = "unreachable"
	Repeated    State = "duplicate"
	Foreign     State = "not-a-member"
	NotGiven    State = "not-given"
)

// Row is one source, or one member that no source shows.
type Row struct {
	ID        *snapdb.ID `json:"id"`
	Name      string     `json:"name"`
	IsLearner bool       `json:"is_learner"`
	IsLeader  bool       `json:"is_leader"`
	Source    string     `json:"source"`
	State     State      `json:"state"`
	// Release is the one that is running, or else the minor that last ran.
	Release        string         `json:"release,omitempty"`
	ClusterVersion snapdb.Version `json:"cluster_version"`
	LastTerm       *uint64        `json:"last_term"`
	LastIndex      *uint64        `json:"last_index"`
	CommitIndex    *uint64        `json:"commit_index"`
	Revision       *int64         `json:"revision"`
	// StartsOn lists the minors whose newest patch will start on a stopped member.
	StartsOn []string `json:"starts_on"`
}

func (j *judge) rows() []Row {
	rows := []Row{}
	for _, v := range j.all {
		row := Row{Source: v.Source, State: j.stateOf(v), StartsOn: []string{}}
		if v.Report != nil {
			row.describe(v, j.roster)
		}
		rows = append(rows, row)
	}
	for _, m := range j.roster.List() {
		if j.viewOf(m.ID) == nil {
			rows = append(rows, Row{ID: &m.ID, Name: m.Name, IsLearner: m.IsLearner, State: NotGiven, StartsOn: []string{}})
		}
	}
	return rows
}

func (row *Row) describe(v *View, roster snapdb.Roster) {
	member, ok := roster.Members[v.id()]
	if !ok {
		member = v.roster().Members[v.id()]
	}
	row.ID, row.Name, row.IsLearner, row.Release = v.MemberID, member.Name, member.IsLearner, v.LastRelease
	row.ClusterVersion, row.LastTerm, row.LastIndex, row.CommitIndex, row.Revision = v.ClusterVersion, v.LastTerm, v.LastIndex, v.CommitIndex, v.Revision
	if v.Live != nil {
		row.Release, row.IsLeader = v.Live.Release.String(), v.Live.Leader == v.id()
	}
	for _, newest := range release.Known() {
		if verdict, _ := v.VerdictFor(newest); verdict.Verdict == Starts {
			row.StartsOn = append(row.StartsOn, newest.Short())
		}
	}
}

func (j *judge) stateOf(v *View) State {
	switch {
	case v.Report == nil && IsURL(v.Source):
		return Unreachable
	case v.Report == nil || v.MemberID == nil:
		return NotRead
	case !slices.Contains(j.own, v) && j.viewOf(v.id()) != nil && value(j.viewOf(v.id()).ClusterID) == value(v.ClusterID):
		return Repeated
	case !v.sound():
		return Damaged
	case !slices.Contains(j.sound, v):
		return Foreign
	case v.Live != nil && !v.Live.CaughtUp,
		v.Live == nil && slices.ContainsFunc(j.sound, func(other *View) bool { return other.committed() > max(v.committed(), value(v.LastIndex)) }):
		return Behind
	case v.Running:
		return Running
	}
	return Stopped
}
