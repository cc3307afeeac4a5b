package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

func (d *memberDir) planUndo(c *Change) (*journalPlan, error) {
	plan := d.newJournalPlan("undo of " + c.Command)
	plan.apply = func() error { return d.interrupted(d.revert(c)) }
	if c.State == preparing {
		plan.JournalOnly = true
		plan.Notes = []string{"That change was interrupted before its first step. Only its staged files are removed."}
		return plan, nil
	}
	how := c.movedOn(d.Member)
	if c.State == overtaken {
		how = "it ran while the change was unfinished"
	}
	if how != "" || c.ClusterID != d.ClusterID() {
		return nil, refusal.New(refusal.MovedOn, "etcd has moved on since `%s` on %s: %s. Undoing it now would lose data. "+
			"To go back to a newer release, just start it", c.Command, d.Path, how)
	}
	plan.Clusterwide, plan.Leaving = c.Clusterwide, c.Leaving
	// After a crash, this tells the members that are still to be undone from those that are done.
	plan.announce = func() error { return d.interrupted(d.record(c, undoing)) }
	for _, step := range slices.Backward(c.Steps) {
		back := job.Step{Op: job.Remove, File: step.File, What: "take it away again"}
		switch {
		case step.Op == job.Edit:
			back = job.Step{Op: job.Edit, File: step.File, What: "put back the rows", Rows: reversed(step.Rows)}
		case step.Saved && !durable.Exists(c.savedCopy(step.File)):
			return nil, refusal.New(refusal.JournalIncomplete, "the journal has lost %s, so the change cannot be undone", c.savedCopy(step.File))
		case step.Saved:
			back = job.Step{Op: job.Put, File: step.File, What: "put back the journal's copy"}
		}
		plan.Steps = append(plan.Steps, back)
	}
	return plan, d.requireEditable(c)
}

// Undo takes back the last change of each data dir, or of none.
func Undo(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	return fromJournal(ctx, request, func(d *memberDir, all []*memberDir) (*journalPlan, error) {
		c := d.journal.last()
		switch {
		case c == nil:
			return d.planNoChange(), nil
		case c.State == done && slices.ContainsFunc(all, func(other *memberDir) bool { return other.isUndoingWithout(c) }):
			note := fmt.Sprintf("This run only finishes an interrupted undo. To take back `%s` here, run undo again.", c.Command)
			return d.planNothing(note), nil
		}
		return d.planUndo(c)
	})
}

// isUndoingWithout reports an interrupted undo that another member's change need be no part of.
func (d *memberDir) isUndoingWithout(other *Change) bool {
	c := d.journal.last()
	return c != nil && c.State == undoing && (!c.Clusterwide || c.Command != other.Command)
}

// Discard drops each data dir's journal, after which its changes cannot be undone.
func Discard(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	return fromJournal(ctx, request, func(d *memberDir, _ []*memberDir) (*journalPlan, error) {
		changes := slices.Clone(d.journal.changes)
		if len(changes) == 0 && len(d.journal.leftovers) == 0 {
			return d.planNoChange(), nil
		}
		if last := d.journal.last(); last.canResume(d.Member) {
			return nil, refusal.New(refusal.Unfinished, "`%s` on %s is unfinished; run it again or undo it first", last.Command, d.Path)
		}
		plan := d.newJournalPlan("undo --discard")
		plan.JournalOnly = true
		plan.apply = func() error {
			for _, c := range changes {
				if err := d.forget(c); err != nil {
					return err
				}
			}
			return d.sweep()
		}
		for _, leftover := range d.journal.leftovers {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Delete %s, which an interrupted run left.", leftover))
		}
		for _, c := range changes {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Delete %s, after which `%s` cannot be undone.", c.Dir, c.Command))
		}
		for _, export := range d.journal.exports {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Keep %s, which may be the only copy of its keys.", export))
		}
		return plan, nil
	})
}

func (d *memberDir) planNoChange() *journalPlan {
	return d.planNothing(fmt.Sprintf("The journal in %s has no change of this member.", d.journal.dir))
}

func (d *memberDir) planNothing(note string) *journalPlan {
	return &journalPlan{Plan: &job.Plan{Member: d.Member, Command: "undo", Notes: []string{note}}}
}

func fromJournal(ctx context.Context, request job.Request, plan func(d *memberDir, all []*memberDir) (*journalPlan, error)) (_ []*job.Plan, err error) {
	r := &run{Request: request, ctx: ctx}
	defer func() { err = r.end(nil, err) }()
	if err := r.open(); err != nil {
		return nil, err
	}
	var journalPlans []*journalPlan
	for _, d := range r.dirs {
		if err := d.journal.requireFound(d.Member, request.JournalDir); err != nil {
			return nil, err
		}
		p, err := plan(d, r.dirs)
		if err != nil {
			return nil, err
		}
		journalPlans = append(journalPlans, p)
	}
	plans := plansOf(journalPlans)
	for _, p := range plans {
		if p.Empty() && slices.ContainsFunc(plans, func(other *job.Plan) bool { return other.Clusterwide }) {
			p.Notes = append(p.Notes, "The others have a change to take back. Before you start any, see with `etcdmend cluster` that all agree.")
		}
	}
	group := r.group()
	group.PeerObstacle = whyPeerCannotUndo
	if err := r.guard(group, plans); err != nil {
		return nil, err
	}
	return plans, r.applyFromJournal(journalPlans)
}

func whyPeerCannotUndo(peer *cluster.Report) string {
	last := peer.LastChange
	if last == nil || last.Obstacle == "" {
		return ""
	}
	return fmt.Sprintf("by its report, the %s cannot be undone (%s). If the report is older than this change, save it again", last.Command, last.Obstacle)
}
