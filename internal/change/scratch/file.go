package scratch

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// file is a scratch db. Its path is in a temporary folder of its own.
type file struct {
	ctx  context.Context
	path string
	// unnamed is set if the bytes lie beside a member's db. The path is then a symlink to them.
	unnamed *os.File
}

type besideKey struct{}

// Beside returns a context whose scratch dbs are written on the file system of a member's db,
// where that can be done, so that one of them can take the db's place without a copy.
func Beside(ctx context.Context, db string) context.Context {
	return context.WithValue(ctx, besideKey{}, filepath.Dir(db))
}

// newFile makes the folder for a scratch db.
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

func (f *file) create(size int64) (*os.File, error) {
	// The member's disk must keep room for the journal's copy of the old db.
	if dir, ok := f.ctx.Value(besideKey{}).(string); ok && disk.Need(dir, 2*size+durable.Slack) == nil {
		f.unnamed, _ = durable.CreateUnnamed(dir) // the temporary directory will do instead
	}
	var err error
	if f.unnamed != nil {
		err = os.Symlink(durable.PathOf(f.unnamed), f.path)
	} else {
		err = requireRoom(filepath.Dir(f.path), size)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
}

func requireRoom(dir string, size int64) error {
	if err := disk.NeedScratch(dir, size+durable.Slack); err != nil {
		return refusal.New(refusal.NoSpace, "%v", err)
	}
	return nil
}

// become makes f the same file as another scratch db, which may then be removed.
func (f *file) become(source string) (err error) {
	if err := errors.Join(os.RemoveAll(f.path), f.release()); err != nil {
		return err
	}
	if !durable.IsUnnamed(source) {
		return os.Link(source, f.path)
	}
	if f.unnamed, err = os.Open(source); err != nil {
		return err
	}
	return os.Symlink(durable.PathOf(f.unnamed), f.path)
}

// release comes after the symlink is gone, which would lead to the next file that is opened.
func (f *file) release() error {
	if f.unnamed == nil {
		return nil
	}
	unnamed := f.unnamed
	f.unnamed = nil
	return unnamed.Close()
}

func (f *file) Remove() error {
	if err := disk.RemoveTemp(filepath.Dir(f.path)); err != nil {
		return err
	}
	return f.release()
}

func (f *file) scratch() *job.Scratch { return &job.Scratch{Path: f.path, ScratchDB: f} }
