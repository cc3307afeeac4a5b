package change

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// Interrupted is a change that failed part-way. The journal can finish it or take it back.
type Interrupted struct {
	Path string
	Err  error
}

func (e *Interrupted) Error() string {
	return fmt.Sprintf("the change to %s stopped part-way: %v. No data is lost: run the same command again to finish it, or undo to take it back", e.Path, e.Err)
}

func (e *Interrupted) Unwrap() error { return e.Err }

// commit runs the steps of a prepared change, or those that are left of them.
func (s *site) commit(c *Change) error {
	if c.State != applying {
		if err := s.record(c, applying); err != nil {
			return err
		}
	}
	for _, step := range c.Steps {
		if err := s.forward(c, step); err != nil {
			return err
		}
	}
	return s.reread()
}

func (s *site) forward(c *Change, step journalStep) error {
	path := s.path(step.File)
	switch {
	case step.Op == Edit:
		return s.edit(step.Rows)
	case step.Op == Remove:
		return s.takeAway(step.File)
	case exists(staged(path)):
		return s.place(step.File)
	}
	// Nothing is staged, so an earlier run has been here. Later steps count on that.
	if err := s.checkPut(c, step); err != nil {
		return fmt.Errorf("its staged copy is gone, and %w", err)
	}
	return s.syncDir(filepath.Dir(path))
}

// place renames a staged file over its target, holding its lock from before it is visible.
func (s *site) place(file File) error {
	if file == DB {
		return s.swapDB(true)
	}
	path := s.path(file)
	if file.Area == WALArea {
		if _, err := s.hold(staged(path), disk.LockSegment); err != nil {
			return err
		}
	}
	return s.rename(staged(path), path)
}

func (s *site) takeAway(file File) error {
	if file == DB {
		return s.swapDB(false)
	}
	if err := s.remove(s.path(file)); err != nil {
		return err
	}
	return s.syncDir(nearestExisting(filepath.Dir(s.path(file))))
}

func (s *site) checkPut(c *Change, step journalStep) error {
	if step.File == DB {
		if got, err := markDBFile(s.path(DB)); err != nil || got != c.After.DB {
			return errors.Join(errors.New("the db is not the new one"), err)
		}
		return nil
	}
	if step.Area == WALArea { // a failed start may have changed what follows the last record
		if got, err := markSegmentFile(s.path(step.File)); err != nil || got != c.After.Segments[step.Name] {
			return errors.Join(fmt.Errorf("%s is not what was written", step.File), err)
		}
		return nil
	}
	sum := sha256.New()
	if err := copyFrom(sum, s.path(step.File), -1); err != nil || hex.EncodeToString(sum.Sum(nil)) != step.SHA256 {
		return errors.Join(fmt.Errorf("%s is not what was written", step.File), err)
	}
	return nil
}

// readBack holds the files, as read anew, against the journal.
func (s *site) readBack(c *Change) error {
	for _, step := range c.Steps {
		switch step.Op {
		case Put:
			if err := s.checkPut(c, step); err != nil {
				return err
			}
		case Edit:
			if s.Backend == nil || s.Backend.DB == nil {
				return errors.New("the db is unreadable")
			}
			if ok, err := hasRows(s.Backend.DB, step.Rows); !ok {
				return errors.Join(errors.New("the db's rows are not what was written"), err)
			}
		case Remove:
		}
	}
	if now := markOf(s.Member); now.DB != c.After.DB || len(now.Segments) > len(c.After.Segments) {
		return errors.New("the member is not where the plan should leave it")
	}
	return nil
}

// finish commits a change and reads it back. If that shows a fault, it undoes the change.
func (s *site) finish(c *Change, judge func(*datadir.Member) error) error {
	if err := s.commit(c); err != nil {
		return &Interrupted{s.Path, err}
	}
	fault := s.readBack(c)
	if fault == nil && judge != nil {
		fault = judge(s.Member)
	}
	if fault != nil {
		if err := s.revert(c); err != nil {
			return &Interrupted{s.Path, errors.Join(fault, err)}
		}
		return Refuse("the change to %s did not read back as planned, and was undone: %v", s.Path, fault)
	}
	if err := s.record(c, done); err != nil {
		return &Interrupted{s.Path, err}
	}
	return nil
}
