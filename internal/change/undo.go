package change

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// planUndo takes back one change, or the rounds of one election. They come newest first.
func (d *memberDir) planUndo(changes ...*Change) (*journalPlan, error) {
	newest := changes[0]
	plan := d.newJournalPlan("undo of " + newest.Command)
	plan.undoes = changes
	if d.hasNoStepOf(newest) {
		changes = changes[1:]
	}
	if len(changes) == 0 {
		plan.JournalOnly = true
		plan.Notes = []string{"That change was interrupted before its first step. Only its staged files are removed."}
		return plan, nil
	}
	c := changes[0]
	how := c.movedOn(d.Member)
	if c.State == overtaken {
		how = "it ran while the change was unfinished"
	}
	if isOtherCluster := c.ClusterID != 0 && c.ClusterID != d.ClusterID() && c.Replacement == nil; isOtherCluster {
		how = cmp.Or(how, "the files are now of another cluster")
	}
	if how != "" {
		var instead string
		if strings.HasPrefix(c.Command, "downgrade") {
			instead = ". To go back to a newer release, just start it"
		} else if c.Replacement != nil && c.SavedDB() != "" {
			instead = ". The old files are in " + c.Dir + ". To go back to them, give `restore` that folder of each member, each with --from"
		}
		return nil, refusal.New(refusal.MovedOn, "etcd has moved on since `%s` on %s: %s. Undoing it now would lose data%s", c.Command, d.Path, how, instead)
	}
	if strings.HasPrefix(c.Command, "member replace") {
		plan.Notes = append(plan.Notes, "The cluster has removed the old member, so etcd will not run on its files. Run `member replace` again before you start it.")
	}
	plan.Clusterwide, plan.Leaving, plan.Election = c.Clusterwide, c.Leaving, c.Election
	for _, made := range changes {
		steps, err := made.stepsBack()
		if err != nil {
			return nil, err
		}
		if path := d.rottenSaved(made); path != "" {
			return nil, refusal.New(refusal.JournalIncomplete, "nothing was changed: %s has been damaged since it was saved, so `%s` cannot be undone", path, c.Command)
		}
		plan.Steps = append(plan.Steps, steps...)
	}
	if first := changes[len(changes)-1]; c.State == done && d.lacksOldSnap(first, plan.Steps) {
		return nil, refusal.New(refusal.JournalIncomplete, "nothing was changed: %s has been damaged or removed since, and etcd would not start without it once `%s` is undone",
			filepath.Join(d.SnapDir, first.OldSnap), c.Command)
	}
	return plan, d.requireEditable(c)
}

// lacksOldSnap reports whether the files would have none to start from after the steps back.
func (d *memberDir) lacksOldSnap(c *Change, back []job.Step) bool {
	isSound := func(file *datadir.SnapFile) bool { return filepath.Base(file.Path) == c.OldSnap && file.Snap != nil }
	putsItBack := func(step job.Step) bool { return step.Op == job.Put && step.File == SnapFile(c.OldSnap) }
	return c.OldSnap != "" && !slices.ContainsFunc(d.SnapFiles, isSound) && !slices.ContainsFunc(back, putsItBack)
}

func (c *Change) stepsBack() (steps []job.Step, err error) {
	if why := c.whyIrreversible(); why != "" {
		return nil, refusal.New(refusal.JournalIncomplete, "`%s` cannot be undone: %s", c.Command, why)
	}
	for _, step := range c.stepsToUndo() {
		back := job.Step{Op: job.Remove, File: step.File, What: "take it away again"}
		switch {
		case step.Op == job.Edit:
			back = job.Step{Op: job.Edit, File: step.File, What: "put back the rows", Rows: reversed(step.Rows)}
		case step.Saved && !durable.Exists(c.savedCopy(step.File)):
			return nil, refusal.New(refusal.JournalIncomplete, "the journal has lost %s, so the change cannot be undone", c.savedCopy(step.File))
		case step.Saved:
			back = job.Step{Op: job.Put, File: step.File, What: "put back the journal's copy"}
		}
		steps = append(steps, back)
	}
	return steps, nil
}

// Undo takes back the last change of each data dir, or of none.
func Undo(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	r := &run{Request: request, ctx: ctx, mayBeEmpty: true}
	return r.fromJournal(func(d *memberDir, everyone []standing) (*journalPlan, error) {
		if replacement := lastReplacement(everyone); replacement != nil {
			return r.planUndoOf(replacement, d)
		}
		c := d.journal.last()
		for _, other := range everyone {
			if other.Last.wasAlsoMadeOn(d) {
				return nil, refusal.New(refusal.JournalIncomplete, "nothing was changed: the last change of %s is `%s`, but the journal of %s, in %s, does not end with it. "+
					"Undone on some members only, it would leave them at odds", other.Path, other.Last.Command, d.Path, d.journal.dir)
			}
		}
		switch {
		case c == nil:
			return d.planNoChange(), nil
		case c.State == done && slices.ContainsFunc(everyone, func(other standing) bool { return other.Last.isLeftOverBeside(c) }):
			note := fmt.Sprintf("This run only finishes with an interrupted change. To take back `%s` here, run undo again.", c.Command)
			return d.planNothing(note), nil
		}
		return d.planUndo(d.journal.lastRounds()...)
	})
}

// wasAlsoMadeOn reports that another member's change has no counterpart in a journal
// that should have one. c may be nil.
func (c *Change) wasAlsoMadeOn(d *memberDir) bool {
	own := d.journal.changes
	switch {
	case c == nil:
		return false
	case c.Election == nil:
		return len(own) == 0 && c.State == done && !slices.Contains(c.Unchanged, d.ID())
	}
	for len(own) > 0 && own[len(own)-1].isLeftOverBeside(c) {
		own = own[:len(own)-1]
	}
	endsWithIt := len(own) > 0 && own[len(own)-1].isSameAs(c)
	// No member begins a round until all have finished the one before.
	return c.Round > job.Vote && slices.Contains(c.Election.Members, d.ID()) && !endsWithIt
}

// isLeftOverBeside reports an interrupted run that another member's change is no part of. c may be nil.
func (c *Change) isLeftOverBeside(other *Change) bool {
	if c == nil {
		return false
	}
	if c.Election != nil {
		return c.Round == job.Vote && !c.isSameAs(other)
	}
	return c.State == undoing && (!c.Clusterwide || !c.isSameAs(other))
}

// Discard drops each data dir's journal, after which its changes cannot be undone. etcd may be running.
func Discard(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	r := &run{Request: request, ctx: ctx, besideEtcd: true}
	return r.fromJournal(func(d *memberDir, _ []standing) (*journalPlan, error) {
		changes := slices.Clone(d.journal.changes)
		if len(changes) == 0 && len(d.journal.leftovers) == 0 {
			return d.planNoChange(), nil
		}
		if last := d.journal.last(); last.canResume(d.Member) {
			return nil, d.refuseUnfinished(last)
		}
		hasDB := func(c *Change) bool { return c.SavedDB() != "" }
		if i := slices.IndexFunc(changes, hasDB); i >= 0 && checkpointOfBackend(d.Backend) == noData {
			return nil, refusal.New(refusal.Damaged, "nothing was deleted: %s has lost its db, and %s may be the last copy. Run `%s` first",
				d.Path, changes[i].SavedDB(), text.Command(append([]string{"repair", "--from", changes[i].SavedDB()}, d.Args()...)...))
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
	return &journalPlan{Plan: &job.Plan{Member: d.Member, Command: "undo", Notes: []string{note}}, dir: d}
}

func (r *run) fromJournal(plan func(*memberDir, []standing) (*journalPlan, error)) (_ []*job.Plan, err error) {
	defer func() { err = r.end(nil, err) }()
	if err := r.open(); err != nil {
		return nil, err
	}
	var journalPlans []*journalPlan
	isOfReplacement := r.mayBeEmpty && lastReplacement(r.everyone) != nil
	for _, d := range r.dirs {
		if err := d.journal.requireFound(d.Member, r.JournalDir); err != nil && !isOfReplacement {
			return nil, err
		}
		p, err := plan(d, r.everyone)
		if err != nil {
			return nil, err
		}
		journalPlans = append(journalPlans, p)
	}
	group := &Group{}
	if !r.besideEtcd && !isOfReplacement { // neither running members nor those of two clusters can be compared
		if group, err = r.group(); err != nil {
			return nil, err
		}
	}
	group.Require = func(a *cluster.Agreement) error { return a.RequireOfPeers(whyPeerCannotUndo) }
	plans := plansOf(journalPlans)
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
