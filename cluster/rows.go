package cluster

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/version"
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
	Release        string          `json:"release,omitempty"`
	ClusterVersion version.Version `json:"cluster_version"`
	LastTerm       *uint64         `json:"last_term"`
	LastIndex      *uint64         `json:"last_index"`
	CommitIndex    *uint64         `json:"commit_index"`
	Revision       *int64          `json:"revision"`
	// StartsOn lists the minors whose newest patch will start on a stopped member.
	StartsOn []string `json:"starts_on"`
}

func (j *judge) rows() []Row {
	rows := []Row{}
	for _, v := range j.all {
		rows = append(rows, j.rowOf(v))
	}
	for _, m := range j.roster.List() {
		if j.viewOf(m.ID) == nil {
			rows = append(rows, Row{ID: &m.ID, Name: m.Name, IsLearner: m.IsLearner, State: NotGiven, StartsOn: []string{}})
		}
	}
	return rows
}

func (j *judge) rowOf(v *View) Row {
	if v.Report == nil {
		return Row{Source: v.Source, State: j.stateOf(v), StartsOn: []string{}}
	}
	member, ok := j.roster.Members[v.id()]
	if !ok {
		member = v.roster().Members[v.id()]
	}
	row := Row{
		ID: v.MemberID, Name: member.Name, IsLearner: member.IsLearner, Source: v.Source, State: j.stateOf(v),
		Release: v.LastRelease, ClusterVersion: v.ClusterVersion, StartsOn: []string{},
		LastTerm: v.LastTerm, LastIndex: v.LastIndex, CommitIndex: v.CommitIndex, Revision: v.Revision,
	}
	if v.Live != nil {
		row.Release = v.Live.Release.String()
		row.IsLeader = v.Live.Leader == v.id()
	}
	for _, newest := range release.Known() {
		if verdict, _ := v.VerdictFor(newest); verdict.Verdict == Starts {
			row.StartsOn = append(row.StartsOn, newest.Short())
		}
	}
	return row
}

func (j *judge) stateOf(v *View) State {
	isAhead := func(other *View) bool { return other.committed() > max(v.committed(), value(v.LastIndex)) }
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
	case v.Live != nil && !v.Live.CaughtUp, v.Live == nil && slices.ContainsFunc(j.sound, isAhead):
		return Behind
	case v.Running:
		return Running
	}
	return Stopped
}
