package draft

import (
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

var backend = job.File{Area: job.SnapArea, Name: "db"}

// Beside returns a context whose scratch dbs are written on the file system of a member's db or a
// new backup, where that can be done, so that one of them can take that place without a copy.
func Beside(ctx context.Context, db string) context.Context {
	dir := durable.NearestExisting(filepath.Dir(db))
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

// SaveBackup makes a scratch db a new file, in the form of `etcdctl snapshot save`. It must not be edited afterwards.
func SaveBackup(ctx context.Context, source *job.Scratch, path string, hook job.Hook) error {
	if err := addTrailer(ctx, source.Path); err != nil {
		return err
	}
	return newfile.Adopt(ctx, path, source.Path, hook)
}

func addTrailer(ctx context.Context, path string) error {
	db, err := snapdb.Open(path)
	if err != nil {
		return err
	}
	defer db.Close()
	size, sum := min(db.Size, db.Allocated()), sha256.New()
	if err := durable.CopyFrom(ctx, sum, path, size); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = out.WriteAt(sum.Sum(nil), size)
	return errors.Join(err, out.Truncate(size+sha256.Size), out.Close())
}
