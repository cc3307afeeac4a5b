package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// checkService lowers the verdict for each member that is not seen to serve. In a cluster
// that is wholly stopped, a member counts if it would serve. The guards of changes
// do not ask this, since they work on survivors too.
func (j *judge) checkService() {
	if slices.ContainsFunc(j.all, func(v *View) bool { return !v.sound() }) {
		j.lower(Degraded)
	}
	if len(j.roster.Members) == 0 || len(j.missing()) > 0 {
		j.lower(Unproved)
	}
	for _, v := range j.sound {
		j.checkServes(v)
	}
	j.checkCommitIsSafe()
	if !j.hasQuorum() {
		j.lower(NoQuorum)
	}
}

func (j *judge) checkServes(v *View) {
	if v.Live != nil {
		if v.Live.Leader == 0 || !v.Live.CaughtUp { // the findings on stability say so
			j.lower(Degraded)
		}
		return
	}
	// The files are fit to compare, and yet etcd fails on them, as with a wrong owner.
	if i := slices.IndexFunc(v.Damage, func(f verify.Finding) bool { return f.ID != verify.DBAlarm }); i >= 0 {
		j.lower(Degraded)
		j.add(verify.Warning, NotServing, "Run `etcdmend verify` on it.", "%s has a fault (%s): %s", v.label(), v.Damage[i].ID, v.Damage[i].Message)
	} else if v.stopsItsRelease() {
		j.lower(Degraded)
		j.add(verify.Warning, NotServing, "Run `etcdmend check` on it, with its --config.", "%s last ran etcd %s, which will not start on its files with default flags.", v.label(), v.LastRelease)
	}
	switch {
	case v.Running:
		j.lower(Unproved)
		j.add(verify.Warning, NotServing, "Give its client URL.", "%s is running, and its files do not show whether it has a leader.", v.label())
	case j.isRunning():
		j.lower(Degraded)
		j.add(verify.Warning, NotServing, "Start it, and give its client URL.", "%s is stopped, while other members run.", v.label())
	}
	// Who votes is then open, and the findings on stability say so.
	if slices.ContainsFunc(v.Pending, func(c Change) bool { return c.Kind == entries.ConfChange && c.Index > j.committed() }) {
		j.lower(Unproved)
	}
}

// stopsItsRelease reports whether a restart would fail. In a downgrade, it is the older release that starts next.
func (v *View) stopsItsRelease() bool {
	if next, _ := v.VerdictFor(release.Newest(v.Downgrade.Target)); v.Downgrade.Enabled && next.Verdict == Starts {
		return false
	}
	last, _ := v.VerdictFor(v.lastRelease())
	return last.Verdict == fails
}

// lastRelease returns the newest known patch of the minor that last ran, or zero.
func (v *View) lastRelease() (last release.Version) {
	for _, newest := range release.Known() {
		if newest.Short() == v.LastRelease {
			last = newest
		}
	}
	return last
}

func (j *judge) committed() (index uint64) {
	for _, v := range j.sound {
		index = max(index, v.committed())
	}
	return index
}

func (j *judge) isRunning() bool {
	return slices.ContainsFunc(j.sound, func(v *View) bool { return v.Running })
}

// missing returns the members that no sound view shows.
func (j *judge) missing() (ids []snapdb.ID) {
	for _, m := range j.roster.List() {
		if !slices.Contains(j.sound, j.viewOf(m.ID)) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (j *judge) seesQuorum() bool {
	return len(j.voters()) >= quorum(len(j.roster.ConfState().Voters))
}

// hasQuorum takes a leader for a quorum, since a leader without one steps down.
func (j *judge) hasQuorum() bool {
	answering := where(j.sound, func(v *View) bool { return v.Live != nil })
	if len(answering) == 0 {
		return j.seesQuorum()
	}
	return slices.ContainsFunc(answering, func(v *View) bool { return v.Live.Leader != 0 })
}

// explainNoQuorum says what would give the cluster a quorum. It returns the members
// to remove offline, if that removal would be accepted.
func (j *judge) explainNoQuorum() (lost []snapdb.ID) {
	voters := len(j.roster.ConfState().Voters)
	switch {
	case voters == 0:
		j.add(verify.Error, QuorumLost, "Give the other members too, and run `etcdmend repair` on any that is damaged.", "No sound voter was seen, so the cluster is not known to serve.")
		return nil
	case j.seesQuorum():
		j.add(verify.Error, QuorumLost, "Start the members that are stopped, and check the network between them.", "No running member has a leader, so the cluster does not serve.")
		return nil
	}
	missing := j.missing()
	remedy := "If the others can come back, start or repair them, and give them too. "
	if err := j.checkRemoval(missing); err != nil {
		remedy += fmt.Sprintf("Removing them alone is not enough: %v.", err)
	} else {
		lost = missing
		ids := strings.ReplaceAll(snapdb.JoinIDs(lost), " ", "")
		remedy += "If they are lost for good, stop every survivor, and add the survivors' data dirs to: " + text.Command("member", "remove", ids)
	}
	j.add(verify.Error, QuorumLost, remedy, "The members that were seen cannot serve: a quorum takes %d of the %s, and they have %d. Missing: %s.",
		quorum(voters), text.Count(voters, "voter"), len(j.voters()), snapdb.JoinIDs(missing))
	return lost
}

// checkRemoval asks the guard of an offline removal, as if only the survivors had been given.
func (j *judge) checkRemoval(dead []snapdb.ID) error {
	if j.isRunning() && len(j.voters()) > 0 { // the guard needs the logs at rest
		return nil
	}
	return removal{dead: dead}.checkSurvivors(&judge{own: j.sound, roster: j.roster})
}
