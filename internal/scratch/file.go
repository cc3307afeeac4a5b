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

func (f *file) Edit(rows []job.Row) error {
	if len(rows) == 0 { // bbolt walks the whole tree when it opens a file
		return nil
	}
	db, err := f.open()
	if err != nil {
		return err
	}
	return errors.Join(WriteRows(db, rows), db.Close())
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
