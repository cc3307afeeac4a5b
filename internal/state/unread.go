package state

import (
	"os"
	"slices"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// Unread is what folders of backups have that could not be read to its end, and so may be the newest state.
type Unread struct {
	Paths []string
	// Deltas are files of Gardener's, whose names give their revisions.
	Deltas []string
}

// AfterTime returns a path that may have been written at a time or later, or "". A member or a repo is not dated by its folder.
func (u Unread) AfterTime(at time.Time) string {
	for _, path := range u.Paths {
		if written := FileTime(path); written.IsZero() || !written.Before(at) {
			return path
		}
	}
	return ""
}

// LastDelta returns the one that goes furthest, and its revision, or zeros.
func (u Unread) LastDelta() (path string, revision int64) {
	for _, delta := range u.Deltas {
		if last := datadir.LastRevisionIn(delta); last > revision {
			path, revision = delta, last
		}
	}
	return path, revision
}

// Doubt says why the state of the input may not be the one that the user means, or is empty.
func (in *Input) Doubt() (string, error) {
	if in.Undecided != nil || in.options.At != (Moment{}) {
		return in.Undecided.String(), nil
	}
	if in.window != nil {
		return in.Unread.doubtAfter(in.Member, in.window.LastSeen)
	}
	return in.Unread.DoubtAbout(in.Member)
}

// DoubtAbout says why a member may not have the newest state, or returns "".
func (u Unread) DoubtAbout(m *datadir.Member) (string, error) { return u.doubtAfter(m, LastWritten(m)) }

func (u Unread) doubtAfter(m *datadir.Member, written time.Time) (string, error) {
	u.Paths = slices.DeleteFunc(slices.Clone(u.Paths), func(path string) bool { return disk.SameFile(path, m.Path) })
	if path := u.AfterTime(written); path != "" {
		return path + " cannot be read, and may have later writes.", nil
	}
	delta, last := u.LastDelta()
	if delta == "" {
		return "", nil
	}
	reach, err := Reach(m)
	if last <= reach {
		return "", err
	}
	return delta + " has later writes, which only Gardener's own restore applies.", err
}

// Reach returns the revision that a member comes to if each write beyond its db makes one.
func Reach(m *datadir.Member) (int64, error) {
	db := m.Current().Backend
	if m.Log == nil || db.DB == nil || db.RevisionHidden || m.Log.Reach(db.ConsistentIndex) < m.Log.Last() {
		return proof.HighestRevision(m)
	}
	revision := db.Revision
	err := model.EachEntry(m.Log, db.ConsistentIndex, m.Log.Last(), func(e *entries.Entry) {
		if paths, isFollowed := model.Paths(e); !isFollowed || slices.ContainsFunc(paths, (*model.Path).HasWrites) {
			revision++
		}
	})
	return revision, err
}

// HidesItsEnd reports a backup that opens, but does not show its last revision.
func HidesItsEnd(m *datadir.Member) bool {
	db := m.Current().Backend
	return m.Log == nil && (db.DB == nil || db.RevisionHidden)
}

// FileTime is zero for anything but a plain file.
func FileTime(path string) time.Time {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.ModTime()
	}
	return time.Time{}
}

// LastWritten returns the time of a backup or an archive, or of a member's log or db. It is zero for files that came as a stream.
func LastWritten(m *datadir.Member) time.Time {
	if written := FileTime(m.Path); !written.IsZero() || m.Archived() {
		return written
	}
	if n := len(m.Segments); n > 0 {
		return FileTime(m.Segments[n-1].Path)
	}
	return FileTime(m.DB)
}
