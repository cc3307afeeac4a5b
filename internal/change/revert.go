package change

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
)

// revert takes back whichever steps of a change were made, and forgets it.
func (d *memberDir) revert(c *Change) error {
	if d.hasNoStepOf(c) {
		return d.forget(c)
	}
	if c.State != undoing {
		if err := d.record(c, undoing); err != nil {
			return err
		}
	}
	for _, step := range c.stepsToUndo() {
		if err := d.backward(c, step); err != nil {
			return err
		}
	}
	if err := d.reread(); err != nil {
		return err
	}
	if now := checkpointOf(d.Member); now.DB != c.Before.DB {
		return errors.New("the db did not read back as it was before")
	}
	return d.forget(c)
}

// hasNoStepOf reports a change that stopped before it touched anything that etcd reads.
func (d *memberDir) hasNoStepOf(c *Change) bool {
	return c.State == preparing || c.stageOn(d.Member) == Staged
}

// beginUndo marks a change as being undone.
func (d *memberDir) beginUndo(c *Change) error {
	if err := d.record(c, undoing); err != nil || c.Replacement == nil {
		return err
	}
	return d.bar()
}

// stepsToUndo has the last step first. But the db of a replacement stays last, as it lets etcd in.
func (c *Change) stepsToUndo() []journalStep {
	steps := slices.Clone(c.Steps)
	slices.Reverse(steps)
	if c.Replacement != nil {
		return append(steps[1:], steps[0])
	}
	return steps
}

func (d *memberDir) backward(c *Change, step journalStep) error {
	switch {
	case step.Op == job.Edit:
		return d.edit(reversed(step.Rows))
	case !step.Saved:
		return d.takeAway(step.File)
	case step.Linked && disk.SameFile(d.path(step.File), c.savedCopy(step.File)):
		return nil
	case step.Linked:
		isLinked, err := d.Link(c.savedCopy(step.File), durable.Staged(d.path(step.File)))
		if err != nil {
			return err
		}
		if isLinked {
			return d.place(step.File)
		}
	}
	o, err := d.ownerFor(step.File)
	if err != nil {
		return err
	}
	o.Mode = step.Mode
	if err := d.Create(durable.Staged(d.path(step.File)), o, durable.CopyOf(d.Context(), c.savedCopy(step.File))); err != nil {
		return err
	}
	return d.place(step.File)
}
