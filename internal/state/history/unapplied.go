package history

import (
	"cmp"
	"math"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// forecast works out what the entries after the consistent index will do, with
// the model of package timeline. The exact replay of package apply would need a
// writable copy of the db, and a db that is whole.
type forecast struct {
	*listing
	keys   *model.Keys
	ledger *model.Ledger
	// revision is the store's so far, or 0 once that is in doubt.
	revision int64
}

// unapplied lists the writes that the backend has yet to take in. Without a
// backend that is all of the log.
func (t *listing) unapplied() error {
	log := t.member.Log
	last := t.backend.ConsistentIndex
	if log.Last() <= last {
		return nil
	}
	ledger, err := model.OpenLedger(t.member, t.backend, last)
	if err != nil {
		return err
	}
	ledger.AssumeUnrestricted()
	f := &forecast{listing: t, keys: model.NewKeys(true), ledger: ledger, revision: t.backend.Revision}
	if t.backend.DB != nil {
		if err := f.load(); err != nil {
			return err
		}
	} else if t.member.Restored() {
		f.loseKeys()
	}
	certain := t.member.Certain()
	var e entries.Entry
	for raw, err := range log.Entries(last+1, math.MaxUint64) {
		if err != nil {
			return err
		}
		if raw.Index != last+1 {
			f.loseTrack()
		}
		last = raw.Index
		e.Decode(raw)
		if err := f.evaluate(&e, raw.Index <= certain); err != nil {
			return err
		}
		ledger.PassEntry(&e)
	}
	return nil
}

// loseTrack is for a gap in the log.
func (f *forecast) loseTrack() {
	f.loseKeys()
	f.ledger.Forget()
	f.ledger.AssumeUnrestricted()
}

func (f *forecast) loseKeys() {
	f.keys.Forget()
	f.revision = 0
}

// doubt says why a request that is not sure to be refused may yet be.
func (f *forecast) doubt(request *etcdserverpb.InternalRaftRequest) Doubt {
	switch {
	case f.ledger.Permits(request) != model.Yes:
		return MayBeDenied
	case f.ledger.Admits(request) != model.Yes:
		return MayBeRejected
	}
	return Certain
}

func (f *forecast) evaluate(e *entries.Entry, committed bool) error {
	request := e.Request()
	paths, followed := model.Paths(e)
	if !followed {
		f.unfollowed.add(e.Index)
		f.loseKeys()
	}
	if len(paths) == 0 || f.ledger.Admits(request) == model.No {
		return nil
	}
	p := performer{listing: f.listing, keys: f.keys}
	p.template = Event{Index: e.Index, Source: WAL, Unapplied: f.backend.ConsistentIndex != 0, User: e.User, Doubt: f.doubt(request)}
	if !committed {
		p.caveat = Uncommitted
	}
	predicted := f.ledger.Predict(paths, f.keys)
	if predicted.Writes == model.No {
		return nil
	}
	if predicted.MayBeRejected {
		p.template.Doubt = cmp.Or(p.template.Doubt, MayBeRejected)
	}
	if f.revision != 0 {
		f.revision++
	}
	p.template.Revision = f.revision
	f.gaps.Reached = max(f.gaps.Reached, f.revision)
	if predicted.Writes != model.Yes || p.template.Doubt != Certain {
		f.revision = 0
	}
	return p.perform(predicted.Paths)
}
