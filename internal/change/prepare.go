package change

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// preflight refuses a plan that is bound to fail part-way.
func (d *memberDir) preflight(plan *job.Plan) error {
	need := map[string]int64{}
	journal := durable.NearestExisting(d.journal.dir)
	for _, step := range plan.Steps {
		path := d.path(step.File)
		dir := durable.NearestExisting(filepath.Dir(path))
		if step.Op == job.Put && !durable.HasItsRoom(step.Source, dir) {
			need[dir] += step.Size
		}
		if info, err := os.Stat(path); err == nil && step.Op != job.Edit {
			if isLinked := plan.Replacement != nil && step.File != DB && disk.SameDevice(path, journal); isLinked {
				continue
			}
			need[journal] += info.Size()
		}
		if step.Op == job.Put && step.File == DB {
			if err := requireOneName(path); err != nil {
				return err
			}
		}
	}
	for dir := range need {
		// Folders on one file system share its room.
		total := int64(durable.Slack)
		for other, size := range need {
			if disk.SameDevice(dir, other) {
				total += size
			}
		}
		if err := disk.Need(dir, total); err != nil {
			return refusal.New(refusal.NoSpace, "%v", err)
		}
	}
	return nil
}

// prepare journals one round of the plan and stages its files. It changes nothing that etcd
// reads, and after an error it cleans up as far as the disk allows.
func (d *memberDir) prepare(plan *job.Plan, round job.Round, unchanged []snapdb.ID) (_ *Change, err error) {
	c := &Change{
		Format: 1, Command: plan.Command, Time: time.Now().UTC().Truncate(time.Second),
		ClusterID: d.ClusterID(), MemberID: d.ID(), Clusterwide: plan.Clusterwide, Leaving: plan.Leaving,
		Before: checkpointOf(d.Member), FirstNeeded: firstNeeded(d.Member), Dir: d.journal.nextDir(plan.Replacement),
		Unchanged: unchanged,
	}
	if snap := d.Start(d.LastRelease()).Snap; snap != nil && release.RulesFor(d.LastRelease()).Snapshot != release.LastRecord {
		c.OldSnap = filepath.Base(snap.Path)
	}
	if c.MemberID == 0 {
		if c.DataDir, err = filepath.Abs(d.Root); err != nil {
			return nil, err
		}
	}
	if plan.Election != nil {
		c.Format, c.Election, c.Round = electionFormat, plan.Election, round
	}
	if plan.Replacement != nil {
		if err := d.beginReplacement(c, plan.Replacement); err != nil {
			return nil, err
		}
	}
	c.After = checkpoint{maps.Clone(c.Before.Segments), c.Before.DB}
	for _, step := range plan.Steps {
		if step.Round == round {
			c.Steps = append(c.Steps, journalStep{Step: step, Saved: step.Op != job.Edit && durable.Exists(d.path(step.File))})
		}
	}
	defer func() {
		if err != nil {
			_ = d.forget(c) // the error that matters is the first
		}
	}()
	if err := d.clearAbandoned(); err != nil {
		return nil, err
	}
	if err := d.Mkdir(c.Dir, d.journalOwner); err != nil {
		return nil, err
	}
	if err := d.record(c, preparing); err != nil {
		return nil, err
	}
	for _, export := range plan.Exports {
		if err := d.export(c, export); err != nil {
			return nil, err
		}
	}
	dirs := []string{c.Dir}
	for i := range c.Steps {
		if err := d.stage(c, &c.Steps[i]); err != nil {
			return nil, err
		}
		if c.Steps[i].Op == job.Put {
			if err := d.sum(&c.Steps[i]); err != nil {
				return nil, err
			}
		}
		if dir := filepath.Dir(d.path(c.Steps[i].File)); c.Steps[i].Op == job.Put && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
		if dir := filepath.Dir(c.savedCopy(c.Steps[i].File)); c.Steps[i].Saved && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		if err := d.SyncDir(dir); err != nil {
			return nil, err
		}
	}
	d.journal.changes = append(d.journal.changes, c)
	d.journal.next++
	return c, nil
}

// export stages the file in the change's folder, so that a partial one goes with that.
func (d *memberDir) export(c *Change, export job.Export) error {
	waiting := durable.Staged(filepath.Join(c.Dir, export.Name))
	if err := d.Create(waiting, d.journalOwner, durable.Bytes(export.Content)); err != nil {
		return err
	}
	return d.Rename(waiting, filepath.Join(d.journal.dir, export.Name))
}

// clearAbandoned tidies up after changes that will never be finished: those
// that had not begun, and those that etcd has since run over.
func (d *memberDir) clearAbandoned() error {
	for _, c := range slices.Clone(d.journal.changes) {
		var err error
		switch c.State {
		case preparing:
			err = d.forget(c)
		case applying, undoing:
			// The files show how far a replacement has come, and it may yet have to be undone.
			if err = d.unstage(c); err == nil && c.Replacement == nil {
				err = d.record(c, overtaken)
			}
		default:
		}
		if err != nil {
			return err
		}
	}
	return d.sweep()
}

// stage saves the file that a step replaces, writes the new one beside it, and
// moves the change's After checkpoint past the step.
func (d *memberDir) stage(c *Change, step *journalStep) error {
	path := d.path(step.File)
	o, err := d.ownerFor(step.File)
	if err != nil {
		return err
	}
	step.Mode = o.Mode
	if step.Saved {
		if err := d.save(c, step); err != nil {
			return err
		}
	}
	switch {
	case step.Op == job.Edit:
		c.After.DB = c.After.DB.after(step.Rows)
		return nil
	case step.Op == job.Remove:
		delete(c.After.Segments, step.Name)
		return nil
	case !durable.Exists(filepath.Dir(path)):
		if err := d.Mkdir(filepath.Dir(path), o); err != nil {
			return err
		}
	}
	if step.File == DB {
		if err := d.Adopt(durable.Staged(path), o, step.Source, step.Content); err != nil {
			return err
		}
		c.After.DB, err = checkpointOfDBFile(durable.Staged(path))
		return err
	}
	sum := sha256.New()
	err = d.Create(durable.Staged(path), o, func(w io.Writer) error { return step.Content(io.MultiWriter(w, sum)) })
	step.SHA256 = hex.EncodeToString(sum.Sum(nil))
	if err == nil && step.Area == job.WALArea {
		c.After.Segments[step.Name], err = checkpointOfSegment(durable.Staged(path))
	}
	if err == nil && step.Area == job.WALArea && c.Replacement != nil {
		// As etcd makes it, so that a write which never finishes is followed by zeros.
		return d.Do("extend", durable.Staged(path), func() error { return os.Truncate(durable.Staged(path), wal.SegmentSize) })
	}
	return err
}

// save puts a file that a step replaces or removes in the journal. A replacement takes away
// the whole log and changes none of it, so a link will do for all but the db; see swapDB.
func (d *memberDir) save(c *Change, step *journalStep) (err error) {
	path, saved := d.path(step.File), c.savedCopy(step.File)
	if !durable.Exists(filepath.Dir(saved)) {
		if err := d.Mkdir(filepath.Dir(saved), d.journalOwner); err != nil {
			return err
		}
	}
	if c.Replacement != nil && step.File != DB {
		if step.Linked, err = d.Link(path, saved); step.Linked || err != nil {
			return err
		}
	}
	step.SavedSum, step.Lost, err = d.Save(d.Context(), saved, d.journalOwner, path)
	return err
}
