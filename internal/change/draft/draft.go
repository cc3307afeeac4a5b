// Package draft leads from scratch dbs to what is kept: a data dir on which a job tries a
// change before it plans it, the step that installs a db, and a backup. It changes no file
// of a member, and knows nothing of how a plan is carried out.
package draft

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
)

// Draft is a data dir in the temporary directory on which steps can be tried.
// It starts as links to a member's files, and a step replaces only the link.
type Draft struct {
	// Member is the draft as it now reads.
	*datadir.Member
	// Scratch holds the content of the steps. It is the draft's db, once a step has changed that.
	Scratch *job.Scratch
	// Steps are the net change from the member, with one step a file.
	Steps []job.Step

	ctx      context.Context
	root     string
	original map[job.File]bool
	// leftovers stay where they are. No step changes them, but they are evidence.
	leftovers []string
}

// New starts a draft of a member.
func New(m *datadir.Member) (_ *Draft, err error) {
	db, err := scratch.Reserve(m.Context())
	if err != nil {
		return nil, err
	}
	d := &Draft{Scratch: db, ctx: m.Context(), root: filepath.Dir(db.Path), original: map[job.File]bool{}, leftovers: m.Leftovers}
	defer func() {
		if err != nil {
			err = errors.Join(err, db.Remove())
		}
	}()
	sources := map[job.File]string{}
	for _, path := range slices.Concat(m.Snaps, m.SnapDBs) {
		sources[job.File{Area: job.SnapArea, Name: filepath.Base(path)}] = path
	}
	for _, segment := range m.Segments {
		sources[job.File{Area: job.WALArea, Name: filepath.Base(segment.Path)}] = segment.Path
	}
	if m.Backend != nil {
		sources[backend] = m.Backend.Path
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

func (d *Draft) read() error {
	layout, err := datadir.Locate(d.root, "")
	if err != nil {
		return err
	}
	layout.Leftovers = d.leftovers
	m, err := datadir.ReadContext(d.ctx, layout)
	if err != nil {
		return err
	}
	if d.Member != nil {
		err = d.Close()
	}
	d.Member = m.WithContext(d.ctx)
	return err
}

// Detach puts a copy in place of every link, so that etcd may run on the draft.
func (d *Draft) Detach() error {
	var copies []job.Step
	for file := range d.original {
		step, err := putFile(d.ctx, file, "", d.path(file))
		if err != nil {
			return err
		}
		copies = append(copies, step)
	}
	return d.Apply(copies...)
}

// Discard deletes the draft.
func (d *Draft) Discard() error { return errors.Join(d.Close(), d.Scratch.Remove()) }

// Apply makes steps in the draft, and reads it anew.
func (d *Draft) Apply(steps ...job.Step) error {
	// Other content than the db's is written first, as it may be read from a file that an earlier step replaces.
	for _, step := range steps {
		if err := d.stage(step); err != nil {
			return err
		}
	}
	for _, step := range steps {
		if err := d.place(step); err != nil {
			return err
		}
		if err := d.record(step); err != nil {
			return err
		}
	}
	return d.read()
}

func (d *Draft) stage(step job.Step) error {
	if step.Op == job.Remove || step.File == backend {
		return nil
	}
	if err := scratch.RequireRoom(d.root, step.Size); err != nil {
		return err
	}
	out, err := os.OpenFile(durable.Staged(d.path(step.File)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(durable.Buffered(out, step.Content), out.Close())
}

func (d *Draft) place(step job.Step) error {
	path := d.path(step.File)
	switch {
	case step.Op == job.Remove:
		return os.Remove(path)
	case step.File != backend:
		return os.Rename(durable.Staged(path), path)
	}
	if err := d.changeDB(step); err != nil {
		return err
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return os.Link(d.Scratch.Path, path)
}

// changeDB makes a step in the draft's own db. Only a first edit has to copy the member's.
func (d *Draft) changeDB(step job.Step) error {
	switch {
	case step.Source != "":
		return d.Scratch.Become(step.Source)
	case step.Op == job.Put:
		return d.writeDB(step.Size, step.Content)
	case !durable.Exists(d.Scratch.Path):
		if err := d.writeDB(d.Backend.Size, durable.CopyOf(d.ctx, d.Backend.Path)); err != nil {
			return err
		}
	}
	return d.Scratch.Edit(step.Rows)
}

func (d *Draft) writeDB(size int64, content durable.Content) error {
	f, err := scratch.Write(d.ctx, size, func(out *os.File) error { return durable.Buffered(out, content) })
	if err != nil {
		return err
	}
	return errors.Join(d.Scratch.Become(f.Path), f.Remove())
}

// record folds a step into any earlier one on the same file. It takes that one's
// place, since the steps in between count on the file. Only a removal goes last,
// and a db with new rows, which counts on the log as it is now.
func (d *Draft) record(step job.Step) (err error) {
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
		if step, err = d.put(step.File, step.What); err != nil {
			return err
		}
	}
	if step.Op != job.Remove || d.original[step.File] {
		d.Steps = slices.Insert(d.Steps, place, step)
	}
	return nil
}

// put returns the step that writes a file as the draft has it.
func (d *Draft) put(file job.File, what string) (job.Step, error) {
	if file == backend {
		return AsDB(d.ctx, d.Scratch, what)
	}
	return putFile(d.ctx, file, what, d.path(file))
}
