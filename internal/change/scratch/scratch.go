// Package scratch makes temporary dbs and data dirs, in which a job can try a change before it
// plans it. It changes no file of a member, and knows nothing of how a plan is carried out.
//
// A db is written once. A [Draft] takes it over without a copy, and so does the member if the
// context came from [Beside].
package scratch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

var backend = job.File{Area: job.SnapArea, Name: "db"}

// Copy copies a view of a backend, without any stored freelist. With nil it makes
// an empty file. It refuses unless there is room for the copy to grow by growth.
func Copy(ctx context.Context, db *snapdb.DB, growth int64) (*job.Scratch, error) {
	f, err := copyWithHoles(ctx, db, nil, growth)
	if err != nil {
		return nil, err
	}
	return f.scratch(), nil
}

// copyWithHoles is Copy for a backend whose tree has these bad pages.
func copyWithHoles(ctx context.Context, db *snapdb.DB, holes []*snapdb.PageError, growth int64) (*file, error) {
	if db == nil {
		return write(ctx, growth, func(*os.File) error { return nil })
	}
	return write(ctx, db.Size+growth, func(out *os.File) error {
		copyErr := db.CopyTo(out, holes)
		_, metaErr := out.WriteAt(db.MetaPages(), 0)
		return errors.Join(copyErr, metaErr, out.Truncate(max(db.Size, db.Allocated())))
	})
}

func (f *file) open() (*bolt.DB, error) {
	options := durable.BoltOptions()
	options.NoSync = true
	return bolt.Open(f.path, 0o600, options)
}

func (f *file) Edit(rows []job.Row) error {
	if len(rows) == 0 { // bbolt walks the whole tree when it opens a file
		return nil
	}
	db, err := f.open()
	if err != nil {
		return err
	}
	return errors.Join(durable.WriteRows(db, rows), db.Close())
}

func (f *file) AsDB(what string) (job.Step, error) {
	step, err := putFile(f.ctx, backend, what, f.path)
	step.Source = f.path
	return step, err
}

// putFile returns the step that writes what is at a path to a file.
func putFile(ctx context.Context, target job.File, what, path string) (job.Step, error) {
	info, err := os.Stat(path)
	if err != nil {
		return job.Step{}, err
	}
	return job.Step{Op: job.Put, File: target, What: what, Size: info.Size(), Content: durable.CopyOf(ctx, path)}, nil
}

func (f *file) SaveBackup(path string, hook job.Hook) error {
	db, err := snapdb.Open(f.path)
	if err != nil {
		return err
	}
	defer db.Close()
	size := min(db.Size, db.Allocated())
	return newfile.Write(path, size, hook, func(w io.Writer) error {
		// Hashing takes as long as writing, so it has a core of its own.
		sum := sha256.New()
		var hashing errgroup.Group
		hashing.Go(func() error { return durable.CopyFrom(f.ctx, sum, f.path, size) })
		if err := cmp.Or(durable.CopyFrom(f.ctx, w, f.path, size), hashing.Wait()); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}
