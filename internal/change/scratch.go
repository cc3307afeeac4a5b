package change

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Scratch is a backend in the temporary directory, where a planner may change
// what it likes.
type Scratch struct {
	Path string
}

// NewScratch copies a view of a backend, without any stored freelist, or with nil starts without one. It refuses unless
// there is room for the copy to grow by growth.
func NewScratch(db *snapdb.DB, growth int64) (_ *Scratch, err error) {
	dir, err := disk.MakeTemp()
	if err != nil {
		return nil, err
	}
	s := &Scratch{Path: filepath.Join(dir, "db")}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Remove())
		}
	}()
	if db != nil {
		growth += db.Size
	}
	if err := disk.NeedScratch(dir, growth+slack); err != nil {
		return nil, Refuse("%v", err)
	}
	file, err := os.OpenFile(s.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if db != nil {
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, db.Content(), make([]byte, 1<<20))
		_, metaErr := file.WriteAt(db.MetaPages(), 0)
		err = errors.Join(err, metaErr, file.Truncate(max(db.Size, db.Allocated())))
	}
	return s, errors.Join(err, file.Close())
}

// Remove deletes the copy. It may be called on nil.
func (s *Scratch) Remove() error {
	if s == nil {
		return nil
	}
	return disk.RemoveTemp(filepath.Dir(s.Path))
}

// Edit changes rows of the copy.
func (s *Scratch) Edit(rows []Row) error {
	options := boltOptions()
	options.NoSync = true
	db, err := bolt.Open(s.Path, 0o600, options)
	if err != nil {
		return err
	}
	return errors.Join(writeRows(db, rows), db.Close())
}

// AsDB returns the step that puts the copy in place of a member's db.
func (s *Scratch) AsDB(what string) (Step, error) {
	info, err := os.Stat(s.Path)
	if err != nil {
		return Step{}, err
	}
	return PutCopy(DB, what, s.Path, info.Size()), nil
}

// SaveBackup writes the copy to a new file, in the form of `etcdctl snapshot save`.
func (s *Scratch) SaveBackup(path string, hook Hook) error {
	db, err := snapdb.Open(s.Path)
	if err != nil {
		return err
	}
	defer db.Close()
	size := min(db.Size, db.Allocated())
	return WriteNew(path, size, hook, func(w io.Writer) error {
		sum := sha256.New()
		if _, err := io.CopyN(io.MultiWriter(w, sum), db.Content(), size); err != nil {
			return err
		}
		_, err := w.Write(sum.Sum(nil))
		return err
	})
}
