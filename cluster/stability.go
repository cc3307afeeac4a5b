package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

const letItRun = "Let the members run until they have caught up, then look again."

// against records a reason against stability. about is the one member whose
// removal would do away with it, or 0.
func (j *judge) against(about snapdb.ID, id verify.ID, remedy, format string, args ...any) {
	j.unstable[about] = append(j.unstable[about], string(id))
	j.add(verify.Warning, id, remedy, format, args...)
}

func (j *judge) checkStability() {
	for _, m := range j.roster.List() {
		if len(m.ClientURLs) == 0 && j.viewOf(m.ID) == nil {
			j.against(m.ID, ChangePending, "Start it, or remove it.", "Member %s (%s) was added, but has never started.", m.ID, text.Word(strings.Join(text.URLs(m.PeerURLs), ",")))
		}
	}
	for _, v := range j.sound {
		j.checkMember(v)
	}
	j.checkReleases()
}

func (j *judge) checkMember(v *View) {
	differences := datadir.Cluster{Roster: j.roster}.Differences(v.roster())
	if !v.isRunningLearner() && len(differences) > 0 {
		const remedy = letItRun + " If they still differ, stop them, and run `etcdmend verify` on each."
		j.lower(Unproved)
		j.against(v.id(), MembersDiffer, remedy, "For %s, %s.", v.label(), strings.Join(differences, "; "))
	}
	expected := j.version
	if expected.IsZero() {
		expected = j.sound[0].ClusterVersion
	}
	switch version := v.ClusterVersion; {
	case !version.Decided() && !j.version.Decided():
		j.against(0, VersionPending, "Start the members that have never run.", "%s has no cluster version yet.", v.label())
	case !version.Decided():
		j.against(v.id(), VersionsDiffer, letItRun, "%s has no cluster version yet, and others have %s.", v.label(), expected.Short())
	case expected.Decided() && version.Series() != expected.Series():
		j.against(v.id(), VersionsDiffer, "If a downgrade is half done, finish or undo it. Otherwise let the members run until they have caught up.",
			"%s has cluster version %s, and others have %s.", v.label(), version.Short(), expected.Short())
	case v.Downgrade.Enabled:
		j.against(0, VersionPending, "Finish the downgrade, or run `etcdctl downgrade cancel`.", "%s has a downgrade to %s under way.", v.label(), v.Downgrade.Target.Short())
	case v.Live != nil && !v.StorageVersion.IsZero() && v.StorageVersion != version.Series():
		j.against(0, VersionPending, letItRun, "%s still has storage version %s.", v.label(), v.StorageVersion.Short())
	}
	for _, change := range v.Pending {
		id, what := VersionPending, "a change of version"
		if change.Kind == entries.ConfChange {
			id, what = ChangePending, fmt.Sprintf("a change to member %s", change.Member)
		}
		j.against(0, id, letItRun, "%s has %s at index %d that it has not applied.", v.label(), what, change.Index)
	}
	switch {
	case v.Live == nil:
	case v.Live.Leader == 0:
		j.against(v.id(), NoLeader, "Start enough members for a quorum, and check the network between them.", "%s has no leader.", v.label())
	case !v.Live.CaughtUp:
		j.against(v.id(), Lagging, letItRun, "%s has applied only up to index %d.", v.label(), value(v.ConsistentIndex))
	}
}

func (j *judge) checkReleases() {
	var releases []release.Version
	for _, v := range j.sound {
		if v.Live != nil && !slices.Contains(releases, v.Live.Release) {
			releases = append(releases, v.Live.Release)
		}
	}
	slices.SortFunc(releases, release.Version.Compare)
	switch {
	case len(releases) > 1:
		j.against(0, MixedReleases, "Finish the rollout.", "The running members are on different releases, from %s to %s.", releases[0], releases[len(releases)-1])
	case len(releases) == 0 || !j.version.Decided() || !releases[0].Series().After(j.version):
	default:
		// The leader raises the version once every member answers, so a single dead one holds it back.
		var holdsBack snapdb.ID
		answers := func(m snapdb.Member) bool { return j.viewOf(m.ID) != nil && j.viewOf(m.ID).Live != nil }
		if silent := slices.DeleteFunc(j.roster.List(), answers); len(silent) == 1 {
			holdsBack = silent[0].ID
		}
		j.against(holdsBack, VersionPending, "Finish the rollout: every member must run the new release.",
			"The running members are on %s, but the cluster version is still %s.", releases[0], j.version.Short())
	}
}
