package change

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
)

// revert takes back whichever steps of a change were made, and forgets it.
func (d *memberDir) revert(c *Change) error {
	if c.State == preparing {
		return d.forget(c)
	}
	if c.State != undoing {
		if err := d.record(c, undoing); err != nil {
			return err
		}
	}
	for _, step := range slices.Backward(c.Steps) {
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

func (d *memberDir) backward(c *Change, step journalStep) error {
	switch {
	case step.Op == job.Edit:
		return d.edit(reversed(step.Rows))
	case !step.Saved:
		return d.takeAway(step.File)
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
