package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Why a path cannot be read as a member's files.
var (
	// ErrEmpty is a directory that etcd would start a new member in.
	ErrEmpty = errors.New("holds no etcd data")
	// ErrNotEtcd is a path with something else in it.
	ErrNotEtcd = errors.New("is not etcd data")
	// ErrRunning means that a process holds etcd's locks on the files.
	ErrRunning = errors.New("etcd is running on it")
)

// JournalFolder is where in a data dir its undo journal is kept by default.
const JournalFolder = "etcdmend"

// Form is what a path turned out to be.
type Form string

// The forms of a path.
const (
	// Directory is a member's data dir, though parts of it may be lost.
	Directory Form = "directory"
	// BackendFile is a backup, or a db file on its own.
	BackendFile Form = "db"
	// Fragment is a wal or snap folder on its own, or one .wal or .snap file.
	Fragment Form = "fragment"
)

// Layout says where a member's files are.
type Layout struct {
	// Path is what the user gave, and GivenWALDir their --wal-dir.
	Path, GivenWALDir string
	Form              Form
	// Root is the data dir. It is set for a Directory only.
	Root string
	// SnapDir and WALDir need not exist in a Directory, and are empty where a
	// lesser form has no such part.
	SnapDir, WALDir string

	// DB is the backend's path, or is empty if there is none.
	DB string
	// Snaps and SnapDBs are paths in order of name.
	Snaps, SnapDBs []string
	Segments       []wal.Segment
	// Leftovers are .broken files, and temporary ones that etcd did not remove.
	Leftovers []string

	// unpacked is the temporary folder that holds an archive's content.
	unpacked string
}

// Locate finds the files that path stands for. It reads no more of them than it
// takes to tell their kind.
func Locate(path, walDir string) (*Layout, error) {
	l := &Layout{Path: path, GivenWALDir: walDir}
	return l, l.locate(path)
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
	default:
		err = fmt.Errorf("%s %w: it is neither a file nor a directory", l.Path, ErrNotEtcd)
	}
	if err != nil {
		return err
	}
	if l.GivenWALDir != "" {
		l.WALDir = l.GivenWALDir
		if _, err := os.Stat(l.WALDir); err != nil {
			return fmt.Errorf("--wal-dir: %w", err)
		}
	}
	if err := errors.Join(l.listSnapDir(), l.listWALDir()); err != nil {
		return err
	}
	if l.DB == "" && len(l.Segments)+len(l.Snaps)+len(l.SnapDBs) == 0 {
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
	for _, file := range files {
		if name := file.Name(); name == "db" && !file.IsDir() || strings.HasSuffix(name, ".wal") ||
			strings.HasSuffix(name, ".snap") || strings.HasSuffix(name, ".snap.db") {
			return nil
		}
	}
	for _, file := range files {
		if inner := filepath.Join(dir, file.Name()); isDir(filepath.Join(inner, "member")) {
			return fmt.Errorf("%s %w, but %s in it is a data dir", l.Path, ErrNotEtcd, inner)
		}
	}
	for _, file := range files {
		// A fresh volume has lost+found and perhaps a dot file, and a wiped one its journal.
		if name := file.Name(); name != "lost+found" && name != JournalFolder && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("%s %w: it has no member folder, WAL, snapshot or db", l.Path, ErrNotEtcd)
		}
	}
	if l.GivenWALDir != "" {
		l.setMember(dir, filepath.Join(dir, "member"))
	}
	return nil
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
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head := make([]byte, 512)
	n, err := file.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	head, name := head[:n], filepath.Base(path)
	switch {
	case archiveKind(head) != notArchive:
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
		if strings.HasSuffix(name, ".wal.broken") {
			l.Leftovers = append(l.Leftovers, path)
		}
	})
}

func eachFile(dir string, visit func(name, path string)) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		visit(file.Name(), filepath.Join(dir, file.Name()))
	}
	return err
}

// Enclosing returns the data dir whose own backend the layout is, or "".
func (l *Layout) Enclosing() string {
	if l.Form != BackendFile || l.unpacked != "" || realBase(l.DB) != "db" {
		return ""
	}
	if snapDir := parent(l.DB); realBase(snapDir) == "snap" && (isDir(filepath.Join(parent(snapDir), "wal")) || l.GivenWALDir != "") {
		return rootOf(parent(snapDir))
	}
	return ""
}

// Archived reports whether the files were unpacked from an archive.
func (l *Layout) Archived() bool { return l.unpacked != "" }

// Display returns text with the paths in it as the user knows them, which for
// an archive is as ARCHIVE!/name.
func (l *Layout) Display(text string) string {
	if l.unpacked == "" {
		return text
	}
	return strings.ReplaceAll(text, l.unpacked, l.Path+"!")
}

// Args returns the arguments that name these files in a suggested command.
func (l *Layout) Args() []string {
	path := l.Path
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if l.GivenWALDir != "" {
		return []string{"--wal-dir", l.GivenWALDir, path}
	}
	return []string{path}
}
