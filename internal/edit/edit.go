// Package edit has the offline changes that a user asks for, as opposed to those
// that a release or damage calls for.
//
// An edit of one member's db would make it diverge, and stopped members have unequal
// logs. So an edit is made as the next leader would make it, in three rounds that each
// end on every member before the next begins:
//
//	vote    each member gets a term above all of theirs
//	append  each gets what it lacks of the freshest log, and then the edit as new entries
//	commit  each applies them, and takes a snapshot
//
// For example, A ends at entry 40 of term 3, B at 35, and C at 42 of term 2. A is the
// freshest. All get term 4. B gets 36 to 40, and C's entries of term 2 that A lacks are
// replaced. Entry 41 is the new leader's empty one, and 42 the edit.
//
// Each state on the way is one that raft itself can reach, so etcd may start after a crash
// at any point. The edit is then made on all members or on none. Without the vote, two
// members could reuse term 4 for other entries, and the third would never find out.
package edit

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Edit is a change to the cluster's state. Exactly one of its first four fields is set.
type Edit struct {
	Moves       []Move
	Delete      *Delete
	DisableAuth bool
	// Reclaim compacts, clears the space alarm and defragments.
	Reclaim bool

	// Without names the members that are lost, or will be replaced. The rest must be a quorum.
	Without []string
}

// proposal is what an edit has to add to the log. It has no entries if the edit is made already.
type proposal struct {
	entries           []entry
	notes, afterwards []string
}

func (e Edit) command() string {
	switch {
	case e.Moves != nil:
		return movesCommand(e.Moves)
	case e.Delete != nil:
		return e.Delete.command()
	case e.DisableAuth:
		return "auth disable"
	}
	return "repair --reclaim"
}

// propose returns the edit for a cluster with these members and this db. A move needs no db.
func (e Edit) propose(roster snapdb.Roster, db *datadir.Backend) (proposal, error) {
	switch {
	case e.Moves != nil:
		return proposeMoves(e.Moves, roster)
	case e.Delete != nil:
		return e.Delete.propose(db)
	case e.DisableAuth:
		return proposeNoAuth(db)
	}
	return proposeReclaim(db)
}

// isMadeOn reports whether a member's db shows the edit.
func (e Edit) isMadeOn(m *datadir.Member) bool {
	db := m.Current().Backend
	p, err := e.propose(m.ClusterAt(db.ConsistentIndex).Roster, db)
	return err == nil && len(p.entries) == 0
}

// isSettledOn reports whether a member shows the edit, and still would if it came to lead.
func (e Edit) isSettledOn(m *datadir.Member) bool {
	if !e.isMadeOn(m) {
		return false
	}
	p, err := proposeAtEnd(m, e)
	return err == nil && len(p.entries) == 0
}

// Run makes an edit on a sole voter, or on all members at once.
func Run(ctx context.Context, request job.Request, e Edit) ([]*job.Plan, error) {
	return change.Run(ctx, request, func(group *change.Group) ([]*job.Plan, error) {
		won, err := elect(ctx, group, e)
		if err != nil {
			return nil, err
		}
		plans, err := change.Each(func(m *datadir.Member) (*job.Plan, error) { return planMember(m, e, won) })(group)
		if i := slices.IndexFunc(plans, func(p *job.Plan) bool { return p.Member.ID() == won.Leader }); i >= 0 {
			plans[i].Notes, plans[i].Afterwards = slices.Concat(won.Notes, plans[i].Notes), won.Afterwards
		}
		return plans, err
	})
}

func planMember(m *datadir.Member, e Edit, won *election) (_ *job.Plan, err error) {
	plan := &job.Plan{Member: m, Command: e.command()}
	if !won.Needed && !e.Reclaim {
		return plan, nil
	}
	f, err := newFollower(m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	plan.Scratch = f.Scratch
	if won.Needed {
		plan.Clusterwide, plan.Election = true, &job.Election{Term: won.Term, Members: won.members()}
		if err := f.follow(won, e); err != nil {
			return plan, err
		}
	}
	if e.Reclaim {
		if err := f.defragment(m.Current().Backend.Size); err != nil {
			return plan, err
		}
	}
	plan.Steps, plan.Notes, plan.ReadBack = f.allSteps(), f.notes, readBack(f.Member)
	return plan, nil
}
