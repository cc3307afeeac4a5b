package proof

import (
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A source that has gone on and compacted may have no copy left of a db's row. It still shows two things.
// A key that it has as made by the db's revision must be in the db. And it must have each key of the db
// that no entry between the two names.

// keysApartFromLater returns the keys in which a later source does not follow from the db.
func (c *checker) keysApartFromLater(s *Source) (keys []string, err error) {
	isLater := s.Standing == Confirmed && s.Tree != nil && !s.PredatesRestore && s.Backend.Revision > c.DB.Revision
	if !isLater || c.lacksRows || c.Proof() == Lossy {
		return nil, nil
	}
	var kept packed.Table[struct{}]
	var kv snapdb.KeyValue
	err = s.Backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		if err := kv.Decode(item); err != nil || kv.Tombstone || kv.IsBump() || kv.CreateRevision > c.DB.Revision {
			return err
		}
		hash := model.Hash(kv.Key)
		_, isNew := kept.Add(hash)
		l := c.lives.Find(hash)
		if isInDB := l != nil && l.stored.Exists == model.Yes && l.stored.Created == kv.CreateRevision; kv.Main > c.DB.Revision && !isInDB && isNew {
			keys = append(keys, string(kv.Key))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	bridge, err := c.bridgeTo(s)
	if bridge == nil {
		return keys, err
	}
	after := c.DB.ConsistentIndex - 1 // early patches of 3.5 store the index before its write
	for l := range c.lives.All() {
		key := l.stored
		if key.Exists == model.Yes && kept.Find(model.HashKey(key.Name)) == nil && !bridge.Concerns(key.Name, 0, after) && !bridge.mayDelete(key.Name, key.Lease) {
			keys = append(keys, key.Name)
		}
	}
	return keys, nil
}

// bridgeTo returns a log with every entry from the db to a later source, or nil.
func (c *checker) bridgeTo(s *Source) (*Logged, error) {
	mayBeRewound := c.KeysOnly || (c.Past && c.DB.Revision != c.Member.Current().Backend.Revision)
	switch {
	case c.DB.ConsistentIndex == 0, mayBeRewound:
	case c.isBridgedBy(s):
		return s.logged()
	case s.IsInLog() && s.Index > c.DB.ConsistentIndex && c.joins(s.Index) && c.ReplacedFrom == 0:
		return c.Logged, nil
	}
	return nil, nil
}
