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
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// livePatience outlasts the compaction of a large db.
	livePatience = 3 * time.Minute
	livePause    = 5 * time.Millisecond
	// settleTime is how long before a read etcd must have left a file alone, for that to be no work in progress.
	settleTime = 10 * time.Second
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
	settled := time.Now().Add(-settleTime)
	if m.DB != "" {
		if m.Backend, err = openBackend(m.DB, snapdb.OpenLive); err != nil {
			return err
		}
	}
	if err := m.holdLog(ctx); err != nil {
		return err
	}
	if err := m.holdSnaps(settled); err != nil {
		return err
	}
	m.disownForeignSnaps()
	if m.Backend == nil || m.Backend.DB == nil {
		return nil
	}
	if m.Log != nil && slices.ContainsFunc(m.Log.Snapshots, m.isAfterMoment) { // in a closed segment
		return snapdb.ErrMoved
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

// isAfterMoment reports a snapshot that etcd has taken or received since the db was read. If the db on disk has not come to it, that really is behind.
func (m *Member) isAfterMoment(s wal.Snapshot) bool {
	if m.Backend == nil || m.Backend.DB == nil || s.Index <= m.Backend.ConsistentIndex {
		return false
	}
	// A leader's db is renamed to the member's, so it is looked for first.
	if _, err := os.Stat(filepath.Join(m.SnapDir, fmt.Sprintf("%016x.snap.db", s.Index))); err == nil {
		return true
	}
	now, err := openBackend(m.DB, snapdb.OpenLive)
	if err != nil || now.DB == nil {
		return true
	}
	defer now.DB.Close()
	return now.ConsistentIndex != m.Backend.ConsistentIndex || now.DB.Meta.TxID != m.Backend.DB.Meta.TxID
}

func (m *Member) holdLog(ctx context.Context) (err error) {
	segments := m.Segments
	if isDir(m.WALDir) {
		if segments, err = wal.List(m.WALDir); err != nil {
			return err
		}
	}
	m.Segments, err = wal.Hold(segments, m.isAfterMoment)
	wasPurged := errors.Is(err, fs.ErrNotExist) && isDir(m.WALDir)
	if wasCutByAStart := errors.Is(err, io.ErrUnexpectedEOF); wasPurged || wasCutByAStart {
		return snapdb.ErrMoved
	}
	if err != nil {
		return err
	}
	return m.readLog(ctx)
}

// holdSnaps leaves out the files that etcd may still be writing, or wrote after the moment. Any older one is evidence.
func (m *Member) holdSnaps(settled time.Time) error {
	if m.SnapDir == "" {
		return m.readSnaps()
	}
	isInUse := func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || (info.ModTime().After(settled) && !strings.HasSuffix(path, ".broken"))
	}
	leftovers := m.Leftovers
	m.Snaps = nil
	if err := m.listSnapDir(); err != nil {
		return err
	}
	m.SnapDBs, m.Leftovers = nil, slices.DeleteFunc(leftovers, isInUse)
	if m.Log != nil {
		var newest wal.Snapshot
		for _, record := range m.Log.CommittedSnapshots() {
			if record.Index >= newest.Index {
				newest = record
			}
		}
		lastName := fmt.Sprintf("%016x-%016x.snap", newest.Term, newest.Index)
		m.Snaps = slices.DeleteFunc(m.Snaps, func(path string) bool { return filepath.Base(path) > lastName && isInUse(path) })
	}
	return m.readSnaps()
}
