package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// checkIdentity holds that the db is of the log's cluster, and that this member still belongs to it.
func (c *checker) checkIdentity(backend *datadir.Backend) {
	if c.Log.Metadata == nil {
		return
	}
	cluster := c.ClusterAt(c.Log.Last())
	switch {
	case c.fromOtherCluster(backend, cluster):
		c.failForOtherCluster(backend)
	case cluster.Roster.Removed[c.ID()]:
		c.fail(Dies, Finding{
			ID: MemberRemoved, EtcdSays: "the member has been permanently removed from the cluster",
			Message: fmt.Sprintf("This member, %s, was removed from the cluster.", c.ID()),
			Remedy:  "`etcdmend member replace` adds the host again. If this is the last copy of the data, `etcdmend restore` makes a cluster from it.",
		})
	case cluster.Unsettled != "" && len(c.findings.Errors()) == 0:
		effect := RunsWrong
		if c.rules.VotersFromBackend && zombiesBlockQuorum(backend) {
			effect = Hangs
		}
		c.fail(effect, Finding{
			ID: MembersUnsettled, Message: "The files disagree on the members: " + cluster.Unsettled + ".",
			Remedy: "Compare with `etcdctl member list` on a healthy member. " + replaceMember,
		})
	}
}

// zombiesBlockQuorum reports whether the db's rows have no majority without
// voters that its own record of raft's configuration lacks.
func zombiesBlockQuorum(backend *datadir.Backend) bool {
	if backend.ConfState == nil {
		return false
	}
	voters := backend.Roster.ConfState().Voters
	zombies := slices.DeleteFunc(slices.Clone(voters), backend.ConfState.Has)
	return len(voters)-len(zombies) <= len(voters)/2
}

func (c *checker) failForOtherCluster(backend *datadir.Backend) {
	f := Finding{ID: DBOtherCluster, File: backend.Path, Message: fmt.Sprintf(
		"The db lists %s, and none of them is this member, %s, or known to its log. It comes from another cluster.", backend.Roster.ConfState(), c.ID())}
	switch {
	case c.rules.VotersFromBackend:
		c.fail(Hangs, f)
	case c.rules.State == release.Backend:
		f.EtcdSays = "failed to update; member unknown"
		c.fail(Dies, f)
	default:
		c.fail(RunsWrong, f)
	}
}

// fromOtherCluster reports whether the log knows none of the db's members.
// A member that is still catching up is itself missing from its db.
func (c *checker) fromOtherCluster(backend *datadir.Backend, cluster datadir.Cluster) bool {
	rows := backend.Roster
	knowsThisMember := rows.Has(c.ID()) || rows.Removed[c.ID()]
	if len(rows.Members) == 0 || knowsThisMember || c.JustRestored() {
		return false
	}
	known := map[snapdb.ID]bool{}
	for _, e := range c.Events {
		known[e.Member.ID] = true
	}
	if snap := c.RecordedSnap(); snap != nil {
		for _, id := range snap.ConfState.Voters {
			known[id] = true
		}
	}
	return len(known) > 0 && len(cluster.Roster.Members) > 0 &&
		!slices.ContainsFunc(rows.List(), func(m snapdb.Member) bool { return known[m.ID] })
}

// viewsOfMembership compares the backend's member rows with what raft used. The
// check for a target leaves this out, as it follows the rows through the start.
func viewsOfMembership(m *datadir.Member) Findings {
	backend := m.Current().Backend
	rules := release.RulesFor(m.LastRelease())
	if !isStoppedWithLog(m) || backend.DB == nil || backend.Partial {
		return nil
	}
	index := backend.ConsistentIndex
	if rules.RowsRunAhead() {
		index = m.Committed()
	}
	cluster := m.ClusterAt(index)
	differences := cluster.Differences(backend.Roster)
	snap := m.RecordedSnap()
	isBehindSnapshot := snap != nil && snap.Index > backend.ConsistentIndex
	if isBehindSnapshot || len(differences) == 0 || cluster.Unsettled != "" {
		return nil
	}
	f := Finding{ID: MembersDiffer, Severity: Error, Effect: RunsWrong, File: backend.Path}
	f.Message = "The db's members differ from raft's: " + strings.Join(differences, "; ") + "."
	if rules.State != release.Backend {
		f.Severity, f.Effect = Warning, ""
		f.Message += " This release does not read them, but 3.6 and later do."
	}
	f.Run(append([]string{"snapshot"}, m.Args()...)...)
	return Findings{f}
}
