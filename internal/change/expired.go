package change

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

// expired returns, oldest first, the changes that no number of undos can reach, as etcd has run since.
// Their copies may hold data that was deleted long ago.
func (j *journal) expired(m *datadir.Member) []*Change {
	var later *Change
	for i, c := range slices.Backward(j.changes) {
		if c.State == preparing {
			continue
		}
		difference := c.movedOn(m)
		if later != nil {
			difference = c.differenceAt(later.Before)
		}
		if difference != "" || c.State == overtaken {
			return slices.Clone(j.changes[:i+1])
		}
		later = c
	}
	return nil
}

// Size returns the bytes that the entry keeps.
func (c *Change) Size() (size int64) {
	_ = filepath.WalkDir(c.Dir, func(path string, file fs.DirEntry, err error) error { // what cannot be listed counts for nothing
		if info, statErr := os.Lstat(path); err == nil && statErr == nil && !file.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// planDrop finds the expired changes, and says in a plan that they will go. The old files of a
// replacement stay until they are discarded, as they may have the only copy of what it took back.
func (d *memberDir) planDrop(plan *job.Plan) {
	d.expired = slices.DeleteFunc(d.journal.expired(d.Member), func(c *Change) bool { return c.Replacement != nil })
	for _, c := range d.expired {
		note := fmt.Sprintf("Afterwards this deletes %s (%s), as etcd has run since `%s` and it can no longer be undone.", c.Dir, text.Size(c.Size()), c.Command)
		plan.Notes = append(plan.Notes, note)
	}
}

// dropExpired comes after the read-back, since an old db may be the last hope for a member whose change fails.
// The change is made by then, so a failure here is no error: what is left stays expired, and is named again.
func (d *memberDir) dropExpired() {
	for _, c := range d.expired {
		if d.forget(c) != nil {
			break
		}
	}
	d.expired = nil
}
