package change

import (
	"os"
	"path/filepath"
	"syscall"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

func reversed(rows []job.Row) []job.Row {
	back := make([]job.Row, len(rows))
	for i, row := range rows {
		back[i] = job.Row{Bucket: row.Bucket, Key: row.Key, Before: row.After, After: row.Before}
	}
	return back
}

func hasRows(db *snapdb.DB, rows []job.Row) (bool, error) {
	for _, row := range rows {
		if value, err := db.Get(row.Bucket, []byte(row.Key)); err != nil || !snapdb.SameValue(value, row.After) {
			return false, err
		}
	}
	return true, nil
}

// edit changes rows in place. bbolt's commit is atomic and durable.
func (d *memberDir) edit(rows []job.Row) error {
	path := d.path(DB)
	return d.Do("commit", path, func() (err error) {
		if d.db == nil {
			return os.ErrNotExist
		}
		if d.editor == nil {
			options := durable.BoltOptions()
			options.OpenFile = func(string, int, os.FileMode) (*os.File, error) { return disk.Duplicate(d.db) }
			if d.editor, err = bolt.Open(path, 0o600, options); err != nil {
				return err
			}
		}
		return scratch.WriteRows(d.editor, rows)
	})
}

// requireSound keeps bbolt from a file that it would crash on.
func requireSound(backend *datadir.Backend) error {
	if backend == nil || backend.DB == nil {
		return refusal.New(refusal.Damaged, "the db is missing or unreadable")
	}
	survey, err := backend.DB.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err == nil && survey.DamageCount > 0 {
		return refusal.New(refusal.Damaged, "the db has been damaged since: %v", survey.Damage[0])
	}
	return err
}

func requireOneName(path string) error {
	if info, err := os.Stat(path); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
		return refusal.New(refusal.HardLinked, "%s has other hard links, which replacing it would harm; make it a copy of its own first", path)
	}
	return nil
}

// swapDB puts the staged backend in place, or with none staged takes the db away.
//
// An etcd that is waiting for the lock has the old file open, and nothing shows that for
// sure. Once the file had lost its name, that etcd would run on it and lose every write.
// So the file is first cut to one byte, which bbolt refuses. A crash after the cut leaves
// a db that no etcd starts on until the command is run again. The journal has the old
// content, and it must be a copy: a link or a rename would share the file that is cut.
func (d *memberDir) swapDB(withStaged bool) (err error) {
	path := d.path(DB)
	var next *os.File
	if withStaged {
		if next, err = d.hold(durable.Staged(path), 0, disk.LockDB); err != nil {
			return err
		}
	}
	if err := d.Do("truncate", path, d.cutDB); err != nil {
		return err
	}
	if withStaged {
		err = d.Do("rename", path, func() error { return os.Rename(durable.Staged(path), path) })
	} else {
		err = d.Remove(path)
	}
	if err != nil {
		return err
	}
	d.db = next
	if d.editor != nil {
		defer d.editor.Close() //nolint:errcheck // of the old file, with nothing to flush
		d.editor = nil
	}
	return d.SyncDir(filepath.Dir(path))
}

// cutDB also claims the name of a missing db, or an etcd could make its own there just before the rename.
func (d *memberDir) cutDB() (err error) {
	if d.db == nil {
		if d.db, err = d.hold(d.path(DB), os.O_CREATE, disk.LockDB); err != nil {
			return err
		}
	}
	return d.db.Truncate(1)
}
