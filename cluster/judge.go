package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

const nothingToDo = "Nothing to do."

// judge holds the views while they are weighed.
type judge struct {
	all []*View
	// own has one view for each member of this cluster, and sound those of them to rely on.
	own, sound []*View
	// repeats show a member that own has already. They are compared, and do not vote.
	repeats []*View
	// roster is the membership as the member that is furthest on has it.
	roster   snapdb.Roster
	version  release.Version
	findings verify.Findings
	// unstable are the findings against stability, with the member that each is about, or 0.
	unstable map[snapdb.ID][]string
	// verdict is the worst so far.
	verdict Verdict
	gaps    []gap
	// odd are the members whose data is in doubt after a divergence.
	odd    []*View
	alarms []snapdb.Alarm
}

func (j *judge) add(severity verify.Severity, id verify.ID, remedy, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if rest, ok := strings.CutPrefix(message, "member "); ok { // a label opens the sentence
		message = "Member " + rest
	}
	j.findings = append(j.findings, verify.Finding{ID: id, Severity: severity, Message: message, Remedy: remedy})
}

func (j *judge) lower(to Verdict) {
	if slices.Index(bestFirst, to) > slices.Index(bestFirst, j.verdict) {
		j.verdict = to
	}
}

func (j *judge) hasURL() bool {
	return slices.ContainsFunc(j.all, func(v *View) bool { return IsURL(v.Source) })
}

func (j *judge) whyNoSource() error {
	if len(j.all) == 0 {
		return errors.New("there is no member to compare")
	}
	return fmt.Errorf("no source could be read: %w", j.all[0].failure())
}

func newJudge(ctx context.Context, views []*View) *judge {
	j := &judge{verdict: OK, roster: snapdb.NewRoster(), unstable: map[snapdb.ID][]string{}}
	for _, v := range views {
		bound := value(v)
		if bound.Live == nil && bound.Err == nil {
			bound.Err = bound.validate()
		}
		if bound.Err != nil {
			bound.Report = nil
		}
		if bound.Files != nil {
			bound.Files = v.Files.WithContext(ctx)
		}
		j.all = append(j.all, &bound)
	}
	j.admit()
	// A member removed offline may be further on than the survivors, and must not supply the roster.
	j.findRemoved()
	if listing := where(j.sound, func(v *View) bool { return len(v.Members) > 0 }); len(listing) > 0 {
		j.roster = slices.MaxFunc(listing, func(a, b *View) int { return cmp.Compare(a.committed(), b.committed()) }).roster()
	}
	for _, m := range j.roster.List() {
		if j.viewOf(m.ID) == nil {
			j.add(verify.Warning, Unseen, "Give its data dir, a report of it, or its client URL.", "No source shows member %s (%s).", m.ID, text.Word(m.Name))
		}
	}
	j.findVersion()
	j.checkStability()
	j.findAlarms()
	return j
}

// admit picks one view for each member of the cluster that most members belong to.
func (j *judge) admit() {
	members := map[snapdb.ID]map[snapdb.ID]bool{}
	var clusterID snapdb.ID
	for _, v := range j.all {
		if v.Report == nil || v.MemberID == nil {
			continue
		}
		id := value(v.ClusterID)
		if members[id] == nil {
			members[id] = map[snapdb.ID]bool{}
		}
		members[id][v.id()] = true
		if len(members[id]) > len(members[clusterID]) {
			clusterID = id
		}
	}
	for _, v := range j.all {
		switch {
		case v.Report == nil || v.MemberID == nil:
			j.add(verify.Warning, Unreadable, "Check the source. The others are judged without it.", "%s.", v.failure())
		case value(v.ClusterID) != clusterID:
			j.diverge(OtherCluster, "If it should be a member, move its data dir aside and add it anew. Never change an ID.",
				"%s belongs to cluster %s, and the others to %s.", v.label(), value(v.ClusterID), clusterID)
		default:
			j.admitOne(v)
		}
	}
	j.sound = where(j.own, (*View).sound)
	j.checkRepeats()
}

// admitOne keeps the later of two views of one member.
func (j *judge) admitOne(v *View) {
	if !v.sound() {
		j.add(verify.Warning, Unreadable, "Run `etcdmend verify` on it. The others are judged without it.",
			"%s is damaged (%s): %s", v.label(), v.damage()[0].ID, v.damage()[0].Message)
	}
	i := slices.IndexFunc(j.own, func(other *View) bool { return other.id() == v.id() })
	if i < 0 {
		j.own = append(j.own, v)
		return
	}
	isLater := v.Live != nil || v.committed() > j.own[i].committed()
	if j.own[i].Live == nil && isLater {
		j.own[i], v = v, j.own[i]
	}
	j.repeats = append(j.repeats, v)
}

// checkRepeats lowers the verdict where it is open which of two views is the member.
func (j *judge) checkRepeats() {
	for _, v := range j.repeats {
		if counted := j.viewOf(v.id()); v.isAtOddsWith(counted) {
			j.lower(Unproved)
			j.add(verify.Warning, Duplicate, "Give only the one that etcd runs on. If that is the earlier one, it lacks entries, so keep the other.",
				"%s and %s both show member %s, and differ. They are at entries %d and %d.", text.Word(counted.Source), text.Word(v.Source), v.id(), counted.committed(), v.committed())
		} else {
			j.add(verify.Info, Duplicate, nothingToDo, "%s shows member %s again, and does not count.", text.Word(v.Source), v.id())
		}
	}
}

// isAtOddsWith reports whether a repeat is at another point than the view that counts. Files are read before
// a running member is asked, so they may only be behind it.
func (v *View) isAtOddsWith(counted *View) bool {
	switch {
	case v.Live != nil:
		return !v.Live.CaughtUp || !counted.Live.CaughtUp
	case counted.Live != nil:
		return v.committed() > counted.committed()
	}
	// A change by this tool, or damage, moves neither end of the log.
	startsAlike := slices.Equal(v.Releases, counted.Releases) && v.sound() == counted.sound()
	return v.committed() != counted.committed() || byFreshness(v, counted) != 0 || !startsAlike
}

func (j *judge) viewOf(id snapdb.ID) *View {
	if i := slices.IndexFunc(j.own, func(v *View) bool { return v.id() == id }); i >= 0 {
		return j.own[i]
	}
	return nil
}

// findRemoved takes out the members that another knows to be removed.
func (j *judge) findRemoved() {
	all := slices.Clone(j.sound)
	j.sound = slices.DeleteFunc(j.sound, func(v *View) bool {
		i := slices.IndexFunc(all, func(other *View) bool {
			// A running member does not list the removed, but one that is further on would list this one.
			listsLaterMembers := other.Live != nil && len(other.Members) > 0 && other.committed() > v.committed()
			dropped := listsLaterMembers && v.roster().Has(v.id()) && !other.roster().Has(v.id())
			return dropped || other.roster().Removed[v.id()]
		})
		if i >= 0 {
			j.diverge(RemovedMember, "Do not start it. Move its data dir aside, and add the host anew.", "%s was removed from the cluster, as %s shows.", v.label(), all[i].label())
		}
		return i >= 0
	})
}

func (j *judge) diverge(id verify.ID, remedy, format string, args ...any) {
	j.lower(Diverged)
	j.add(verify.Error, id, remedy, format, args...)
}

func quorum(voters int) int { return voters/2 + 1 }

// voters returns the sound views of voters.
func (j *judge) voters() []*View {
	conf := j.roster.ConfState()
	return where(j.sound, func(v *View) bool { return conf.IsVoter(v.id()) })
}

func (j *judge) findVersion() {
	voters := len(j.roster.ConfState().Voters)
	reports := map[release.Version]int{}
	for _, v := range j.voters() {
		reports[v.ClusterVersion.Series()]++
	}
	why := fmt.Sprintf("it takes %d of the %s to agree, and %d could be read", quorum(voters), text.Count(voters, "voter"), len(j.voters()))
	switch {
	case voters == 0:
		why = "no source shows who the voters are"
	case len(j.voters()) >= quorum(voters):
		why = "the voters report different versions, and none has a majority"
	}
	for reported, count := range reports {
		switch {
		case count < quorum(voters):
		case reported.Decided():
			j.version = reported
			return
		default:
			why = "the cluster is still forming, and agrees on a version only once every member has started"
		}
	}
	j.add(verify.Info, Undecided, "Give more members, or start those that never ran.", "The cluster version is undecided: %s.", why)
}

// findAlarms takes those of the member that is furthest on, and of each running member
// that has caught up. One that lags may have an alarm that was cleared.
func (j *judge) findAlarms() {
	j.alarms = []snapdb.Alarm{}
	byProgress := byFreshness
	if j.isRunning() {
		byProgress = byApplied
	}
	for _, v := range j.sound {
		isCurrent := v == slices.MaxFunc(j.sound, byProgress) || value(v.Live).CaughtUp
		for _, alarm := range v.Alarms {
			if isCurrent && !slices.Contains(j.alarms, alarm) {
				j.alarms = append(j.alarms, alarm)
			}
		}
	}
	for _, alarm := range j.alarms {
		remedy := "Replace that member, and then run `etcdctl alarm disarm`."
		if alarm.Type == "NOSPACE" {
			remedy = "Run `etcdctl compact`, `etcdctl defrag --cluster` and `etcdctl alarm disarm`. Or stop every member, and give them all to `etcdmend repair --reclaim`."
		}
		j.add(verify.Warning, AlarmRaised, remedy, "Member %s has raised the alarm %s, so the cluster refuses writes.", alarm.Member, text.Word(alarm.Type))
	}
}

func byApplied(a, b *View) int {
	return cmp.Compare(value(a.ConsistentIndex), value(b.ConsistentIndex))
}

// byFreshness is raft's order of logs: by the last entry's term, then its index.
func byFreshness(a, b *View) int {
	return cmp.Or(cmp.Compare(value(a.LastTerm), value(b.LastTerm)), cmp.Compare(value(a.LastIndex), value(b.LastIndex)))
}

func (j *judge) stable() bool {
	return len(j.unstable) == 0 && len(j.sound) > 0 && j.verdict != Diverged
}

func (j *judge) conclude(question Question, answeredYes bool) *Judgement {
	result := &Judgement{Stable: j.stable(), Members: j.rows(), Alarms: j.alarms}
	// Until a divergence is settled, it is open who the survivors are.
	if j.verdict == NoQuorum {
		result.Lost = j.explainNoQuorum()
	}
	if len(j.alarms) > 0 {
		j.lower(Alarmed)
	}
	if !answeredYes {
		j.lower(Blocked)
	}
	result.Verdict, result.Findings = j.verdict, j.findings.Sorted()
	// A removal is the cure for a dead or corrupt member, and its own test asks for a quorum.
	if question.Remove != 0 && answeredYes && j.verdict != Diverged {
		result.Verdict = OK
	}
	if !j.version.IsZero() {
		result.Version = new(j.version.Short())
	}
	if voters := where(j.voters(), func(v *View) bool { return !slices.Contains(j.odd, v) }); len(voters) > 0 {
		result.Freshest = slices.MaxFunc(voters, byFreshness).MemberID
	}
	return result
}
