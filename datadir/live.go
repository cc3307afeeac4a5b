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
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// livePatience outlasts the compaction of a large db.
	livePatience = 3 * time.Minute
	livePause    = 5 * time.Millisecond
)

// readRunning reads a running member as a crash at one moment would have left it. It takes no lock.
func readRunning(ctx context.Context, layout *Layout, options Options) (*Member, error) {
	for start := time.Now(); ; time.Sleep(livePause) {
		m := &Member{Layout: layout}
		err := m.readMoment(ctx, options)
		if err == nil {
			return m, nil
		}
		err = errors.Join(err, m.closeFiles())
		if !errors.Is(err, snapdb.ErrMoved) || ctx.Err() != nil {
			return nil, errors.Join(err, ctx.Err())
		}
		if time.Since(start) > livePatience {
			return nil, fmt.Errorf("%s: etcd has been compacting for %v without a pause; try again, or read a backup", layout.Path, livePatience)
		}
	}
}

// readMoment takes the db first, so that the log cannot be behind it.
func (m *Member) readMoment(ctx context.Context, options Options) (err error) {
	applied := uint64(wal.AnyIndex)
	var dbFile os.FileInfo
	if m.DB != "" {
		if dbFile, err = os.Stat(m.DB); err != nil {
			return err
		}
		if m.Backend, err = openBackend(m.DB, snapdb.OpenLive); err != nil {
			return err
		}
		if m.Backend.DB != nil {
			applied = m.Backend.ConsistentIndex
		}
	}
	if err := m.holdLog(ctx, applied); err != nil {
		return err
	}
	if err := m.holdSnaps(applied); err != nil {
		return err
	}
	m.disownForeignSnaps()
	if m.Backend == nil || m.Backend.DB == nil {
		return nil
	}
	if m.Log != nil && slices.ContainsFunc(m.Log.Snapshots, func(s wal.Snapshot) bool { return s.Index > applied }) {
		// That record is in a closed segment. If the db has not moved, it really is behind.
		if now, err := os.Stat(m.DB); err != nil || !now.ModTime().Equal(dbFile.ModTime()) {
			return snapdb.ErrMoved
		}
	}
	m.Moving = true
	if options.WithoutKeys {
		return nil
	}
	spool, err := disk.Spool(m.Backend.DB.Allocated())
	if err != nil {
		return nil //nolint:nilerr // a small or read-only TMPDIR is no reason to refuse
	}
	m.Moving = false
	return m.Backend.DB.Detach(ctx, spool)
}

func (m *Member) holdLog(ctx context.Context, applied uint64) (err error) {
	segments := m.Segments
	if isDir(m.WALDir) {
		if segments, err = wal.List(m.WALDir); err != nil {
			return err
		}
	}
	m.Segments, err = wal.Hold(segments, applied)
	wasPurged := errors.Is(err, fs.ErrNotExist) && isDir(m.WALDir)
	if wasCutByAStart := errors.Is(err, io.ErrUnexpectedEOF); wasPurged || wasCutByAStart {
		return snapdb.ErrMoved
	}
	if err != nil {
		return err
	}
	return m.readLog(ctx)
}

// holdSnaps leaves out the files that etcd is still writing, or wrote after the moment.
func (m *Member) holdSnaps(applied uint64) error {
	if m.SnapDir == "" {
		return m.readSnaps()
	}
	m.Snaps = nil
	if err := m.listSnapDir(); err != nil {
		return err
	}
	m.SnapDBs, m.Leftovers = nil, nil
	if m.Log != nil {
		var newest wal.Snapshot
		for _, record := range m.Log.CommittedSnapshots() {
			if record.Index <= applied && record.Index >= newest.Index {
				newest = record
			}
		}
		lastName := fmt.Sprintf("%016x-%016x.snap", newest.Term, newest.Index)
		m.Snaps = slices.DeleteFunc(m.Snaps, func(path string) bool { return filepath.Base(path) > lastName })
	}
	return m.readSnaps()
}
