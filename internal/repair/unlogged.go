package repair

import (
	"hash/maphash"
	"math"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// proveNothingLost returns an error with ErrUnfit if the member's own db has values
// that neither the base nor the log would bring back.
func (b Base) proveNothingLost(m *datadir.Member) error {
	own := m.Current().Backend
	switch {
	case m.Log == nil || own.DB == nil || own.Revision <= b.Revision:
		return nil
	case m.Log.Reach(b.ConsistentIndex) < min(own.ConsistentIndex, m.Log.Last()): // the gap is an obstacle of its own
		return nil
	case len(own.Roster.Members) > 0 && !own.Roster.Has(m.ID()): // another cluster's
		return nil
	}
	unlogged, err := unloggedValues(m.Log, own.DB, b.Revision)
	if err != nil || unlogged == 0 {
		return err
	}
	// A value that lines up with an entry is a damaged copy of it.
	_, counts, err := verify.AgainstLog(m, own)
	if err != nil || unlogged <= counts.Differing {
		return err
	}
	return b.unfit("the db has %s that the log never wrote, as when etcd began a new log after losing its WAL or its --wal-dir. "+
		"If the db does not belong here, move it aside", text.Count(unlogged-counts.Differing, "value"))
}

// unloggedValues counts the db's puts after a revision that no entry has.
func unloggedValues(log *wal.Log, db *snapdb.DB, after int64) (count int, err error) {
	type put struct{ key, value uint64 }
	const anyValue = 0
	seed, logged := maphash.MakeSeed(), map[put]bool{}
	hash := func(data []byte) uint64 { return maphash.Bytes(seed, data) }
	var e entries.Entry
	for raw, err := range log.Entries(0, math.MaxUint64) {
		if err != nil {
			return 0, err
		}
		e.Decode(raw)
		paths, _ := align.Paths(e.Request()) // what cannot be followed counts against the log
		for _, path := range paths {
			for _, w := range path.Writes {
				if w.Put.GetIgnoreValue() {
					logged[put{hash(w.Put.GetKey()), anyValue}] = true
				} else if w.Put != nil {
					logged[put{hash(w.Put.GetKey()), hash(w.Put.GetValue())}] = true
				}
			}
		}
	}
	var kv snapdb.KeyValue
	err = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		isPut := kv.Decode(item) == nil && !kv.Tombstone && kv.ModRevision == kv.Main && kv.Version > 0
		if key := hash(kv.Key); isPut && kv.Main > after && !logged[put{key, hash(kv.Value)}] && !logged[put{key, anyValue}] {
			count++
		}
		return nil
	})
	return count, err
}
