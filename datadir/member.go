// Package datadir finds the files of one etcd member and joins what they say
// into one state: its log, snapshots, backend and membership. It never writes
// to them. Damage is kept as data for package verify to judge.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Options adjust [OpenContext].
type Options struct {
	// WALDir is etcd's --wal-dir, for a WAL kept outside the data dir.
	WALDir string
	// Live reads the files even while etcd is running on them, as they were at one
	// moment. For that it copies the db to the temporary directory.
	Live bool
	// WithoutKeys spares that copy, for a caller that will not read the db's keys.
	WithoutKeys bool
	// WholeMember reads the whole data dir when the path is its member/snap/db.
	WholeMember bool
	// MayBeEmpty reads a data dir that is empty or missing as a member with no files.
	MayBeEmpty bool
	// UnpackedSize, unless it is 0, bounds the bytes in an archive. The default is 32 GiB,
	// and less for a tiny archive.
	UnpackedSize int64
	// Stdin, unless it is nil, is what the path "-" stands for.
	Stdin io.Reader
}

// Member is the files of one member, as far as they could be read.
type Member struct {
	*Layout
	// Running is set when etcd was running on the files as they were read.
	Running bool
	// Moving is set when a running member's db was not copied. Its keys are then read from
	// etcd's own file, where a compaction that begins meanwhile can look like damage.
	Moving bool

	// Log is nil without a WAL.
	Log *wal.Log
	// Events are the entries in force that bear on a start, by index.
	Events []Event
	// SnapFiles are in the order that etcd tries them: newest name first.
	SnapFiles []*SnapFile
	// Backend is the db file, or nil. See [Start] for the one that etcd would use.
	Backend *Backend
	// Received are the .snap.db files.
	Received []*Backend

	alarmEntries []alarmEntry
	// lastWriterOmitsType is set when the last entry has the form that only 3.7 writes.
	lastWriterOmitsType bool
	ctx                 context.Context
}

// SnapFile is a .snap file.
type SnapFile struct {
	Path string
	// Snap is nil, and Err says why, for a file that etcd would pass over.
	*snapdb.Snap
	// V2 is nil, and Err says why, for a store that etcd would die on, or that is of another history.
	V2  *snapdb.V2Store
	Err error
}

// Backend is a bbolt file.
type Backend struct {
	Path string
	Size int64
	// DB is nil for an empty file, which etcd takes for a new backend, and when
	// Err is set.
	DB  *snapdb.DB
	Err *snapdb.MetaError
	// State is never nil: without a DB it is that of a new backend.
	*snapdb.State
}

// LostMeta reports whether one meta page is invalid, so that DB may not show the last commit.
func (b *Backend) LostMeta() bool { return b.DB != nil && b.DB.Other.Err != nil }

// OpenContext reads whatever path stands for: a data dir, a part of one, a backup, or
// an archive with one of those. It scans the WAL once, and the small buckets of
// the backend.
// ctx does not bear on the member that it returns.
func OpenContext(ctx context.Context, path string, options Options) (m *Member, err error) {
	locate := Locate
	if options.MayBeEmpty {
		locate = LocateDir
	}
	layout, err := locate(path, options.WALDir)
	if path == stdinPath && options.Stdin != nil {
		layout, err = &Layout{Path: path, GivenWALDir: options.WALDir}, errArchive
	}
	if errors.Is(err, errArchive) {
		err = layout.unpack(ctx, path, options)
	} else if root := layout.Enclosing(); err == nil && options.WholeMember && root != "" {
		layout, err = Locate(root, options.WALDir)
	}
	var running bool
	if err == nil {
		running, err = layout.locked()
	}
	if running && !options.Live {
		err = layout.LockError()
	}
	if err == nil && running {
		m, err = readRunning(ctx, layout, options)
	} else if err == nil {
		m, err = ReadContext(ctx, layout)
	}
	if err != nil {
		return nil, errors.Join(err, layout.removeUnpacked())
	}
	m.Running = running
	return m, nil
}

// OpenStream reads a backup, or an archive such as [Member.Pack] writes. Messages call it by the name given.
func OpenStream(ctx context.Context, name string, stream io.Reader) (m *Member, err error) {
	layout := &Layout{Path: name}
	if err = layout.unpack(ctx, stdinPath, Options{Stdin: stream, UnpackedSize: MaxUnpackedSize}); err == nil {
		m, err = ReadContext(ctx, layout)
	}
	if err != nil {
		return nil, errors.Join(err, layout.removeUnpacked())
	}
	return m, nil
}

// OpenUnpacked reads a path inside a temporary folder that was filled from a repo, which Close removes.
// Messages call it by the name given.
func OpenUnpacked(ctx context.Context, name, folder, path string, saved *Saved) (m *Member, err error) {
	layout := &Layout{Path: name, unpacked: folder, Saved: saved}
	if err = layout.locate(path); err == nil {
		m, err = ReadContext(ctx, layout)
	}
	if err != nil {
		return nil, errors.Join(err, layout.removeUnpacked())
	}
	return m.WithContext(ctx), nil
}

func (l *Layout) removeUnpacked() error {
	if l.unpacked == "" {
		return nil
	}
	return disk.RemoveTemp(l.unpacked)
}

// ReadContext is [OpenContext] for a caller that has located the files and holds their locks.
func ReadContext(ctx context.Context, layout *Layout) (*Member, error) {
	m := &Member{Layout: layout}
	readLog := func() error { return m.readLog(ctx) }
	for _, step := range []func() error{m.readBackends, m.readSnaps, readLog, m.requireLatestLog, ctx.Err} {
		if err := step(); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	m.disownForeignSnaps()
	return m, nil
}

// requireLatestLog refuses a WAL folder that was named, if the same member has gone further in the usual one.
func (m *Member) requireLatestLog() error {
	usual := filepath.Join(filepath.Dir(m.SnapDir), "wal")
	if m.GivenWALDir == "" || m.Form != Directory || m.Log == nil || disk.SameFile(usual, m.WALDir) {
		return nil
	}
	segments, _ := wal.List(usual) // one that cannot be read shows nothing
	if len(segments) == 0 {
		return nil
	}
	other, err := wal.ReadContext(m.Context(), segments[len(segments)-1:], nil)
	if err == nil && other.Identity == m.Log.Identity && other.Outranks(m.Log) {
		return fmt.Errorf("%s has a later log of this member than %s: up to entry %d, not %d. Read that one instead, or move it away",
			m.Display(usual), m.WALDir, other.Last(), m.Log.Last())
	}
	return nil
}

// Close releases the files, and removes what was unpacked from an archive.
func (m *Member) Close() error { return errors.Join(m.closeFiles(), m.removeUnpacked()) }

func (m *Member) closeFiles() error {
	errs := []error{wal.Release(m.Segments)}
	for _, backend := range append(m.Received, m.Backend) {
		if backend != nil && backend.DB != nil {
			errs = append(errs, backend.DB.Close())
			backend.DB = nil
		}
	}
	return errors.Join(errs...)
}

func (m *Member) readSnaps() error {
	for _, path := range slices.Backward(m.Snaps) {
		file := &SnapFile{Path: path}
		file.Snap, file.Err = snapdb.ReadSnap(path)
		switch {
		case file.Err == nil:
			file.V2, file.Err = snapdb.ParseV2Store(file.Store)
			if file.Err != nil {
				file.V2 = nil
			}
		case errors.Is(file.Err, fs.ErrNotExist): // purged under us, or a dangling link
			continue
		case !errors.Is(file.Err, snapdb.ErrBadSnap):
			return file.Err
		}
		m.SnapFiles = append(m.SnapFiles, file)
	}
	return nil
}

func (m *Member) readBackends() (err error) {
	if m.DB != "" {
		if m.Backend, err = OpenBackend(m.DB); err != nil {
			return err
		}
	}
	for _, path := range m.SnapDBs {
		backend, err := OpenBackend(path)
		if err != nil {
			return err
		}
		m.Received = append(m.Received, backend)
	}
	return nil
}

// OpenBackend reads one bbolt file. The caller closes its DB, if that is not nil.
func OpenBackend(path string) (*Backend, error) { return openBackend(path, snapdb.Open) }

func openBackend(path string, open func(string) (*snapdb.DB, error)) (*Backend, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	backend := NewBackend(path)
	backend.Size = info.Size()
	if backend.Size == 0 && info.Mode().IsRegular() {
		return backend, nil
	}
	backend.DB, err = open(path)
	if errors.As(err, &backend.Err) {
		backend.Partial = true
		return backend, nil
	}
	if err != nil {
		return nil, err
	}
	if backend.State, err = backend.DB.ReadState(); err != nil {
		return nil, errors.Join(err, backend.DB.Close())
	}
	return backend, nil
}

// NewBackend returns the backend that etcd would make at a path: one with nothing in it.
func NewBackend(path string) *Backend {
	return &Backend{Path: path, State: &snapdb.State{Roster: snapdb.NewRoster(), Revision: 1}}
}

// ID returns the member's ID, or 0 without a WAL.
func (m *Member) ID() snapdb.ID {
	if m.Log == nil {
		return 0
	}
	return snapdb.ID(m.Log.MemberID)
}

// ClusterID returns the cluster's ID, or 0 without a WAL.
func (m *Member) ClusterID() snapdb.ID {
	if m.Log == nil {
		return 0
	}
	return snapdb.ID(m.Log.ClusterID)
}

// WritesAs37 reports whether the log's last entry has the form that only 3.7 and later write.
func (m *Member) WritesAs37() bool { return m.lastWriterOmitsType }

// SegmentPath returns the file that a WAL position lies in.
func (m *Member) SegmentPath(at wal.Position) string { return m.Segments[at.Segment].Path }
