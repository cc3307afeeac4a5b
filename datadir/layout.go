package datadir

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/etcdmend/etcdmend/internal/disk"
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

	// Saved is nil unless the files were made from a repo.
	Saved *Saved

	// unpacked is the temporary folder that holds an archive's content.
	unpacked string
}

// Enclosing returns the data dir whose own backend the layout is, or "".
func (l *Layout) Enclosing() string {
	if l.Form != BackendFile || l.unpacked != "" || realBase(l.DB) != "db" {
		return ""
	}
	snapDir := parent(l.DB)
	hasWAL := isDir(filepath.Join(parent(snapDir), "wal")) || l.GivenWALDir != ""
	if realBase(snapDir) != "snap" || !hasWAL {
		return ""
	}
	root := rootOf(parent(snapDir))
	if typed := filepath.Dir(filepath.Dir(l.DB)); disk.SameFile(typed, root) { // which may be a symlink named member
		return typed
	}
	return root
}

// Archived reports whether the files were unpacked from an archive.
func (l *Layout) Archived() bool { return l.unpacked != "" }

// IsFromRepo reports whether the files were made from a continuous backup, and so are no member's own.
func (l *Layout) IsFromRepo() bool { return l.Saved != nil }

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
	if strings.HasPrefix(path, "-") && (path != stdinPath || l.unpacked == "") {
		path = "./" + path
	}
	if l.GivenWALDir != "" {
		return []string{"--wal-dir", l.GivenWALDir, path}
	}
	return []string{path}
}
