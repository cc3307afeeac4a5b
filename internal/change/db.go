package change

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
)

// boltOptions keep the file as etcd keeps it: without a stored freelist.
func boltOptions() *bolt.Options {
	return &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType, Timeout: time.Second}
}

// Rows collects the changes to one backend, leaving out those that change nothing.
type Rows struct {
	DB   *snapdb.DB
	List []Row
	Err  error
}

// Set asks for a row to have a value, or with nil to be absent.
func (r *Rows) Set(bucket snapdb.Bucket, key string, value []byte) {
	before, err := r.DB.Get(bucket, []byte(key))
	if r.Err = errors.Join(r.Err, err); !sameValue(before, value) {
		r.List = append(r.List, Row{bucket, key, before, value})
	}
}

func sameValue(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

func reversed(rows []Row) []Row {
	back := make([]Row, len(rows))
	for i, row := range rows {
		back[i] = Row{row.Bucket, row.Key, row.After, row.Before}
	}
	return back
}

func writeRows(db *bolt.DB, rows []Row) error {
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

func hasRows(db *snapdb.DB, rows []Row) (bool, error) {
	for _, row := range rows {
		if value, err := db.Get(row.Bucket, []byte(row.Key)); err != nil || !sameValue(value, row.After) {
			return false, err
		}
	}
	return true, nil
}

// edit changes rows in place. bbolt's commit is atomic and durable.
func (s *site) edit(rows []Row) error {
	path := s.path(DB)
	return s.do("commit", path, func() (err error) {
		if s.editor == nil {
			if err := s.openEditor(path); err != nil {
				return err
			}
		}
		return writeRows(s.editor, rows)
	})
}

func (s *site) openEditor(path string) (err error) {
	if s.db == nil {
		return os.ErrNotExist
	}
	options := boltOptions()
	options.OpenFile = func(string, int, os.FileMode) (*os.File, error) { return disk.Duplicate(s.db) }
	s.editor, err = bolt.Open(path, 0o600, options)
	return err
}

// requireSound keeps bbolt from a file that it would crash on.
func requireSound(db *snapdb.DB) error {
	if db == nil {
		return Refuse("the db is missing or unreadable")
	}
	survey, err := db.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err == nil && survey.DamageCount > 0 {
		return Refuse("the db has been damaged since: %v", survey.Damage[0])
	}
	return err
}

func requireOneName(path string) error {
	if info, err := os.Stat(path); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
		return Refuse("%s has other hard links, which replacing it would harm; make it a copy of its own first", path)
	}
	return nil
}

// swapDB puts the staged backend in place, or with none staged takes the db away.
//
// An etcd that is waiting for the lock has the old file open, and would run on
// it and lose every write. So the old file is cut to one byte, which bbolt
// refuses; the journal has a copy. If such an etcd is known to wait, the cut
// comes first: a crash in between then leaves a db that does not start until
// the command is run again, and not one that loses writes.
func (s *site) swapDB(withStaged bool) (err error) {
	path, old := s.path(DB), s.db
	spoil := func() error {
		if old == nil {
			return nil
		}
		return s.do("truncate", path, func() error { return old.Truncate(1) })
	}
	var next *os.File
	if withStaged {
		if next, err = s.hold(staged(path), disk.LockDB); err != nil {
			return err
		}
	}
	if err := s.Close(); err != nil { // our own handles would look like etcd's
		return err
	}
	if old != nil && disk.OpenElsewhere(old) {
		if err := spoil(); err != nil {
			return err
		}
		old = nil
	}
	if withStaged {
		err = s.do("rename", path, func() error { return os.Rename(staged(path), path) })
	} else {
		err = s.remove(path)
	}
	if err != nil {
		return err
	}
	if s.db = next; s.editor != nil {
		defer s.editor.Close() //nolint:errcheck // of the old file, with nothing to flush
		s.editor = nil
	}
	if err := errors.Join(s.syncDir(filepath.Dir(path)), spoil()); err != nil {
		return fmt.Errorf("after replacing the db: %w", err)
	}
	return nil
}
