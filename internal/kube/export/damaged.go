package export

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
)

// mayBeStale is the doubt about an object that a rebuild could not prove.
const mayBeStale history.Doubt = "it comes from a damaged db, and may have been changed or deleted"

// readDamaged is readTimeline for a member whose db has unreadable parts. It reads
// a rebuilt db in its place, which has the rows that other pages, the log and the
// backups hold.
func readDamaged(m *datadir.Member, backups []*datadir.Member, options Options) (_ *timeline, err error) {
	rebuilt, err := rebuild.Run(m, rebuild.Options{From: backups, Limit: m.Certain()})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, rebuilt.Scratch.Remove()) }()
	backend, err := datadir.OpenBackend(rebuilt.Scratch.Path)
	if err != nil {
		return nil, err
	}
	defer backend.DB.Close()
	mended := *m
	mended.Backend, mended.Received = backend.WithContext(m.Context()), nil
	t, err := readTimeline(&mended, backups, options)
	if err != nil {
		return nil, err
	}
	t.unreadable = t.unreadable || rebuilt.Proof == rebuild.Lossy
	for i := range t.changes {
		_, inDoubt := slices.BinarySearch(rebuilt.DoubtfulKeys, t.changes[i].key)
		if inDoubt && t.changes[i].doubt == history.Certain {
			t.changes[i].doubt = mayBeStale
		}
	}
	return t, nil
}
