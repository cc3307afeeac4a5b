package change

import (
	"context"
	"io"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/job"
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
