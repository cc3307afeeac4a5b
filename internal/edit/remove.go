package edit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

// RemoveMembers drops dead members from the survivors' files, so that these can
// elect a leader. Each survivor gets a snapshot with the new membership at its
// own index. No entry is invented: the logs are unequal, and an entry that one
// member made up would not match another's.
func RemoveMembers(ctx context.Context, request job.Request, names []string, acceptUnproved bool) ([]*job.Plan, error) {
	return change.Run(ctx, request, func(group *change.Group) ([]*job.Plan, error) {
		agreement, err := group.Agreement()
		if err != nil {
			return nil, err
		}
		if err := agreement.RequireSound(); err != nil {
			return nil, err
		}
		dead, err := resolveDead(names, agreement.Reports(), group.Members[0])
		if err != nil {
			return nil, err
		}
		if err := agreement.RequireRemovable(dead, request.AllStopped); err != nil {
			return nil, err
		}
		// Without quorum, etcd cannot be started to settle such an entry.
		if doubt := agreement.ReplayDoubt(); doubt != "" && !acceptUnproved {
			return nil, refusal.New(refusal.Unproved, "nothing was changed. %s Check its keys once the cluster runs", doubt)
		}
		return change.Each(func(m *datadir.Member) (*job.Plan, error) { return planRemoval(m, dead) })(group)
	})
}

// resolveDead also finds members that an earlier run has removed, by the names that they had.
func resolveDead(names []string, reports []*cluster.Report, m *datadir.Member) (dead []snapdb.ID, err error) {
	var listed, former []snapdb.Member
	for _, r := range reports {
		listed = append(listed, r.Members...)
		for _, id := range r.RemovedIDs {
			former = append(former, snapdb.Member{ID: id})
		}
		for _, pending := range r.Pending {
			former = append(former, snapdb.Member{ID: pending.Member})
		}
	}
	for _, e := range m.Events {
		former = append(former, e.Member)
	}
	for _, file := range m.SnapFiles {
		if file.V2 != nil {
			former = append(former, file.V2.Roster.List()...)
		}
	}
	final := slices.Concat(listed, m.ClusterAt(m.Log.Last()).Roster.List())
	for _, name := range names {
		id, err := resolve(name, listed)
		isListed := slices.ContainsFunc(listed, func(m snapdb.Member) bool { return m.Name == name })
		formerID, formerErr := resolve(name, former)
		// A member that never started has no name yet, and may well be meant.
		mayBeNameless := formerID.String() != name && slices.ContainsFunc(final, func(m snapdb.Member) bool { return m.Name == "" })
		if err != nil && !isListed && !mayBeNameless && formerErr == nil {
			id, err = formerID, nil
		}
		if err != nil {
			_, err = resolve(name, final)
			return nil, cmp.Or[error](err, refusal.New(refusal.NotAMember, "%s is not yet a member; give its ID", text.Word(name)))
		}
		dead = append(dead, id)
	}
	return slices.Compact(slices.Sorted(slices.Values(dead))), nil
}

func planRemoval(m *datadir.Member, dead []snapdb.ID) (*job.Plan, error) {
	plan := &job.Plan{
		Member: m, Command: "member remove " + strings.ReplaceAll(snapdb.JoinIDs(dead), " ", ""), Clusterwide: true, Leaving: dead,
	}
	now := m.ClusterAt(m.Committed())
	if !slices.ContainsFunc(dead, func(id snapdb.ID) bool { return !now.Roster.Removed[id] }) {
		plan.Notes = []string{"They are already removed."}
		return plan, nil
	}
	// The snapshot must lie past each committed conf change, which was checked against the old members.
	index := m.Current().Backend.ConsistentIndex
	for _, e := range m.EventsIn(index, m.Committed()) {
		if e.Kind == entries.ConfChange {
			index = e.Index
		}
	}
	snapshot, err := forcesnap.New(m, index)
	if err != nil {
		return nil, err
	}
	snapshot.Store.Roster = snapshot.Store.Roster.Clone()
	for _, id := range dead {
		snapshot.Store.Roster.Remove(id)
	}
	snapshot.ConfState = snapshot.Store.Roster.ConfState()
	plan.Notes = []string{
		fmt.Sprintf("The cluster goes from %s to %s.", now.ConfState, snapshot.ConfState),
		"The removed members must never start again: together they could form a second cluster with the same ID. Wipe their data dirs.",
		"Writes that only they had are lost. Stop whatever restarts etcd first.",
	}
	holds := snapshot.Holds(m.LastRelease())
	plan.ReadBack = func(m *datadir.Member) error {
		report, err := verify.NewExam(m).Report()
		if err == nil && report.Findings.Has(verify.MembersUnsettled, verify.MemberRemoved, verify.MembersDiffer) {
			err = errors.New(report.Findings[0].Message)
		}
		return errors.Join(err, holds(m))
	}
	return plan, snapshot.AddTo(plan)
}
