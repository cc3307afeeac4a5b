package draft

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

var backend = job.File{Area: job.SnapArea, Name: "db"}

// Beside returns a context whose scratch dbs are written on the file system of a member's db,
// where that can be done, so that one of them can take the db's place without a copy.
func Beside(ctx context.Context, db string) context.Context {
	dir := filepath.Dir(db)
	return scratch.In(ctx, func(size int64) (unnamed *os.File) {
		// The member's disk must keep room for the journal's copy of the old db.
		if disk.Need(dir, 2*size+durable.Slack) == nil {
			unnamed, _ = durable.CreateUnnamed(dir) // the temporary directory will do instead
		}
		return unnamed
	})
}

// AsDB returns the step that puts a scratch db in place of a member's. It must not be edited afterwards.
func AsDB(ctx context.Context, db *job.Scratch, what string) (job.Step, error) {
	step, err := putFile(ctx, backend, what, db.Path)
	step.Source = db.Path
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

// SaveBackup writes a scratch db to a new file, in the form of `etcdctl snapshot save`.
func SaveBackup(ctx context.Context, source *job.Scratch, path string, hook job.Hook) error {
	db, err := snapdb.Open(source.Path)
	if err != nil {
		return err
	}
	defer db.Close()
	size := min(db.Size, db.Allocated())
	return newfile.Write(path, size, hook, func(w io.Writer) error {
		// Hashing takes as long as writing, so it has a core of its own.
		sum := sha256.New()
		var hashing errgroup.Group
		hashing.Go(func() error { return durable.CopyFrom(ctx, sum, source.Path, size) })
		if err := cmp.Or(durable.CopyFrom(ctx, w, source.Path, size), hashing.Wait()); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}
