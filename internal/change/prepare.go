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

	"github.com/etcdmend/etcdmend/internal/disk"
)

// slack is the room kept for the journal's own file and for bbolt to grow.
const slack = 1 << 20

// preflight refuses a plan that is bound to fail part-way.
func (s *site) preflight(plan *Plan) error {
	need := map[string]int64{}
	journal := nearestExisting(s.journal.dir)
	for _, step := range plan.Steps {
		path := s.path(step.File)
		if step.Op == Put {
			need[nearestExisting(filepath.Dir(path))] += step.Size
		}
		if info, err := os.Stat(path); err == nil && step.Op != Edit {
			need[journal] += info.Size()
		}
		if step.Op == Put && step.File == DB {
			if err := requireOneName(path); err != nil {
				return err
			}
		}
	}
	for dir := range need {
		// Folders on one file system share its room.
		total := int64(slack)
		for other, size := range need {
			if disk.SameDevice(dir, other) {
				total += size
			}
		}
		if err := disk.Need(dir, total); err != nil {
			return Refuse("%v", err)
		}
	}
	return nil
}

func nearestExisting(dir string) string {
	for !exists(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}

// prepare journals the plan and stages its files. It changes nothing that etcd
// reads, and after an error it cleans up as far as the disk allows.
func (s *site) prepare(plan *Plan) (_ *Change, err error) {
	c := &Change{
		Format: JournalFormat, Command: plan.Command, Time: time.Now().UTC().Truncate(time.Second),
		ClusterID: s.ClusterID(), MemberID: s.ID(), Clusterwide: plan.Clusterwide, Leaving: plan.Leaving,
		Before: markOf(s.Member), FirstNeeded: firstNeeded(s.Member), Dir: s.journal.nextDir(),
	}
	c.After = mark{maps.Clone(c.Before.Segments), c.Before.DB}
	for _, step := range plan.Steps {
		c.Steps = append(c.Steps, journalStep{Step: step, Saved: step.Op != Edit && exists(s.path(step.File))})
	}
	defer func() {
		if err != nil {
			_ = s.forget(c) // the error that matters is the first
		}
	}()
	if err := s.clearAbandoned(); err != nil {
		return nil, err
	}
	if err := s.mkdir(c.Dir, s.journalOwner); err != nil {
		return nil, err
	}
	if err := s.record(c, preparing); err != nil {
		return nil, err
	}
	for _, export := range plan.Exports {
		if err := s.export(c, export); err != nil {
			return nil, err
		}
	}
	dirs := []string{c.Dir}
	for i := range c.Steps {
		if err := s.stage(c, &c.Steps[i]); err != nil {
			return nil, err
		}
		if dir := filepath.Dir(s.path(c.Steps[i].File)); c.Steps[i].Op == Put && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		if err := s.syncDir(dir); err != nil {
			return nil, err
		}
	}
	s.journal.changes, s.journal.next = append(s.journal.changes, c), s.journal.next+1
	return c, nil
}

// export stages the file in the change's folder, so that a partial one goes with that.
func (s *site) export(c *Change, export Export) error {
	waiting := staged(filepath.Join(c.Dir, export.Name))
	if err := s.create(waiting, s.journalOwner, PutBytes(File{}, "", export.Content).Content); err != nil {
		return err
	}
	return s.rename(waiting, filepath.Join(s.journal.dir, export.Name))
}

// clearAbandoned tidies up after changes that will never be finished: those
// that had not begun, and those that etcd has since run over.
func (s *site) clearAbandoned() error {
	for _, c := range slices.Clone(s.journal.changes) {
		var err error
		switch c.State {
		case preparing:
			err = s.forget(c)
		case applying, undoing:
			if err = s.unstage(c); err == nil {
				err = s.record(c, overtaken)
			}
		default:
		}
		if err != nil {
			return err
		}
	}
	return s.sweep()
}

func (s *site) stage(c *Change, step *journalStep) error {
	path := s.path(step.File)
	o, err := s.ownerFor(step.File)
	if step.Mode = o.mode; err != nil {
		return err
	}
	if step.Saved {
		if err := s.create(c.savedCopy(step.File), s.journalOwner, copyOf(path)); err != nil {
			return err
		}
	}
	switch {
	case step.Op == Edit:
		c.After.DB = c.After.DB.after(step.Rows)
		return nil
	case step.Op == Remove:
		delete(c.After.Segments, step.Name)
		return nil
	case !exists(filepath.Dir(path)):
		if err := s.mkdir(filepath.Dir(path), o); err != nil {
			return err
		}
	}
	if step.File == DB {
		if err = s.create(staged(path), o, step.Content); err == nil {
			c.After.DB, err = markDBFile(staged(path))
		}
		return err
	}
	sum := sha256.New()
	err = s.create(staged(path), o, func(w io.Writer) error { return step.Content(io.MultiWriter(w, sum)) })
	if step.SHA256 = hex.EncodeToString(sum.Sum(nil)); err == nil && step.Area == WALArea {
		c.After.Segments[step.Name], err = markSegmentFile(staged(path))
	}
	return err
}
