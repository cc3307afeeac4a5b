package scratch

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
)

// Draft is a data dir in the temporary directory on which steps can be tried.
// It starts as links to a member's files, and a step replaces only the link.
type Draft struct {
	// Member is the draft as it now reads.
	*datadir.Member
	// Scratch holds the draft, and so the content of its steps.
	Scratch *job.Scratch
	// Steps are the net change from the member, with one step a file.
	Steps []job.Step

	ctx      context.Context
	root     string
	original map[job.File]bool
}

// NewDraft starts a draft of a member.
func NewDraft(m *datadir.Member) (_ *Draft, err error) {
	folder, err := Copy(m.Context(), nil, 0)
	if err != nil {
		return nil, err
	}
	d := &Draft{Scratch: folder, ctx: m.Context(), root: filepath.Dir(folder.Path), original: map[job.File]bool{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, folder.Remove())
		}
	}()
	sources := map[job.File]string{}
	for _, path := range slices.Concat(m.Snaps, m.SnapDBs) {
		sources[change.SnapFile(path)] = path
	}
	for _, segment := range m.Segments {
		sources[change.WALFile(segment.Path)] = segment.Path
	}
	if m.Backend != nil {
		sources[change.DB] = m.Backend.Path
	}
	for _, area := range []job.Area{job.SnapArea, job.WALArea} {
		if err := os.MkdirAll(d.path(job.File{Area: area}), 0o700); err != nil {
			return nil, err
		}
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

func (d *Draft) path(file job.File) string { return filepath.Join(d.root, "member", file.String()) }

func (d *Draft) read() (err error) {
	d.Member, err = change.ReadAnew(d.ctx, d.root, "", d.Member)
	return err
}

// Detach puts a copy in place of every link, so that etcd may run on the draft.
func (d *Draft) Detach() error {
	var copies []job.Step
	for file := range d.original {
		info, err := os.Stat(d.path(file))
		if err != nil {
			return err
		}
		copies = append(copies, change.PutCopy(d.ctx, file, "", d.path(file), info.Size()))
	}
	return d.Apply(copies...)
}

// Discard deletes the draft.
func (d *Draft) Discard() error { return errors.Join(d.Close(), d.Scratch.Remove()) }

// Apply makes steps in the draft, and reads it anew.
func (d *Draft) Apply(steps ...job.Step) error {
	// All content is written first, as it may be read from a file that an earlier step replaces.
	for _, step := range steps {
		if err := d.stage(step); err != nil {
			return err
		}
	}
	for _, step := range steps {
		path := d.path(step.File)
		if step.Op == job.Remove {
			if err := os.Remove(path); err != nil {
				return err
			}
		} else if err := os.Rename(durable.Staged(path), path); err != nil {
			return err
		}
		if err := d.record(step); err != nil {
			return err
		}
	}
	return d.read()
}

func (d *Draft) stage(step job.Step) error {
	if step.Op == job.Remove {
		return nil
	}
	path := d.path(step.File)
	size, content := step.Size, step.Content
	if step.Op == job.Edit {
		size = d.Backend.Size
		content = func(w io.Writer) error { return d.Backend.DB.CopyTo(w, nil) }
	}
	if err := requireRoom(d.root, size); err != nil {
		return err
	}
	out, err := os.OpenFile(durable.Staged(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(durable.Buffered(out, content), out.Close()); err != nil || step.Op != job.Edit {
		return err
	}
	return file{d.ctx, durable.Staged(path)}.Edit(step.Rows)
}

// record folds a step into any earlier one on the same file. It takes that one's
// place, since the steps in between count on the file. Only a removal goes last,
// and a db with new rows, which counts on the log as it is now.
func (d *Draft) record(step job.Step) error {
	place := len(d.Steps)
	if i := slices.IndexFunc(d.Steps, func(s job.Step) bool { return s.File == step.File }); i >= 0 {
		place--
		if step.Op != job.Remove && step.Rows == nil {
			place = i
		}
		if earlier := d.Steps[i]; step.Op != job.Remove && earlier.Op != job.Remove {
			step.Op = job.Put
			step.What = earlier.What + "; then " + step.What
		}
		d.Steps = slices.Delete(d.Steps, i, i+1)
	}
	if step.Op == job.Put {
		info, err := os.Stat(d.path(step.File))
		if err != nil {
			return err
		}
		step = change.PutCopy(d.ctx, step.File, step.What, d.path(step.File), info.Size())
	}
	if step.Op != job.Remove || d.original[step.File] {
		d.Steps = slices.Insert(d.Steps, place, step)
	}
	return nil
}
