package history

import (
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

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
	err := model.EachEntry(f.member.Log, f.backend.ConsistentIndex, math.MaxUint64, func(e *entries.Entry) {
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
			f.keys.Set(f.keys.State(string(kv.Key)), model.Key{
				Exists: model.AnswerOf(!kv.Tombstone), Created: kv.CreateRevision, Modified: kv.Main, Version: kv.Version,
				Lease: kv.Lease, Value: model.Hash(kv.Value),
			})
		}
		return nil
	})
	if damaged {
		f.loseKeys()
	}
	return err
}
