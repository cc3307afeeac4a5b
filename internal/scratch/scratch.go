// Package scratch makes temporary dbs, in which a job or a search may change what it likes.
// It opens only files of its own for writing.
//
// A db is written once. Package change takes it over without a copy if it lies in a [Place].
package scratch

import (
	"context"
	"errors"
	"os"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Reserve makes only the folder of a db, which is to become another.
func Reserve(ctx context.Context) (*job.Scratch, error) {
	f, err := newFile(ctx)
	if err != nil {
		return nil, err
	}
	return f.scratch(), nil
}

// Copy copies a view of a backend, without any stored freelist. With nil it makes
// an empty file. It refuses unless there is room for the copy to grow by growth.
func Copy(ctx context.Context, db *snapdb.DB, growth int64) (*job.Scratch, error) {
	f, err := copyWithHoles(ctx, db, nil, growth)
	if err != nil {
		return nil, err
	}
	return f.scratch(), nil
}

// Write makes a db of whatever content writes, which is about size bytes.
func Write(ctx context.Context, size int64, content func(*os.File) error) (*job.Scratch, error) {
	f, err := write(ctx, size, content)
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
