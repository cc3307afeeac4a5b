package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// answer reports whether every part of the question is answered yes.
func (j *judge) answer(question Question) bool {
	before := len(j.findings.Errors())
	if question.Target != nil {
		j.mayStart(*question.Target)
	}
	if question.Remove != 0 {
		j.mayRemove(question.Remove)
	}
	if question.Wait > 0 && question.Remove == 0 && j.hasURL() {
		j.requireVotersUp()
		if j.verdict != OK { // a learner too may be on its way
			return false
		}
	}
	// A removal has its own, narrower test of stability.
	return len(j.findings.Errors()) == before && (question.Wait == 0 || question.Remove != 0 || j.stable())
}

func (j *judge) requireVotersUp() {
	for _, m := range j.roster.List() {
		if v := j.viewOf(m.ID); !m.IsLearner && (v == nil || v.Live == nil) {
			j.add(verify.Error, VoterDown, "Start it, and give its client URL.", "Member %s (%s) is not seen to be running.", m.ID, text.Word(m.Name))
		}
	}
}

func (j *judge) mayStart(target version.Target) {
	if len(j.roster.Members) == 0 {
		j.add(verify.Error, TargetBlocked, "Give the data dirs of the members, or reports of them.", "No source shows who the members are.")
	}
	for _, m := range j.roster.List() {
		v := j.viewOf(m.ID)
		severity := verify.Error
		if v == nil {
			if m.IsLearner {
				severity = verify.Warning
			}
			j.add(severity, TargetBlocked, "Give its data dir, or a report from `etcdmend inspect -w json`.", "Member %s (%s) is not accounted for.", m.ID, text.Word(m.Name))
			continue
		}
		remedy := "On its host: " + text.Command("check", "--target", target.String(), v.Path)
		runsSeries := v.Live != nil && v.Live.Release.Series() == target.Series()
		switch verdict, known := v.VerdictFor(target.Version); {
		case runsSeries && (target.Bare || v.Live.Release == target.Version):
		case v.Running:
			j.add(severity, TargetBlocked, "Stop it, and give its data dir or a report of it.", "%s is running, and only its files at rest can show what etcd %s would do.", v.label(), target)
		case !known:
			j.add(severity, TargetBlocked, remedy, "The report of %s has no verdict for etcd %s.", v.label(), target)
		case verdict.Verdict != Starts:
			j.add(severity, TargetBlocked, remedy, "%s is %s for etcd %s.", v.label(), verdict.Verdict, target)
		}
	}
}

func (j *judge) mayRemove(id snapdb.ID) {
	refuse := func(remedy, format string, args ...any) {
		j.add(verify.Error, RemoveUnsafe, remedy, "Do not remove member %s now: %s.", id, fmt.Sprintf(format, args...))
	}
	if !j.roster.Has(id) {
		refuse("Take the ID from the table.", "no source lists it as a member")
		return
	}
	var reasons []string
	for about, ids := range j.unstable {
		if about != id {
			reasons = append(reasons, ids...)
		}
	}
	slices.Sort(reasons)
	if len(reasons) > 0 {
		refuse("Try again once it is, or wait for that.", "the cluster is not stable (%s)", strings.Join(slices.Compact(reasons), ", "))
	}
	if j.findings.Has(CommitAtRisk) {
		refuse("First follow "+string(CommitAtRisk)+".", "acknowledged writes are at risk")
	}
	conf := j.roster.ConfState()
	healthy := j.healthyVoters()
	remaining := len(where(healthy, func(v *View) bool { return v.id() != id }))
	switch after := len(conf.Without(id).Voters); {
	case after == 0:
		refuse("Add another member first.", "it is the last voter")
	case len(healthy) < quorum(len(conf.Voters)):
		refuse("Bring more members up, and give the client URL of each. If they are lost for good, see `etcdmend member remove`.",
			"only %d of %s are seen to be healthy, so no change can commit", len(healthy), text.Count(len(conf.Voters), "voter"))
	case remaining < quorum(after):
		refuse("Bring the other members up first, or remove a dead one.", "of the %s left only %d would be healthy, which is no quorum", text.Count(after, "voter"), remaining)
	}
}

// healthyVoters are those that serve. In a cluster that is wholly stopped, they
// are those that would.
func (j *judge) healthyVoters() []*View {
	return where(j.voters(), func(v *View) bool {
		if v.Live == nil {
			return !j.hasURL() && !j.isRunning() && len(v.Damage) == 0
		}
		return v.Live.Leader != 0 && v.Live.CaughtUp
	})
}
