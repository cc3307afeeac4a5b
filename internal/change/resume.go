package change

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/job"
)

// journalPlan is a plan that resumes, undoes or discards what the journal has. Its
// steps are only shown: apply does the work.
type journalPlan struct {
	*job.Plan
	apply func() error
	// announce, if set, runs on every member before apply does on any.
	announce func() error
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
	r.ignoreCancel()
	for _, plan := range plans {
		if plan.announce == nil {
			continue
		}
		if err := plan.announce(); err != nil {
			return err
		}
	}
	for _, plan := range plans {
		if plan.Empty() {
			continue
		}
		if err := plan.apply(); err != nil {
			return err
		}
		plan.Applied = true
	}
	return nil
}

func (d *memberDir) newJournalPlan(command string, notes ...string) *journalPlan {
	return &journalPlan{Plan: &job.Plan{Member: d.Member, Command: command, Journal: d.journal.dir, Notes: notes}}
}

// resume finishes the changes that were interrupted, and returns their plans.
func (r *run) resume() ([]*job.Plan, error) {
	var interrupted []*journalPlan
	for _, d := range r.dirs {
		plan, err := d.planResume()
		if err != nil {
			return nil, err
		}
		if plan != nil {
			interrupted = append(interrupted, plan)
		}
	}
	if len(interrupted) == 0 {
		return nil, nil
	}
	plans := plansOf(interrupted)
	// The guards passed when the change began, and half a change is worse than a whole one.
	if elsewhere := membersElsewhere(plans); len(elsewhere) > len(r.dirs)-len(plans) {
		last := plans[len(plans)-1]
		last.Notes = append(last.Notes, "Before you start any member, see that the same change is made on "+nameMembers(elsewhere)+".")
	}
	if r.Vet != nil {
		if err := r.Vet(plans); err != nil {
			return nil, err
		}
	}
	return plans, r.applyFromJournal(interrupted)
}

// planResume returns the plan that finishes an interrupted change or undo, or
// nil if there is none that etcd has left alone.
func (d *memberDir) planResume() (*journalPlan, error) {
	c := d.journal.last()
	if !c.canResume(d.Member) {
		return nil, nil
	}
	if c.State == undoing {
		return d.planUndo(c)
	}
	plan := d.newJournalPlan(c.Command, "This change was interrupted. The steps that are left will be made.")
	plan.Clusterwide, plan.Leaving = c.Clusterwide, c.Leaving
	plan.apply = func() error { return d.finish(c, nil) }
	for _, step := range c.Steps {
		plan.Steps = append(plan.Steps, step.Step)
	}
	return plan, d.requireEditable(c)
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
