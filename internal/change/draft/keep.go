package draft

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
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

// SaveBackup makes a scratch db a new file, in the form of `etcdctl snapshot save`, and reads that back. The db must not be edited afterwards.
// vet, unless it is nil, reads the db while that is hashed, and may keep it from being saved.
func SaveBackup(ctx context.Context, source *job.Scratch, path string, hook job.Hook, vet func() error) error {
	db, err := snapdb.Open(source.Path)
	if err != nil {
		return err
	}
	size := min(db.Size, db.Allocated())
	var beside errgroup.Group
	if vet != nil {
		beside.Go(vet)
	}
	var trailer []byte
	checksum, err := durable.ChecksumOf(func(out io.Writer) error {
		sum := sha256.New()
		err := durable.CopyFrom(ctx, io.MultiWriter(out, sum), source.Path, size)
		trailer = sum.Sum(nil)
		return errors.Join(err, durable.Bytes(trailer)(out))
	})
	if err := errors.Join(err, beside.Wait(), db.Close()); err != nil {
		return err
	}
	if err := endWith(source.Path, size, trailer); err != nil {
		return err
	}
	if err := newfile.Adopt(ctx, path, source.Path, hook); err != nil {
		return err
	}
	if written, err := durable.ChecksumOfFile(context.WithoutCancel(ctx), path); err != nil || written != checksum {
		return errors.Join(refusal.New(refusal.ReadBackFailed, "%s did not read back as it was written, so do not use it", path), err)
	}
	return nil
}

// endWith replaces all that follows an offset of a file.
func endWith(path string, offset int64, end []byte) error {
	out, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = out.WriteAt(end, offset)
	return errors.Join(err, out.Truncate(offset+int64(len(end))), out.Close())
}
