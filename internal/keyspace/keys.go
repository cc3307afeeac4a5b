package keyspace

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Key is a key as it stood at some revision. Its value stays in the file, for
// [Store.Read].
type Key struct {
	Name                                        string
	CreateRevision, ModRevision, Version, Lease int64

	offset            int64
	length, valueSize int32 // no page is longer than snapdb.MaxPageSpan
}

// Size is that of the value.
func (k *Key) Size() int { return int(k.valueSize) }

// Get returns a key at a revision in its own memory, or nil if it did not exist then.
func (s *Store) Get(key []byte, revision int64) (found *snapdb.KeyValue, err error) {
	if revision, err = s.Resolve(revision); err != nil {
		return nil, err
	}
	// Going backward, only the damage that could hide a newer write is met.
	err = s.records(snapdb.Scan{Bucket: snapdb.KeyBucket, Backward: true}, func(r *Record) error {
		if r.Main > revision || !bytes.Equal(r.Key, key) || r.IsBump() {
			return nil
		}
		if !r.Tombstone {
			found = new(r.KeyValue)
			found.Key, found.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
		}
		return snapdb.ErrStop
	})
	return found, err
}

// Keys returns the keys with a prefix that existed at a revision, in order.
func (s *Store) Keys(prefix []byte, revision int64) ([]*Key, error) {
	revision, err := s.Resolve(revision)
	if err != nil {
		return nil, err
	}
	live, err := s.live(prefix, revision)
	if err != nil {
		return nil, err
	}
	delete(live, "") // a revision bump
	keys := slices.AppendSeq(make([]*Key, 0, len(live)), maps.Values(live))
	slices.SortFunc(keys, func(a, b *Key) int { return strings.Compare(a.Name, b.Name) })
	return keys, nil
}

// live replays the records up to a revision. Like etcd's own index, it takes a
// revision bump for a put of the empty key.
func (s *Store) live(prefix []byte, revision int64) (map[string]*Key, error) {
	live := map[string]*Key{}
	return live, s.Records(func(r *Record) error {
		switch {
		case r.Main > revision:
			return snapdb.ErrStop
		case !bytes.HasPrefix(r.Key, prefix):
		case r.Tombstone:
			delete(live, string(r.Key))
		default:
			key := live[string(r.Key)]
			if key == nil {
				key = &Key{Name: string(r.Key)}
				live[key.Name] = key
			}
			key.CreateRevision, key.ModRevision, key.Version, key.Lease = r.CreateRevision, r.ModRevision, r.Version, r.Lease
			key.offset, key.length, key.valueSize = r.Offset, int32(r.Length), int32(len(r.Value))
		}
		return nil
	})
}

// Read returns the value of a key from [Store.Keys]. It is valid until the next Read.
func (s *Store) Read(key *Key) ([]byte, error) {
	s.record = slices.Grow(s.record[:0], int(key.length))[:key.length]
	if _, err := s.content.ReadAt(s.record, key.offset); err != nil {
		return nil, fmt.Errorf("read %s at offset %d: %w", s.Path, key.offset, err)
	}
	var kv snapdb.KeyValue
	err := kv.Decode(&snapdb.Item{Key: anyRevision, Value: s.record})
	if err != nil || string(kv.Key) != key.Name || kv.ModRevision != key.ModRevision {
		return nil, fmt.Errorf("%s changed while it was being read", s.Path)
	}
	return kv.Value, nil
}

// anyRevision lets a record be decoded without the key that it is stored under.
var anyRevision = snapdb.Revision{}.Key()
