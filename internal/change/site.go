package change

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// site is one data dir that is being changed, with etcd's locks on it.
type site struct {
	files
	*datadir.Member
	journal      *journal
	journalOwner owner

	// db holds the lock on the backend, and held the other locks.
	db   *os.File
	held []*os.File
	// editor stays open to the end, as closing it drops the lock that it shares with db.
	editor *bolt.DB
}

// openSite reads a data dir. Unless the run only looks, it takes the locks first.
func openSite(path, walDir string, request *Request) (_ *site, err error) {
	layout, err := datadir.Locate(path, walDir)
	if err != nil {
		return nil, err
	}
	if root := layout.Enclosing(); root != "" {
		return nil, fmt.Errorf("%s is a member's own db; give its data dir, %s", path, root)
	}
	if layout.Form != datadir.Directory {
		return nil, fmt.Errorf("%s is not a whole data dir, with its member/snap and member/wal; a backup is never changed in place (see `downgrade --output` and `recover`)", path)
	}
	s := &site{files: files{request.Hook}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if request.DryRun {
		s.Member, err = datadir.Open(path, datadir.Options{WALDir: walDir})
	} else if err = s.lock(layout); err == nil {
		err = s.read(path, walDir)
	}
	if err != nil {
		return nil, err
	}
	if s.journalOwner, err = ownerOf(filepath.Dir(s.SnapDir)); err != nil {
		return nil, err
	}
	if s.journalOwner.mode = 0o600; os.Geteuid() != 0 {
		s.journalOwner = self()
	}
	s.journal, err = openJournal(journalDir(s.Member, request.JournalDir), s.ID())
	return s, err
}

func journalDir(m *datadir.Member, given string) string {
	if given != "" {
		return filepath.Clean(given)
	}
	return filepath.Join(m.Root, datadir.JournalFolder)
}

// read lists the files anew, as etcd may have changed them before we had the lock.
func (s *site) read(path, walDir string) error {
	layout, err := datadir.Locate(path, walDir)
	if err != nil {
		return err
	}
	m, err := datadir.Read(layout)
	if err != nil {
		return err
	}
	if s.Member != nil {
		err = s.Close()
	}
	s.Member = m
	return err
}

func (s *site) reread() error { return s.read(s.Path, s.GivenWALDir) }

func (s *site) lock(layout *datadir.Layout) (err error) {
	if layout.DB != "" {
		s.db, err = s.hold(layout.DB, disk.LockDB)
	}
	if n := len(layout.Segments); n > 0 && err == nil {
		// Whatever snapshot etcd starts from, it must lock the last segment.
		_, err = s.hold(layout.Segments[n-1].Path, disk.LockSegment)
	}
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("%s: %w", layout.Path, datadir.ErrRunning)
	}
	return err
}

func (s *site) hold(path string, lock func(*os.File) error) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s.held = append(s.held, file)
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
func (s *site) close() error {
	var errs []error
	for _, file := range s.held {
		if file != s.db {
			errs = append(errs, disk.Unlock(file))
		}
	}
	if s.editor != nil {
		errs = append(errs, s.editor.Close())
	}
	if s.db != nil {
		errs = append(errs, disk.Unlock(s.db))
	}
	if s.Member != nil {
		errs = append(errs, s.Close())
	}
	return errors.Join(errs...)
}

// path follows a symlink, so that a file kept on another disk stays there.
func (s *site) path(file File) string {
	path := file.in(s.Layout)
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSymlink != 0 && file == DB {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved
		}
	}
	return path
}

// ownerFor returns the owner of the file, or of its nearest neighbour.
func (s *site) ownerFor(file File) (owner, error) {
	neighbours := append([]string{s.path(file)}, s.Snaps...)
	if file.Area == WALArea || file == DB {
		neighbours = neighbours[:1]
	}
	if file.Area == SnapArea {
		neighbours = append(neighbours, s.DB)
	}
	for _, segment := range s.Segments {
		neighbours = append(neighbours, segment.Path)
	}
	for _, path := range neighbours {
		if o, err := ownerOf(path); err == nil {
			return o, nil
		}
	}
	o, err := ownerOf(filepath.Dir(s.SnapDir))
	return o.withMode(0o600), err
}
