package change

import (
	"errors"
	"slices"
)

// revert takes back whichever steps of a change were made, and forgets it.
func (s *site) revert(c *Change) error {
	if c.State == preparing {
		return s.forget(c)
	}
	if c.State != undoing {
		if err := s.record(c, undoing); err != nil {
			return err
		}
	}
	for _, step := range slices.Backward(c.Steps) {
		if err := s.backward(c, step); err != nil {
			return err
		}
	}
	if err := s.reread(); err != nil {
		return err
	}
	if now := markOf(s.Member); now.DB != c.Before.DB {
		return errors.New("the db did not read back as it was before")
	}
	return s.forget(c)
}

func (s *site) backward(c *Change, step journalStep) error {
	switch {
	case step.Op == Edit:
		return s.edit(reversed(step.Rows))
	case !step.Saved:
		return s.takeAway(step.File)
	}
	o, err := s.ownerFor(step.File)
	if err != nil {
		return err
	}
	if err := s.create(staged(s.path(step.File)), o.withMode(step.Mode), copyOf(c.savedCopy(step.File))); err != nil {
		return err
	}
	return s.place(step.File)
}
