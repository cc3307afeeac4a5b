package export

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// mayBeStale is the doubt about an object that a rebuild could not prove.
const mayBeStale history.Doubt = "it comes from a damaged db, and may have been changed or deleted"

// readDamaged is readTimeline for a member whose db has unreadable parts. It reads
// a rebuilt db in its place, which has the rows that other pages, the log and the
// backups hold.
func readDamaged(m *datadir.Member, backups []*datadir.Member, options Options) (_ *timeline, err error) {
	rebuilt, err := rebuild.Run(m, rebuild.Options{From: backups, Goal: proof.Goal{UpTo: m.Certain(), KeysOnly: true}})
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
	t, err := readTimeline(&mended, backups, options, nil)
	if err != nil {
		return t, err
	}
	t.unreadable = t.unreadable || rebuilt.Proof() == proof.Lossy
	for i := range t.changes {
		_, inDoubt := slices.BinarySearch(rebuilt.DoubtfulKeys, t.changes[i].key)
		if inDoubt && t.changes[i].doubt == history.Certain {
			t.changes[i].doubt = mayBeStale
		}
	}
	return t, nil
}

// orRebuilt replaces an incomplete choice if the moment can be rebuilt and proved.
func orRebuilt(t *timeline, chosen choice, m *datadir.Member, backups []*datadir.Member) (_ *timeline, _ choice, err error) {
	options := t.Options
	result, err := rebuild.Run(m, rebuild.Options{From: backups, Goal: proof.Goal{UpTo: proof.WholeLog, KeysOnly: true}, Moment: rebuild.Moment{Revision: t.Revision, Index: t.Index}})
	if errors.As(err, new(*rebuild.Unreachable)) {
		return t, chosen, nil
	} else if err != nil {
		return t, chosen, err
	}
	defer func() { err = errors.Join(err, result.Scratch.Remove()) }()
	if result.Proof() != proof.Proved {
		return t, chosen, nil
	}
	rebuilt, err := datadir.OpenContext(m.Context(), result.Scratch.Path, datadir.Options{})
	if err != nil {
		return t, chosen, err
	}
	defer rebuilt.Close()
	exact, err := readTimeline(rebuilt, nil, options, nil)
	if err == nil {
		err = exact.takeThePresentFrom(t)
	}
	if err != nil {
		return exact, chosen, errors.Join(err, t.close())
	}
	exact.Revision, exact.Index = 0, 0
	chosen, err = exact.atMoment()
	return exact, chosen, errors.Join(err, t.close())
}
