package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Locate finds the files that path stands for. It reads no more of them than it
// takes to tell their kind.
func Locate(path, walDir string) (*Layout, error) {
	l := &Layout{Path: path, GivenWALDir: walDir}
	return l, l.locate(path)
}

// LocateDir is Locate for a data dir that is to get new files. It may be empty or missing, and so may its WAL's folder.
func LocateDir(path, walDir string) (*Layout, error) {
	l := &Layout{Path: path, GivenWALDir: walDir}
	files, err := os.ReadDir(path)
	holdsFolder := func(file fs.DirEntry) bool { return file.IsDir() && !isOnFreshVolume(file.Name()) }
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return Locate(path, walDir)
	case slices.ContainsFunc(files, holdsFolder):
		err = l.locateDir(path)
	case Backups(path) != nil, slices.ContainsFunc(files, isEtcdFile):
		return Locate(path, walDir)
	default: // any files are a distribution's own
		err = nil
	}
	if err != nil {
		return l, err
	}
	if l.Form != Directory {
		l.setMember(path, filepath.Join(path, "member"))
	}
	l.WALDir = cmp.Or(walDir, l.WALDir)
	return l, errors.Join(l.listSnapDir(), l.listWALDir())
}

// IsEmpty reports whether none of etcd's files is there.
func (l *Layout) IsEmpty() bool {
	return l.DB == "" && len(l.Segments)+len(l.Snaps)+len(l.SnapDBs) == 0
}

// LacksMemberFolder reports whether snap and wal lie right in the given folder, where etcd does not look.
func (l *Layout) LacksMemberFolder() bool {
	if l.Form != Directory || filepath.Dir(l.SnapDir) != filepath.Clean(l.Root) {
		return false
	}
	// A symlink named member may lead to a folder of any name.
	typed, _ := filepath.Abs(l.Path) // it has been located
	for ; typed != filepath.Dir(typed); typed = filepath.Dir(typed) {
		if filepath.Base(typed) == "member" && disk.SameFile(typed, l.Root) {
			return false
		}
	}
	return true
}

func (l *Layout) locate(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	case err != nil:
		return err
	case info.IsDir():
		err = l.locateDir(path)
	case info.Mode().IsRegular():
		err = l.locateFile(path, info.Size())
	case info.Mode()&fs.ModeNamedPipe != 0:
		err = fmt.Errorf("%s %w", l.Path, errArchive)
	default:
		err = fmt.Errorf("%s %w: it is neither a file nor a directory", l.Path, ErrNotEtcd)
	}
	if err != nil {
		return err
	}
	if l.GivenWALDir != "" {
		l.WALDir = l.GivenWALDir
		if _, err := os.Stat(l.WALDir); err != nil {
			return fmt.Errorf("the WAL's folder: %w", err)
		}
	}
	if err := errors.Join(l.listSnapDir(), l.listWALDir()); err != nil {
		return err
	}
	if l.IsEmpty() {
		return fmt.Errorf("%s %w", l.Path, ErrEmpty)
	}
	return nil
}

func (l *Layout) locateDir(dir string) error {
	if _, err := os.ReadDir(dir); err != nil {
		return err
	}
	member := filepath.Join(dir, "member")
	if _, err := os.ReadDir(member); errors.Is(err, fs.ErrPermission) {
		return err
	}
	switch name := realBase(dir); {
	case isDir(member):
		l.setMember(dir, member)
	case isMemberDir(dir):
		l.setMember(rootOf(dir), dir)
	case name == "wal" && isDir(filepath.Join(parent(dir), "snap")), name == "snap" && isDir(filepath.Join(parent(dir), "wal")):
		l.setMember(rootOf(parent(dir)), parent(dir))
	default:
		return l.locateFolder(dir)
	}
	return nil
}

// locateFolder takes a folder of segments, of snap files, or of both.
func (l *Layout) locateFolder(dir string) error {
	l.Form, l.SnapDir, l.WALDir = Fragment, dir, dir
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(files, isEtcdFile) {
		return nil
	}
	for _, file := range files {
		if inner := filepath.Join(dir, file.Name()); isDir(filepath.Join(inner, "member")) {
			return fmt.Errorf("%s %w, but %s in it is a data dir", l.Path, ErrNotEtcd, inner)
		}
	}
	for _, file := range files {
		if !isOnFreshVolume(file.Name()) {
			return fmt.Errorf("%s %w: it has no member folder, WAL, snapshot or db", l.Path, ErrNotEtcd)
		}
	}
	if l.GivenWALDir != "" {
		l.setMember(dir, filepath.Join(dir, "member"))
	}
	return nil
}

func isEtcdFile(file fs.DirEntry) bool {
	name := file.Name()
	isDB := name == "db" && !file.IsDir()
	return isDB || strings.HasSuffix(name, ".wal") || strings.HasSuffix(name, ".snap") || strings.HasSuffix(name, ".snap.db")
}

// isOnFreshVolume knows that one has lost+found and perhaps a dot file, and a wiped one its journal.
func isOnFreshVolume(name string) bool {
	return name == "lost+found" || name == JournalFolder || strings.HasPrefix(name, ".")
}

func (l *Layout) setMember(root, member string) {
	l.Form, l.Root = Directory, root
	l.SnapDir, l.WALDir = filepath.Join(member, "snap"), filepath.Join(member, "wal")
}

func isMemberDir(dir string) bool {
	return isDir(filepath.Join(dir, "snap")) || isDir(filepath.Join(dir, "wal"))
}

// rootOf returns the data dir of a member folder. A copy under another name is its own.
func rootOf(member string) string {
	if realBase(member) == "member" {
		return parent(member)
	}
	return member
}

func realBase(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return filepath.Base(path)
}

// parent is the directory that really holds path, which may be a symlink.
func parent(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return filepath.Join(path, "..")
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// locateFile goes by content. Only for a file too damaged to tell does it go by name.
func (l *Layout) locateFile(path string, size int64) error {
	file, err := disk.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head := make([]byte, min(512, size))
	_, readErr := file.ReadAt(head, 0)
	lost, err := disk.Lost(readErr)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	name := filepath.Base(path)
	switch {
	case isArchive(head):
		return fmt.Errorf("%s %w", l.Path, errArchive)
	case wal.IsSegment(head):
		return l.setSegment(path)
	case snapdb.IsBackend(file):
		l.Form, l.DB = BackendFile, path
	case isSnap(path, head, size), strings.HasSuffix(name, ".snap") && size < 1<<20:
		l.Form, l.Snaps = Fragment, []string{path}
	case strings.HasSuffix(name, ".wal"):
		return l.setSegment(path)
	case name == "db" && realBase(filepath.Dir(path)) == "snap":
		l.Form, l.DB = BackendFile, path
	case len(lost) > 0:
		return readErr
	default:
		return fmt.Errorf("%s %w: it is not a backup, db, WAL segment, snapshot or archive", l.Path, ErrNotEtcd)
	}
	return nil
}

func (l *Layout) setSegment(path string) error {
	segment, err := wal.Stat(path)
	l.Form, l.Segments = Fragment, []wal.Segment{segment}
	return err
}

func isSnap(path string, head []byte, size int64) bool {
	if len(head) == 0 || head[0] != 0x08 || size > snapdb.MaxSnapSize {
		return false
	}
	_, err := snapdb.ReadSnap(path)
	return err == nil
}

func (l *Layout) listSnapDir() error {
	return eachFile(l.SnapDir, func(name, path string) {
		switch {
		case name == "db":
			l.DB = path
		case strings.HasPrefix(name, "tmp"), strings.HasPrefix(name, "db.tmp"), strings.HasSuffix(name, ".snap.broken"):
			l.Leftovers = append(l.Leftovers, path)
		case strings.HasSuffix(name, ".snap"):
			l.Snaps = append(l.Snaps, path)
		case strings.HasSuffix(name, ".snap.db"):
			l.SnapDBs = append(l.SnapDBs, path)
		}
	})
}

func (l *Layout) listWALDir() (err error) {
	if l.WALDir == "" {
		return nil
	}
	if l.Segments, err = wal.List(l.WALDir); err != nil && isDir(l.WALDir) {
		return err
	}
	return eachFile(l.WALDir, func(name, path string) {
		if strings.HasSuffix(name, ".wal.broken") || (wal.IsTempName(name) && beginsAsSegment(path)) {
			l.Leftovers = append(l.Leftovers, path)
		}
	})
}

// beginsAsSegment tells a segment that never got its name from the empty one that etcd keeps ready.
func beginsAsSegment(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := disk.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 512)
	n, _ := file.ReadAt(head, 0) // what cannot be read is no header
	return wal.IsSegment(head[:n])
}

func eachFile(dir string, visit func(name, path string)) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if target, linkErr := os.Readlink(dir); linkErr == nil { // etcd makes a missing folder, but dies on this
			return fmt.Errorf("%s is a symlink to %s, which is missing; mount that volume, or make the folder", dir, target)
		}
		return nil
	}
	for _, file := range files {
		visit(file.Name(), filepath.Join(dir, file.Name()))
	}
	return err
}
