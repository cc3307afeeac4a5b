package change

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
)

// planResume returns the plan that finishes an interrupted change or undo, or
// nil if there is none that etcd has left alone.
func (s *site) planResume() (*Plan, error) {
	c := s.journal.last()
	if c == nil || c.State != applying && c.State != undoing || c.movedOn(s.Member) != "" {
		return nil, nil
	}
	if c.State == undoing {
		return s.planUndo(c)
	}
	plan := &Plan{
		Member: s.Member, Command: c.Command, Journal: s.journal.dir,
		Notes: []string{"This change was interrupted. The steps that are left will be made."},
		apply: func() error { return s.finish(c, nil) },
	}
	for _, step := range c.Steps {
		plan.Steps = append(plan.Steps, step.Step)
	}
	return plan, s.requireEditable(c)
}

func (s *site) requireEditable(c *Change) error {
	if c.replacesDB() {
		return requireOneName(s.path(DB))
	}
	if !slices.ContainsFunc(c.Steps, func(step journalStep) bool { return step.Op == Edit }) {
		return nil
	}
	if s.Backend == nil {
		return requireSound(nil)
	}
	return requireSound(s.Backend.DB)
}

func (s *site) planUndo(c *Change) (*Plan, error) {
	plan := &Plan{Member: s.Member, Command: "undo of " + c.Command, Journal: s.journal.dir, apply: func() error {
		if err := s.revert(c); err != nil {
			return &Interrupted{s.Path, err}
		}
		return nil
	}}
	if c.State == preparing {
		plan.Notes = []string{"That change was interrupted before its first step. Only its staged files are removed."}
		return plan, nil
	}
	how := c.movedOn(s.Member)
	if c.State == overtaken {
		how = "it ran while the change was unfinished"
	}
	if how != "" || c.ClusterID != s.ClusterID() {
		return nil, Refuse("etcd has moved on since `%s` on %s: %s. Undoing it now would lose data. "+
			"To go back to a newer release, just start it; `undo --discard` drops the journal", c.Command, s.Path, how)
	}
	plan.Clusterwide, plan.Leaving = c.Clusterwide, c.Leaving
	// After a crash, this tells the members that are still to be undone from those that are done.
	plan.announce = func() error { return s.record(c, undoing) }
	for _, step := range slices.Backward(c.Steps) {
		back := Step{Op: Remove, File: step.File, What: "take it away again"}
		switch {
		case step.Op == Edit:
			back.Op, back.What, back.Rows = Edit, "put back the rows", reversed(step.Rows)
		case step.Saved && !exists(c.savedCopy(step.File)):
			return nil, Refuse("the journal has lost %s, so the change cannot be undone", c.savedCopy(step.File))
		case step.Saved:
			back.Op, back.What = Put, "put back the journal's copy"
		}
		plan.Steps = append(plan.Steps, back)
	}
	return plan, s.requireEditable(c)
}

// Undo takes back the last change of each data dir, or of none.
func Undo(request Request) ([]*Plan, error) {
	return fromJournal(request, func(s *site, all []*site) (*Plan, error) {
		c := s.journal.last()
		switch {
		case c == nil:
			return s.planNoChange(), nil
		case c.State == done && slices.ContainsFunc(all, func(other *site) bool { return other.isUndoingWithout(c) }):
			note := fmt.Sprintf("This run only finishes an interrupted undo. To take back `%s` here, run undo again.", c.Command)
			return &Plan{Member: s.Member, Command: "undo", Notes: []string{note}}, nil
		}
		return s.planUndo(c)
	})
}

// isUndoingWithout reports an interrupted undo that another member's change need be no part of.
func (s *site) isUndoingWithout(other *Change) bool {
	c := s.journal.last()
	return c != nil && c.State == undoing && (!c.Clusterwide || c.Command != other.Command)
}

// Discard drops each data dir's journal, after which its changes cannot be undone.
func Discard(request Request) ([]*Plan, error) {
	return fromJournal(request, func(s *site, _ []*site) (*Plan, error) {
		changes := slices.Clone(s.journal.changes)
		if len(changes) == 0 && len(s.journal.husks) == 0 {
			return s.planNoChange(), nil
		}
		if last := s.journal.last(); last != nil && (last.State == applying || last.State == undoing) && last.movedOn(s.Member) == "" {
			return nil, Refuse("`%s` on %s is unfinished; run it again or undo it first", last.Command, s.Path)
		}
		plan := &Plan{Member: s.Member, Command: "undo --discard", Journal: s.journal.dir, apply: func() error {
			for _, c := range changes {
				if err := s.forget(c); err != nil {
					return err
				}
			}
			return s.sweep()
		}}
		for _, husk := range s.journal.husks {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Delete %s, which an interrupted run left.", husk))
		}
		for _, c := range changes {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Delete %s, after which `%s` cannot be undone.", c.Dir, c.Command))
		}
		for _, export := range s.journal.exports {
			plan.Notes = append(plan.Notes, fmt.Sprintf("Keep %s, which may be the only copy of its keys.", export))
		}
		return plan, nil
	})
}

func (s *site) planNoChange() *Plan {
	note := fmt.Sprintf("The journal in %s has no change of this member. If one was made with --journal-dir, give the same here.", s.journal.dir)
	return &Plan{Member: s.Member, Command: "undo", Notes: []string{note}}
}

func fromJournal(request Request, plan func(s *site, all []*site) (*Plan, error)) (plans []*Plan, err error) {
	sites, err := openSites(&request)
	defer func() { err = errors.Join(err, closeSites(sites)) }()
	if err != nil {
		return nil, err
	}
	for _, s := range sites {
		if err := s.journal.requireFound(s.Member, request.JournalDir); err != nil {
			return nil, err
		}
		p, err := plan(s, sites)
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	for _, p := range plans {
		if p.Empty() && slices.ContainsFunc(plans, func(other *Plan) bool { return other.Clusterwide }) {
			p.Notes = append(p.Notes, "The others have a change to take back. Before you start any, see with `etcdmend cluster` that all agree.")
		}
	}
	if err := request.requireEveryMember(plans); err != nil {
		return nil, err
	}
	return plans, request.runStandIns(plans)
}

// Listed is a change in a journal.
type Listed struct {
	*Change
	// Obstacle says why the change cannot be undone next, or is empty.
	Obstacle string
}

// List returns a member's changes, oldest first. It only reads.
func List(m *datadir.Member, journalFolder string) ([]Listed, error) {
	j, err := openJournal(journalDir(m, journalFolder), m.ID())
	if err == nil {
		err = j.requireFound(m, journalFolder)
	}
	if err != nil {
		return nil, err
	}
	listed := make([]Listed, len(j.changes))
	for i, c := range j.changes {
		listed[i].Change = c
		switch {
		case c != j.last():
			listed[i].Obstacle = "a later change must be undone first"
		case c.State == overtaken:
			listed[i].Obstacle = "etcd ran while it was unfinished"
		case c.State != preparing:
			listed[i].Obstacle = c.movedOn(m)
		}
	}
	return listed, nil
}
