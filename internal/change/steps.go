package change

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// DB is the backend.
var DB = job.File{Area: job.SnapArea, Name: "db"}

// SnapFile names the file at a path, or of a name, in the snap folder.
func SnapFile(path string) job.File { return job.File{Area: job.SnapArea, Name: filepath.Base(path)} }

// WALFile is SnapFile for the WAL.
func WALFile(path string) job.File { return job.File{Area: job.WALArea, Name: filepath.Base(path)} }

// PutBytes returns a step that writes content to a file.
func PutBytes(file job.File, what string, content []byte) job.Step {
	return job.Step{Op: job.Put, File: file, What: what, Size: int64(len(content)), Content: durable.Bytes(content)}
}

// PutCopy returns a step that writes the first size bytes of source to a file.
func PutCopy(ctx context.Context, file job.File, what, source string, size int64) job.Step {
	content := func(w io.Writer) error { return durable.CopyFrom(ctx, w, source, size) }
	return job.Step{Op: job.Put, File: file, What: what, Size: size, Content: content}
}

// Rows collects the changes to one backend, leaving out those that change nothing.
type Rows struct {
	DB   *snapdb.DB
	List []job.Row
	Err  error
}

// Set asks for a row to have a value, or with nil to be absent.
func (r *Rows) Set(bucket snapdb.Bucket, key string, value []byte) {
	before, err := r.DB.Get(bucket, []byte(key))
	r.Err = errors.Join(r.Err, err)
	if !sameValue(before, value) {
		r.List = append(r.List, job.Row{Bucket: bucket, Key: key, Before: before, After: value})
	}
}

func sameValue(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
