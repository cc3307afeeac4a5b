package change

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/internal/durable"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
)

// ErrNotADataDir is a backup, or a part of a data dir.
var ErrNotADataDir = errors.New("is not a whole data dir, with its member/snap and member/wal; a backup is never changed in place")

// memberDir is one data dir that is being changed, with etcd's locks on it.
type memberDir struct {
	durable.Writer
	*datadir.Member
	journal      *journal
	journalOwner durable.Owner
	// expired are the changes that the plan has said it will drop.
	expired []*Change

	// db holds the lock on the backend, and held the other locks.
	db   *os.File
	held []*os.File
	// editor stays open to the end, as closing it drops the lock that it shares with db.
	editor *bolt.DB
}

// openMemberDir reads a data dir. Except in a dry run, it takes the locks first.
func (r *run) openMemberDir(path, walDir string) (_ *memberDir, err error) {
	locate := datadir.Locate
	if r.mayBeEmpty {
		locate = datadir.LocateDir
	}
	layout, err := locate(path, walDir)
	if err != nil {
		return nil, err
	}
	if root := layout.Enclosing(); root != "" {
		return nil, fmt.Errorf("%s is a member's own db; give its data dir, %s", path, root)
	}
	if layout.Form != datadir.Directory {
		return nil, fmt.Errorf("%s %w", path, ErrNotADataDir)
	}
	d := &memberDir{Writer: durable.Writer{Hook: r.Hook}}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.close())
		}
	}()
	switch {
	case r.DryRun:
	case r.besideEtcd:
		err = d.lockJournal(layout)
	default:
		if err = d.lock(layout); err == nil {
			err = d.lockJournal(layout)
		}
	}
	if err != nil {
		return nil, err
	}
	if r.DryRun || r.besideEtcd {
		d.Member, err = datadir.OpenContext(r.ctx, path, datadir.Options{WALDir: walDir, Live: r.besideEtcd || r.AsIfStopped, WithoutKeys: r.besideEtcd, MayBeEmpty: r.mayBeEmpty})
	} else {
		d.Member, err = read(r.ctx, path, walDir) // etcd may have changed the files before we had the lock
	}
	if err != nil {
		return nil, err
	}
	d.Member = d.WithContext(r.ctx)
	d.Running = d.Running && !r.AsIfStopped
	if d.journalOwner, err = journalOwnerOf(d.Layout, nil); err != nil {
		return nil, err
	}
	if d.journal, err = openJournal(d.Member, r.JournalDir); err != nil {
		return nil, err
	}
	return d, nil
}

func journalDir(root, given string) string {
	if given != "" {
		return filepath.Clean(given)
	}
	return filepath.Join(root, datadir.JournalFolder)
}

// ownerOfDir returns whom the member's folder belongs to. One that is yet to be made goes to
// the user that etcd runs as, who may be nil, unless somebody other than root has the place for it.
func ownerOfDir(layout *datadir.Layout, user *int) (durable.Owner, error) {
	folder := filepath.Dir(layout.SnapDir)
	o, err := durable.OwnerOf(durable.NearestExisting(folder))
	switch isNew := !durable.Exists(folder); {
	case isNew && os.Geteuid() != 0:
		o = durable.Self()
	case isNew && user != nil && o.IsRoot():
		o = durable.User(*user)
	}
	o.Mode = 0o600
	return o, err
}

func journalOwnerOf(layout *datadir.Layout, user *int) (durable.Owner, error) {
	if os.Geteuid() != 0 {
		return durable.Self(), nil
	}
	return ownerOfDir(layout, user)
}

// read lists and reads the files of a data dir whose locks need no check.
func read(ctx context.Context, path, walDir string) (*datadir.Member, error) {
	layout, err := datadir.LocateDir(path, walDir)
	if err != nil {
		return nil, err
	}
	return datadir.ReadContext(ctx, layout)
}

func (d *memberDir) reread() error {
	m, err := read(d.Context(), d.Path, d.GivenWALDir)
	if err != nil {
		return err
	}
	earlier := d.Member
	d.Member = m.WithContext(d.Context())
	return earlier.Close()
}

func (d *memberDir) lock(layout *datadir.Layout) (err error) {
	if layout.DB != "" {
		d.db, err = d.hold(layout.DB, 0, disk.LockDB)
	}
	if n := len(layout.Segments); n > 0 && err == nil {
		// Whatever snapshot etcd starts from, it must lock the last segment.
		_, err = d.hold(layout.Segments[n-1].Path, 0, disk.LockSegment)
	}
	if errors.Is(err, disk.ErrLocked) {
		if closeErr := d.close(); closeErr != nil { // or our own lock would be named
			return closeErr
		}
		d.db, d.held = nil, nil
		return layout.LockError()
	}
	return err
}

// lockJournal keeps other runs from the member's journal. It locks the member's folder,
// which etcd does not, and which is there whether the journal is or not.
func (d *memberDir) lockJournal(layout *datadir.Layout) error {
	folder, err := os.Open(filepath.Dir(layout.SnapDir))
	if errors.Is(err, fs.ErrNotExist) { // whoever makes it takes the lock
		return nil
	} else if err != nil {
		return err
	}
	switch err := disk.LockDB(folder); {
	case errors.Is(err, disk.ErrLocked):
		return errors.Join(fmt.Errorf("%s: another etcdmend is changing it", layout.Path), folder.Close())
	case err != nil: // some file systems cannot lock a folder, and etcd's locks still guard a change
		return folder.Close()
	}
	d.held = append(d.held, folder)
	return nil
}

// hold opens and locks a file until the memberDir is closed.
func (d *memberDir) hold(path string, flags int, lock func(*os.File) error) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	d.held = append(d.held, file)
	opened, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if now, err := os.Stat(path); err != nil || !os.SameFile(opened, now) {
		return nil, disk.ErrLocked // someone replaced it while we took the lock
	}
	return file, nil
}

// close lets etcd in. The db goes last, since etcd takes that lock first.
func (d *memberDir) close() error {
	var errs []error
	for _, file := range d.held {
		if file != d.db {
			errs = append(errs, disk.Unlock(file))
		}
	}
	if d.editor != nil {
		errs = append(errs, d.editor.Close())
	}
	if d.db != nil {
		errs = append(errs, disk.Unlock(d.db))
	}
	if d.Member != nil {
		errs = append(errs, d.Close())
	}
	return errors.Join(errs...)
}

// path follows the db's symlink, so that a db kept on another disk stays there.
func (d *memberDir) path(file job.File) string {
	path := filepath.Join(d.SnapDir, file.Name)
	if file.Area == job.WALArea {
		path = filepath.Join(d.WALDir, file.Name)
	}
	if info, err := os.Lstat(path); file == DB && err == nil && info.Mode()&os.ModeSymlink != 0 {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
	}
	return path
}

// ownerFor returns the owner of the file, or of its nearest neighbour. It passes over
// those that the data dir's owner cannot open.
func (d *memberDir) ownerFor(file job.File) (durable.Owner, error) {
	neighbours := []string{d.path(file)}
	if file.Area == job.SnapArea && file != DB {
		neighbours = append(neighbours, d.Snaps...)
	}
	if file.Area == job.SnapArea {
		neighbours = append(neighbours, d.DB)
	}
	for _, segment := range d.Segments {
		neighbours = append(neighbours, segment.Path)
	}
	user, _ := disk.OwnerOf(filepath.Dir(d.SnapDir))
	for _, path := range neighbours {
		if o, err := durable.OwnerOf(path); err == nil && !user.IsShutOut(path) {
			o.Attributes = disk.Attributes(path)
			return o, nil
		}
	}
	return ownerOfDir(d.Layout, nil)
}
