package inspect

import (
	"bytes"
	"fmt"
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
	live := map[string]*Key{}
	err := s.replay(prefix, revision, func(r *Record) {
		switch key := live[string(r.Key)]; {
		case r.Tombstone:
			delete(live, string(r.Key))
		case key == nil:
			key = new(keyOf(string(r.Key), r))
			live[key.Name] = key
		default:
			*key = keyOf(key.Name, r)
		}
	})
	if err != nil {
		return nil, err
	}
	return topValues(live, len(live), func(a, b *Key) int { return strings.Compare(a.Name, b.Name) }), nil
}

// replay calls apply for each put and delete under a prefix, up to a revision.
func (s *Store) replay(prefix []byte, revision int64, apply func(*Record)) error {
	revision, err := s.Resolve(revision)
	if err != nil {
		return err
	}
	return s.Records(func(r *Record) error {
		if r.Main > revision {
			return snapdb.ErrStop
		}
		if bytes.HasPrefix(r.Key, prefix) && !r.IsBump() {
			apply(r)
		}
		return nil
	})
}

func keyOf(name string, put *Record) Key {
	return Key{
		Name: name, CreateRevision: put.CreateRevision, ModRevision: put.ModRevision, Version: put.Version, Lease: put.Lease,
		offset: put.Offset, length: int32(put.Length), valueSize: int32(len(put.Value)),
	}
}

// Read returns the value of a key from [Store.Keys]. It is valid until the next Read.
func (s *Store) Read(key *Key) ([]byte, error) {
	kv, err := s.ReadRecord(key)
	return kv.Value, err
}

// ReadRecord is Read for the whole record.
func (s *Store) ReadRecord(key *Key) (kv snapdb.KeyValue, err error) {
	s.record = slices.Grow(s.record[:0], int(key.length))[:key.length]
	if _, err := s.content.ReadAt(s.record, key.offset); err != nil {
		return kv, fmt.Errorf("read %s at offset %d: %w", s.Path, key.offset, err)
	}
	err = kv.Decode(&snapdb.Item{Key: anyRevision, Value: s.record})
	if err != nil || string(kv.Key) != key.Name || kv.ModRevision != key.ModRevision {
		return kv, fmt.Errorf("%s changed while it was being read", s.Path)
	}
	kv.Main = kv.ModRevision
	return kv, nil
}

// anyRevision lets a record be decoded without the key that it is stored under.
var anyRevision = snapdb.Revision{}.Key()
