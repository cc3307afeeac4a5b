package change

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// Draft is a data dir in the temporary directory on which steps can be tried.
// It starts as links to a member's files, and a step replaces only the link.
type Draft struct {
	// Member is the draft as it now reads.
	*datadir.Member
	// Scratch holds the draft, and so the content of its steps.
	Scratch *Scratch
	// Steps are the net change from the member, with one step a file.
	Steps []Step

	root     string
	original map[File]bool
}

// NewDraft starts a draft of a member.
func NewDraft(m *datadir.Member) (_ *Draft, err error) {
	scratch, err := NewScratch(nil, 0)
	if err != nil {
		return nil, err
	}
	d := &Draft{Scratch: scratch, root: filepath.Dir(scratch.Path), original: map[File]bool{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, scratch.Remove())
		}
	}()
	sources := map[File]string{}
	for _, path := range slices.Concat(m.Snaps, m.SnapDBs) {
		sources[SnapFile(path)] = path
	}
	for _, segment := range m.Segments {
		sources[WALFile(segment.Path)] = segment.Path
	}
	if m.Backend != nil {
		sources[DB] = m.Backend.Path
	}
	if err := errors.Join(os.MkdirAll(d.path(File{Area: SnapArea}), 0o700), os.MkdirAll(d.path(File{Area: WALArea}), 0o700)); err != nil {
		return nil, err
	}
	for file, path := range sources {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		if err := os.Symlink(path, d.path(file)); err != nil {
			return nil, err
		}
		d.original[file] = true
	}
	return d, d.read()
}

func (d *Draft) path(file File) string { return filepath.Join(d.root, "member", file.String()) }

func (d *Draft) read() error {
	layout, err := datadir.Locate(d.root, "")
	if err != nil {
		return err
	}
	m, err := datadir.Read(layout)
	if err != nil {
		return err
	}
	if d.Member != nil {
		err = d.Close()
	}
	d.Member = m
	return err
}

// Discard deletes the draft.
func (d *Draft) Discard() error { return errors.Join(d.Close(), d.Scratch.Remove()) }

// Apply makes steps in the draft, and reads it anew.
func (d *Draft) Apply(steps ...Step) error {
	// All content is written first, as it may be read from a file that an earlier step replaces.
	for _, step := range steps {
		if err := d.stage(step); err != nil {
			return err
		}
	}
	for _, step := range steps {
		path := d.path(step.File)
		if step.Op == Remove {
			if err := os.Remove(path); err != nil {
				return err
			}
		} else if err := os.Rename(staged(path), path); err != nil {
			return err
		}
		if err := d.record(step); err != nil {
			return err
		}
	}
	return d.read()
}

func (d *Draft) stage(step Step) error {
	path := d.path(step.File)
	if step.Op == Edit {
		step = PutCopy(DB, "", path, d.Backend.Size).withRows(step.Rows)
	} else {
		step.Rows = nil
	}
	if step.Op == Remove {
		return nil
	}
	if err := disk.NeedScratch(d.root, step.Size+slack); err != nil {
		return Refuse("%v", err)
	}
	file, err := os.OpenFile(staged(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(buffered(file, step.Content), file.Close()); err != nil || step.Rows == nil {
		return err
	}
	return (&Scratch{Path: staged(path)}).Edit(step.Rows)
}

func (s Step) withRows(rows []Row) Step {
	s.Rows = rows
	return s
}

// record folds a step into any earlier one on the same file. It takes that one's
// place, since the steps in between count on the file. Only a removal goes last,
// and a db with new rows, which counts on the log as it is now.
func (d *Draft) record(step Step) error {
	place := len(d.Steps)
	if i := slices.IndexFunc(d.Steps, func(s Step) bool { return s.File == step.File }); i >= 0 {
		if place--; step.Op != Remove && step.Rows == nil {
			place = i
		}
		if earlier := d.Steps[i]; step.Op != Remove && earlier.Op != Remove {
			step.Op, step.What = Put, earlier.What+"; then "+step.What
		}
		d.Steps = slices.Delete(d.Steps, i, i+1)
	}
	if step.Op == Put {
		info, err := os.Stat(d.path(step.File))
		if err != nil {
			return err
		}
		step = PutCopy(step.File, step.What, d.path(step.File), info.Size())
	}
	if step.Op != Remove || d.original[step.File] {
		d.Steps = slices.Insert(d.Steps, place, step)
	}
	return nil
}
