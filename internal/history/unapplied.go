package history

import (
	"cmp"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/snapdb"
)

// forecast works out what the entries after the consistent index will do.
type forecast struct {
	*timeline
	keys *keys
	gate *gate
	// revision is the store's so far, or 0 once that is in doubt.
	revision int64
}

// unapplied lists the writes that the backend has yet to take in. Without a
// backend that is all of the log.
func (t *timeline) unapplied() error {
	log, last := t.member.Log, t.backend.ConsistentIndex
	if log.Last() <= last {
		return nil
	}
	f := &forecast{timeline: t, keys: newKeys(true), gate: newGate(t.backend.State), revision: t.backend.Revision}
	if t.backend.DB != nil {
		if err := f.load(); err != nil {
			return err
		}
	} else if t.member.Restored() {
		f.loseTrack()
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
	}
	return nil
}

func (f *forecast) loseTrack() {
	f.keys.forget()
	f.gate.forget()
	f.revision = 0
}

func (f *forecast) evaluate(e *entries.Entry, committed bool) error {
	request := e.Request()
	defer f.gate.pass(e.Kind, request)
	paths, followed := align.Paths(request)
	if !followed || e.Kind == entries.Unknown {
		f.tangled.add(e.Index)
		f.loseTrack()
	}
	p := performer{timeline: f.timeline, keys: f.keys}
	p.stamp = Event{Index: e.Index, Source: WAL, Unapplied: f.backend.ConsistentIndex != 0, User: e.User, Doubt: f.gate.doubt(request)}
	if !committed {
		p.caveat = Uncommitted
	}
	paths = slices.DeleteFunc(paths, func(path *align.Path) bool { return f.keys.takes(path) == no })
	surely, possibly := yes, no // makes a revision
	for i, path := range paths {
		admitted := f.gate.admits(path, f.keys)
		switch admitted {
		case no:
			paths[i] = &align.Path{}
		case maybe:
			p.stamp.Doubt = cmp.Or(p.stamp.Doubt, MayBeRejected)
		case yes:
		}
		changes := min(admitted, f.keys.changes(path))
		surely, possibly = min(surely, changes), max(possibly, changes)
	}
	if possibly == no {
		return nil
	}
	if f.revision != 0 {
		p.stamp.Revision = f.revision + 1
	}
	if f.revision = p.stamp.Revision; surely != yes || p.stamp.Doubt != Certain {
		f.revision = 0
	}
	return p.perform(paths)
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
	var e entries.Entry
	for raw, err := range f.member.Log.Entries(f.backend.ConsistentIndex+1, math.MaxUint64) {
		if err != nil {
			return nil, err
		}
		if e.Decode(raw); e.Kind == entries.LeaseRevoke {
			wanted.revoked[e.Request().GetLeaseRevoke().GetID()] = true
		}
		e.Ops(wanted.add)
	}
	return wanted, nil
}

// load reads from the backend the leases, and the keys that will matter.
func (f *forecast) load() error {
	wanted, err := f.interest()
	if err != nil || len(wanted.keys)+len(wanted.ranges)+len(wanted.revoked) == 0 {
		return err
	}
	damaged := f.backend.Partial || len(f.gaps.BadPages) > 0 || f.gaps.BadRecords > 0
	scan := func(bucket snapdb.Bucket, read func(*snapdb.Item) error) error {
		return f.backend.DB.Scan(snapdb.Scan{Bucket: bucket, Damaged: func(*snapdb.PageError) { damaged = true }}, func(item *snapdb.Item) error {
			damaged = read(item) != nil || damaged
			return nil
		})
	}
	var kv snapdb.KeyValue
	err = cmp.Or(scan(snapdb.LeaseBucket, f.gate.loadLease), scan(snapdb.KeyBucket, func(item *snapdb.Item) error {
		if err := kv.Decode(item); err != nil {
			return err
		}
		if wanted.revoked[kv.Lease] {
			wanted.keys[string(kv.Key)] = true
		}
		if wanted.has(kv.Key) && !kv.IsBump() {
			f.keys.set(f.keys.state(kv.Key), keyState{
				exists: answerOf(!kv.Tombstone), created: kv.CreateRevision, modified: kv.Main, version: kv.Version,
				lease: kv.Lease, value: f.keys.hash(kv.Value),
			})
		}
		return nil
	}))
	if damaged {
		f.loseTrack()
	}
	return err
}
