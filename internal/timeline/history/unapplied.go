package history

import (
	"cmp"
	"math"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// forecast works out what the entries after the consistent index will do, with
// the model of package timeline. The exact replay of package apply would need a
// writable copy of the db, and a db that is whole.
type forecast struct {
	*listing
	keys   *timeline.Keys
	ledger *timeline.Ledger
	// revision is the store's so far, or 0 once that is in doubt.
	revision int64
}

// unapplied lists the writes that the backend has yet to take in. Without a
// backend that is all of the log.
func (t *listing) unapplied() error {
	log, last := t.member.Log, t.backend.ConsistentIndex
	if log.Last() <= last {
		return nil
	}
	ledger, err := timeline.OpenLedger(t.member, t.backend, last)
	if err != nil {
		return err
	}
	ledger.AssumeUnrestricted()
	f := &forecast{listing: t, keys: timeline.NewKeys(true), ledger: ledger, revision: t.backend.Revision}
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
	case f.ledger.Permits(request) != timeline.Yes:
		return MayBeDenied
	case f.ledger.Admits(request) != timeline.Yes:
		return MayBeRejected
	}
	return Certain
}

func (f *forecast) evaluate(e *entries.Entry, committed bool) error {
	request := e.Request()
	paths, followed := timeline.Paths(request)
	if !followed || e.Kind == entries.Unknown {
		f.unfollowed.add(e.Index)
		f.loseKeys()
	}
	if len(paths) == 0 || f.ledger.Admits(request) == timeline.No {
		return nil
	}
	p := performer{listing: f.listing, keys: f.keys}
	p.template = Event{Index: e.Index, Source: WAL, Unapplied: f.backend.ConsistentIndex != 0, User: e.User, Doubt: f.doubt(request)}
	if !committed {
		p.caveat = Uncommitted
	}
	predicted := f.ledger.Predict(paths, f.keys)
	if predicted.Writes == timeline.No {
		return nil
	}
	if predicted.MayBeRejected {
		p.template.Doubt = cmp.Or(p.template.Doubt, MayBeRejected)
	}
	if f.revision != 0 {
		f.revision++
	}
	p.template.Revision = f.revision
	if predicted.Writes != timeline.Yes || p.template.Doubt != Certain {
		f.revision = 0
	}
	return p.perform(predicted.Paths)
}

// interest is the keys that the unapplied entries read or write.
type interest struct {
	keys    map[string]bool
	ranges  []entries.KeyRange
	revoked map[int64]bool
}

// maxRanges is how many ranges a key is held against. With more, every key is loaded.
const maxRanges = 32

func (i *interest) add(op entries.Op) {
	switch {
	case op.Type == entries.GetOp:
	case len(op.End) == 0:
		i.keys[string(op.Key)] = true
	case len(i.ranges) <= maxRanges:
		i.ranges = append(i.ranges, entries.KeyRange{Key: slices.Clone(op.Key), End: slices.Clone(op.End)})
	}
}

func (i *interest) has(key []byte) bool {
	return i.keys[string(key)] || len(i.ranges) > maxRanges ||
		slices.ContainsFunc(i.ranges, func(r entries.KeyRange) bool { return r.Contains(key) })
}

func (f *forecast) interest() (*interest, error) {
	wanted := &interest{keys: map[string]bool{}, revoked: map[int64]bool{}}
	err := timeline.EachEntry(f.member.Log, f.backend.ConsistentIndex, math.MaxUint64, func(e *entries.Entry) {
		if e.Kind == entries.LeaseRevoke {
			wanted.revoked[e.Request().GetLeaseRevoke().GetID()] = true
		}
		e.Ops(wanted.add)
	})
	return wanted, err
}

// load reads from the backend the keys that will matter.
func (f *forecast) load() error {
	wanted, err := f.interest()
	if err != nil || len(wanted.keys)+len(wanted.ranges)+len(wanted.revoked) == 0 {
		return err
	}
	damaged := f.backend.Partial || len(f.gaps.BadPages) > 0 || f.gaps.BadRecords > 0
	var kv snapdb.KeyValue
	scan := snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { damaged = true }}
	err = f.backend.DB.Scan(scan, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			damaged = true
			return nil
		}
		if wanted.revoked[kv.Lease] {
			wanted.keys[string(kv.Key)] = true
		}
		if wanted.has(kv.Key) && !kv.IsBump() {
			f.keys.Set(f.keys.State(kv.Key), timeline.Key{
				Exists: timeline.AnswerOf(!kv.Tombstone), Created: kv.CreateRevision, Modified: kv.Main, Version: kv.Version,
				Lease: kv.Lease, Value: f.keys.Hash(kv.Value),
			})
		}
		return nil
	})
	if damaged {
		f.loseKeys()
	}
	return err
}
