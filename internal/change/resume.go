package change

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// journalPlan is a plan that resumes, undoes or discards what the journal has. Its
// steps are only shown: the work is to revert undoes, or else to call apply.
type journalPlan struct {
	*job.Plan
	dir    *memberDir
	undoes []*Change
	// bar, unless it is nil, comes on every member before apply comes on any.
	bar   func() error
	apply func() error
}

func plansOf(journalPlans []*journalPlan) (plans []*job.Plan) {
	for _, p := range journalPlans {
		plans = append(plans, p.Plan)
	}
	return plans
}

func (r *run) applyFromJournal(plans []*journalPlan) error {
	if ok, err := r.confirmed(plansOf(plans)); !ok {
		return err
	}
	if err := r.await(Ready); err != nil {
		return err
	}
	r.ignoreCancel()
	for _, round := range []job.Round{job.Commit, job.Append, job.Vote, 0} {
		if err := r.undoRound(plans, round); err != nil {
			return err
		}
	}
	if err := r.barAll(plans); err != nil {
		return err
	}
	for _, plan := range plans {
		if plan.apply == nil {
			continue
		}
		if err := plan.apply(); err != nil {
			return err
		}
		plan.Applied = true
	}
	return nil
}

// undoRound marks one round on every member, and then reverts it. After a crash, the mark
// tells the members that are still to be undone from those that are done.
func (r *run) undoRound(plans []*journalPlan, round job.Round) error {
	mark := func(plan *journalPlan, c *Change) error {
		if plan.dir.hasNoStepOf(c) {
			return nil
		}
		return plan.dir.beginUndo(c)
	}
	revert := func(plan *journalPlan, c *Change) error {
		err := plan.dir.revert(c)
		plan.Applied = err == nil && c == plan.undoes[len(plan.undoes)-1]
		return err
	}
	for _, act := range []func(*journalPlan, *Change) error{mark, revert} {
		for _, plan := range plans {
			if i := slices.IndexFunc(plan.undoes, func(c *Change) bool { return c.Round == round }); i >= 0 {
				if err := act(plan, plan.undoes[i]); err != nil {
					return plan.dir.interrupted(err)
				}
			}
		}
		if err := r.await(applied); err != nil {
			return r.dirs[0].interrupted(err)
		}
	}
	return nil
}

func (d *memberDir) newJournalPlan(command string, notes ...string) *journalPlan {
	return &journalPlan{Plan: &job.Plan{Member: d.Member, Command: command, Journal: d.journal.dir, Notes: notes}, dir: d}
}

// resume finishes the changes that were interrupted, and returns their plans. Of an election
// it finishes only the round that was begun, which needs no other member.
func (r *run) resume() (plans []*job.Plan, resumed bool, err error) {
	var interrupted []*journalPlan
	for _, d := range r.dirs {
		plan, err := d.planResume()
		if err != nil {
			return nil, false, err
		}
		if plan != nil {
			interrupted = append(interrupted, plan)
		}
	}
	if resumed, err = r.anyRun(len(interrupted) > 0); !resumed || err != nil {
		return nil, false, err
	}
	plans = plansOf(interrupted)
	// The guards passed when the change began, and half a change is worse than a whole one.
	if elsewhere := r.membersElsewhere(plans); len(elsewhere) > 0 {
		last := plans[len(plans)-1]
		last.Notes = append(last.Notes, "Before you start any member, see that the same change is made on "+nameMembers(elsewhere)+".")
	}
	if r.Vet != nil {
		if err := r.Vet(plans); err != nil {
			return nil, false, err
		}
	}
	return plans, true, r.applyFromJournal(interrupted)
}

// planResume returns the plan that finishes an interrupted change or undo, or
// nil if there is none that etcd has left alone.
func (d *memberDir) planResume() (*journalPlan, error) {
	c := d.journal.last()
	if !c.canResume(d.Member) {
		return nil, nil
	}
	if c.Replacement != nil {
		return nil, d.refuseUnfinished(c)
	}
	if c.State == undoing {
		return d.planUndo(c)
	}
	if path := d.rottenStaged(c); path != "" {
		plan, err := d.planUndo(c)
		if err == nil {
			plan.Notes = append(plan.Notes, "This change was interrupted, and "+path+" has been damaged or removed since. So it is taken back.")
		}
		return plan, err
	}
	plan := d.planRest(c)
	d.planDrop(plan.Plan)
	plan.apply = func() error {
		err := d.finish(c, nil)
		if err == nil {
			d.dropExpired()
		}
		return err
	}
	return plan, d.requireEditable(c)
}

// planRest shows the steps of an interrupted change.
func (d *memberDir) planRest(c *Change) *journalPlan {
	plan := d.newJournalPlan(c.Command, "This change was interrupted. The steps that are left will be made.")
	plan.Clusterwide, plan.Leaving = c.Clusterwide, c.Leaving
	plan.Irreversible = c.whyIrreversible() != ""
	for _, step := range c.Steps {
		plan.Steps = append(plan.Steps, step.Step)
	}
	return plan
}

func (d *memberDir) refuseUnfinished(c *Change) error {
	return refusal.New(refusal.Unfinished, "`%s` on %s is unfinished; run it again or undo it first", c.Command, d.Path)
}

// canResume reports a change or undo that stopped part-way, on files that etcd has left alone. c may be nil.
func (c *Change) canResume(m *datadir.Member) bool {
	return c != nil && (c.State == applying || c.State == undoing) && c.movedOn(m) == ""
}

func (d *memberDir) requireEditable(c *Change) error {
	if c.replacesDB() {
		return requireOneName(d.path(DB))
	}
	if !slices.ContainsFunc(c.Steps, func(step journalStep) bool { return step.Op == job.Edit }) {
		return nil
	}
	return requireSound(d.Backend)
}
