package export

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// mayBeStale is the doubt about an object that a rebuild could not prove.
const mayBeStale history.Doubt = "it comes from a damaged db, and may have been changed or deleted"

// readDamaged is readTimeline for a member whose db has unreadable parts. It reads
// a rebuilt db in its place, which has the rows that other pages, the log and the
// backups hold.
func readDamaged(in *state.Input, q query) (_ *timeline, err error) {
	view, err := in.Mend()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	t, err := readTimeline(in.Member.WithBackend(view.Member.Backend), in.Sources, q, nil)
	if err != nil {
		return t, err
	}
	t.unreadable = t.unreadable || view.Rebuilt.Proof() == proof.Lossy
	for i := range t.changes {
		_, inDoubt := slices.BinarySearch(view.Rebuilt.DoubtfulKeys, t.changes[i].key)
		if inDoubt && t.changes[i].doubt == history.Certain {
			t.changes[i].doubt = mayBeStale
		}
	}
	return t, nil
}

// orRebuilt replaces an incomplete choice if the moment can be rebuilt and proved.
func orRebuilt(t *timeline, chosen choice, in *state.Input) (_ *timeline, _ choice, err error) {
	view, err := in.Rebuild()
	if errors.Is(err, state.ErrUnreachable) {
		return t, chosen, nil
	} else if err != nil {
		return t, chosen, err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	if view.IsInDoubt() {
		return t, chosen, nil
	}
	exact, err := readTimeline(view.Member, nil, t.query, nil)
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
