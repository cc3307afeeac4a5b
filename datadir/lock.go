package datadir

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (l *Layout) locked() (locked bool, err error) {
	if l.DB != "" {
		locked, err = disk.DBLocked(l.DB)
	}
	if !locked && err == nil && len(l.Segments) > 0 {
		locked, err = disk.SegmentLocked(l.Segments[len(l.Segments)-1].Path)
	}
	return locked, err
}

// lockedByOther is ErrRunning for a holder that is not etcd. That exits as etcd's lock does.
type lockedByOther string

func (e lockedByOther) Error() string      { return string(e) }
func (lockedByOther) Is(target error) bool { return target == ErrRunning }

// LockError says who holds the locks on the files. The error is always an [ErrRunning].
func (l *Layout) LockError() error {
	pid, name := disk.Holder(l.DB)
	// etcd locks its db and its last segment, and other programs only the db.
	isEtcd := slices.Contains([]string{"etcd", "k3s", "k3s-server"}, name)
	if n := len(l.Segments); n > 0 {
		isEtcd, _ = disk.SegmentLocked(l.Segments[n-1].Path)
	}
	switch {
	case strings.HasPrefix(name, "etcdmend"):
		return lockedByOther(fmt.Sprintf("%s: another etcdmend, process %d, is changing it", l.Path, pid))
	case isEtcd || (pid == 0 && len(l.Segments) == 0):
		return fmt.Errorf("%s: %w", l.Path, ErrRunning)
	case pid == 0:
		return lockedByOther(l.Path + ": some process has locked its db, and etcd cannot start until that ends")
	}
	return lockedByOther(fmt.Sprintf("%s: process %d (%s) has locked its db", l.Path, pid, text.Word(name)))
}
