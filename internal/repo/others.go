package repo

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/disk"
)

// A value that rots once etcd has purged its entry goes into every later base. The saver cannot see that, as
// it may have no key to the repo. So whoever proves a moment holds its base against others of the span.
// A busy cluster has hundreds. The first has most of the rows that no log has, and the neighbours show new damage soonest.

func (s *span) othersFor(base header) []header {
	i := slices.IndexFunc(s.bases, func(h header) bool { return h.Name == base.Name })
	var others []header
	for k, h := range s.bases {
		if k != i && (k == 0 || k == i-1 || k == i+1) {
			others = append(others, h)
		}
	}
	return others
}

// OtherBases fetches those to compare the window's own with, as backups. It passes over damaged ones. The caller closes them, also after an error.
func (w *Window) OtherBases(ctx context.Context) (bases []*datadir.Member, err error) {
	for _, other := range w.others {
		dir, err := disk.MakeTemp()
		if err != nil {
			return bases, err
		}
		path := filepath.Join(dir, "db")
		if err := w.repo.unpackBase(ctx, other, path); isBroken(err) {
			_ = disk.RemoveTemp(dir) // only temporary files
			continue
		} else if err != nil {
			return bases, errors.Join(err, disk.RemoveTemp(dir))
		}
		m, err := datadir.OpenUnpacked(ctx, w.repo.Location+"/"+other.Name, dir, path)
		if err != nil {
			return bases, err
		}
		bases = append(bases, m)
	}
	return bases, nil
}
