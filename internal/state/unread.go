package state

import (
	"os"
	"time"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// Unread is what folders of backups have that could not be opened. It contradicts nothing, but may be the newest state.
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
	written := LastWritten(in.Member)
	if in.window != nil {
		written = in.window.LastSeen
	}
	if path := in.Unread.AfterTime(written); path != "" {
		return path + " cannot be read, and may have later writes.", nil
	}
	delta, last := in.Unread.LastDelta()
	if delta == "" {
		return "", nil
	}
	highest, err := proof.HighestRevision(in.Member)
	if last <= highest {
		return "", err
	}
	return delta + " has later writes, which only Gardener's own restore applies.", err
}

// FileTime is zero for anything but a plain file.
func FileTime(path string) time.Time {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return info.ModTime()
	}
	return time.Time{}
}

// LastWritten returns the time of a backup or an archive, or of a member's log or db.
func LastWritten(m *datadir.Member) time.Time {
	if written := FileTime(m.Path); !written.IsZero() {
		return written
	}
	if n := len(m.Segments); n > 0 {
		return FileTime(m.Segments[n-1].Path)
	}
	return FileTime(m.DB)
}
