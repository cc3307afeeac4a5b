// Package scratch makes dbs and data dirs in the temporary directory, where a job
// can try a change before it plans it.
package scratch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// file is a scratch db.
type file struct {
	ctx  context.Context
	path string
}

// Copy copies a view of a backend, without any stored freelist. With nil it makes
// an empty file. It refuses unless there is room for the copy to grow by growth.
func Copy(ctx context.Context, db *snapdb.DB, growth int64) (*job.Scratch, error) {
	return copyWithHoles(ctx, db, nil, growth)
}

// copyWithHoles is Copy for a backend whose tree has these bad pages.
func copyWithHoles(ctx context.Context, db *snapdb.DB, holes []*snapdb.PageError, growth int64) (*job.Scratch, error) {
	dir, err := disk.MakeTemp()
	if err != nil {
		return nil, err
	}
	f := file{ctx, filepath.Join(dir, "db")}
	if err := f.fill(db, holes, growth); err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return &job.Scratch{Path: f.path, ScratchDB: f}, nil
}

func (f file) fill(db *snapdb.DB, holes []*snapdb.PageError, growth int64) error {
	if db != nil {
		growth += db.Size
	}
	if err := requireRoom(filepath.Dir(f.path), growth); err != nil {
		return err
	}
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if db == nil {
		return out.Close()
	}
	copyErr := db.CopyTo(out, holes)
	_, metaErr := out.WriteAt(db.MetaPages(), 0)
	return errors.Join(copyErr, metaErr, out.Truncate(max(db.Size, db.Allocated())), out.Close())
}

func requireRoom(dir string, size int64) error {
	if err := disk.NeedScratch(dir, size+durable.Slack); err != nil {
		return refusal.New(refusal.NoSpace, "%v", err)
	}
	return nil
}

func (f file) open() (*bolt.DB, error) {
	options := durable.BoltOptions()
	options.NoSync = true
	return bolt.Open(f.path, 0o600, options)
}

func (f file) Remove() error { return disk.RemoveTemp(filepath.Dir(f.path)) }

func (f file) Edit(rows []job.Row) error {
	db, err := f.open()
	if err != nil {
		return err
	}
	return errors.Join(durable.WriteRows(db, rows), db.Close())
}

func (f file) AsDB(what string) (job.Step, error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return job.Step{}, err
	}
	return change.PutCopy(f.ctx, change.DB, what, f.path, info.Size()), nil
}

func (f file) SaveBackup(path string, hook job.Hook) error {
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
