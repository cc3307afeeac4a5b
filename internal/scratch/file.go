package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// file is a scratch db. Its path is in a temporary folder of its own.
type file struct {
	ctx  context.Context
	path string
	// placed is set if the bytes lie in a Place. The path is then a symlink to them.
	placed *os.File
}

// Place offers an unnamed file with room for size bytes, or nil to leave a db in the temporary directory.
type Place func(size int64) *os.File

type placeKey struct{}

// In returns a context whose scratch dbs are written in a place.
func In(ctx context.Context, place Place) context.Context {
	return context.WithValue(ctx, placeKey{}, place)
}

func newFile(ctx context.Context) (*file, error) {
	dir, err := disk.MakeTemp()
	return &file{ctx: ctx, path: filepath.Join(dir, "db")}, err
}

// write makes a scratch db that has room to grow to size.
func write(ctx context.Context, size int64, content func(*os.File) error) (*file, error) {
	f, err := newFile(ctx)
	if err != nil {
		return nil, err
	}
	out, err := f.create(size)
	if err == nil {
		err = errors.Join(content(out), out.Close())
	}
	if err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f, nil
}

func (f *file) create(size int64) (_ *os.File, err error) {
	if place, ok := f.ctx.Value(placeKey{}).(Place); ok {
		f.placed = place(size)
	}
	if f.placed != nil {
		err = f.linkToPlaced()
	} else {
		err = RequireRoom(filepath.Dir(f.path), size)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
}

// RequireRoom refuses unless a temporary folder can take size bytes more.
func RequireRoom(dir string, size int64) error {
	const slack = 1 << 20 // bbolt grows a file ahead of need
	if err := disk.NeedScratch(dir, size+slack); err != nil {
		return refusal.New(refusal.NoSpace, "%v", err)
	}
	return nil
}

// open keeps the file as etcd keeps it: without a stored freelist.
func (f *file) open() (*bolt.DB, error) {
	return bolt.Open(f.path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType, Timeout: time.Second})
}

// update makes a few changes. It spares bbolt the walk for free pages, which takes longer than a copy of the file.
func (f *file) update(commit func(*bolt.DB) error) error {
	err := f.writeMetas(func(view *snapdb.DB, out *os.File) error {
		metas, list := view.EmptyFreelist()
		_, listErr := out.WriteAt(list, view.Allocated())
		_, err := out.WriteAt(metas, 0)
		return errors.Join(listErr, err)
	})
	if err != nil {
		return err
	}
	db, err := f.open()
	if err != nil {
		return err
	}
	if err := errors.Join(commit(db), db.Close()); err != nil {
		return err
	}
	// The older meta page would still name the empty list, and the state before.
	return f.writeMetas(func(view *snapdb.DB, out *os.File) error {
		_, err := out.WriteAt(view.MetaPages(), 0)
		return err
	})
}

// writeMetas passes over a file that is still empty.
func (f *file) writeMetas(write func(view *snapdb.DB, out *os.File) error) error {
	if info, err := os.Stat(f.path); err != nil || info.Size() == 0 {
		return err
	}
	view, err := snapdb.Open(f.path)
	if err != nil {
		return err
	}
	defer view.Close()
	out, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(write(view, out), out.Close())
}

func (f *file) Edit(rows []job.Row) error {
	if len(rows) == 0 {
		return nil
	}
	return f.update(func(db *bolt.DB) error { return WriteRows(db, rows) })
}

// WriteRows changes rows in one transaction.
func WriteRows(db *bolt.DB, rows []job.Row) error {
	return db.Update(func(tx *bolt.Tx) error {
		for _, row := range rows {
			bucket, err := tx.CreateBucketIfNotExists([]byte(row.Bucket))
			switch {
			case err != nil:
			case row.After == nil:
				err = bucket.Delete([]byte(row.Key))
			default:
				err = bucket.Put([]byte(row.Key), row.After)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *file) Become(source string) error {
	if err := errors.Join(os.RemoveAll(f.path), f.release()); err != nil {
		return err
	}
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		return os.Link(source, f.path)
	}
	if f.placed, err = os.Open(source); err != nil {
		return err
	}
	return f.linkToPlaced()
}

// linkToPlaced needs Linux, as an unnamed file does.
func (f *file) linkToPlaced() error {
	return os.Symlink(fmt.Sprint("/proc/self/fd/", f.placed.Fd()), f.path)
}

// release comes after the symlink is gone, which would lead to the next file that is opened.
func (f *file) release() error {
	if f.placed == nil {
		return nil
	}
	placed := f.placed
	f.placed = nil
	return placed.Close()
}

func (f *file) Remove() error {
	if err := disk.RemoveTemp(filepath.Dir(f.path)); err != nil {
		return err
	}
	return f.release()
}

func (f *file) scratch() *job.Scratch { return &job.Scratch{Path: f.path, ScratchDB: f} }
