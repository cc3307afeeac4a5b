package change

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// commit runs the steps of a prepared change, or those that are left of them.
func (d *memberDir) commit(c *Change) error {
	if c.State != applying {
		if err := d.record(c, applying); err != nil {
			return err
		}
	}
	for _, step := range c.Steps {
		if err := d.forward(c, step); err != nil {
			return err
		}
	}
	return d.reread()
}

func (d *memberDir) forward(c *Change, step journalStep) error {
	path := d.path(step.File)
	switch {
	case step.Op == job.Edit:
		return d.edit(step.Rows)
	case step.Op == job.Remove:
		return d.takeAway(step.File)
	case durable.Exists(durable.Staged(path)):
		return d.place(step.File)
	}
	// Nothing is staged, so an earlier run has been here. Later steps count on that.
	if err := d.checkPut(c, step); err != nil {
		return fmt.Errorf("its staged copy is gone, and %w", err)
	}
	return d.SyncDir(filepath.Dir(path))
}

// place renames a staged file over its target, holding its lock from before it is visible.
func (d *memberDir) place(file job.File) error {
	if file == DB {
		return d.swapDB(true)
	}
	path := d.path(file)
	if file.Area == job.WALArea {
		if _, err := d.hold(durable.Staged(path), 0, disk.LockSegment); err != nil {
			return err
		}
	}
	return d.Rename(durable.Staged(path), path)
}

func (d *memberDir) takeAway(file job.File) error {
	if file == DB {
		return d.swapDB(false)
	}
	if err := d.Remove(d.path(file)); err != nil {
		return err
	}
	return d.SyncDir(durable.NearestExisting(filepath.Dir(d.path(file))))
}

// checkPut returns an error unless a Put's file is in place.
func (d *memberDir) checkPut(c *Change, step journalStep) error {
	path := d.path(step.File)
	mismatch := fmt.Errorf("%s is not what was written", step.File)
	switch {
	case step.File == DB:
		if got, err := checkpointOfDBFile(path); err != nil || got != c.After.DB {
			return errors.Join(errors.New("the db is not the new one"), err)
		}
	case step.Area == job.WALArea: // a failed start may have changed what follows the last record
		if got, err := checkpointOfSegment(path); err != nil || got != c.After.Segments[step.Name] {
			return errors.Join(mismatch, err)
		}
	default:
		sum := sha256.New()
		if err := durable.CopyOf(d.Context(), path)(sum); err != nil || hex.EncodeToString(sum.Sum(nil)) != step.SHA256 {
			return errors.Join(mismatch, err)
		}
	}
	return nil
}

// readBack holds the files, as read anew, against the journal.
func (d *memberDir) readBack(c *Change) error {
	for _, step := range c.Steps {
		switch step.Op {
		case job.Put:
			if err := d.checkPut(c, step); err != nil {
				return err
			}
		case job.Edit:
			if d.Backend == nil || d.Backend.DB == nil {
				return errors.New("the db is unreadable")
			}
			if ok, err := hasRows(d.Backend.DB, step.Rows); !ok {
				return errors.Join(errors.New("the db's rows are not what was written"), err)
			}
		case job.Remove:
		}
	}
	if now := checkpointOf(d.Member); now.DB != c.After.DB || len(now.Segments) > len(c.After.Segments) {
		return errors.New("the member is not where the plan should leave it")
	}
	return nil
}

// finish commits a change and reads it back. If that shows a fault, it undoes the change where it can.
func (d *memberDir) finish(c *Change, judge func(*datadir.Member) error) error {
	if err := d.commit(c); err != nil {
		return d.interrupted(err)
	}
	fault := d.readBack(c)
	if fault == nil && judge != nil {
		fault = judge(d.Member)
	}
	if fault != nil && c.Replacement != nil {
		// Undone here alone, it would leave the other members in another cluster.
		return d.interrupted(errors.Join(fmt.Errorf("it did not read back as planned: %w", fault), d.beginUndo(c)))
	}
	if why := c.whyIrreversible(); fault != nil && why != "" {
		if err := d.record(c, done); err != nil {
			return d.interrupted(errors.Join(fault, err))
		}
		return refusal.New(refusal.ReadBackFailed, "the change to %s did not read back as planned: %v. It was not undone, as %s", d.Path, fault, why)
	}
	if fault != nil {
		if err := d.revert(c); err != nil {
			return d.interrupted(errors.Join(fault, err))
		}
		return refusal.New(refusal.ReadBackFailed, "the change to %s did not read back as planned, and was undone: %v", d.Path, fault)
	}
	return d.interrupted(d.record(c, done))
}

// interrupted marks an error, if there is one, as having left a change part-way.
func (d *memberDir) interrupted(err error) error {
	if err == nil {
		return nil
	}
	return &job.Interrupted{Path: d.Path, Err: err}
}
