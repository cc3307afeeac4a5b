package snapdb

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/wire"
)

var be = binary.BigEndian

const revisionSize = 17

// Revision is a key of the key bucket: 8-byte main, '_', 8-byte sub, and 't'
// for a tombstone. Sub orders the changes of one request.
type Revision struct {
	Main, Sub int64
	Tombstone bool
}

// ParseRevision decodes a key of the key bucket.
func ParseRevision(key []byte) (Revision, error) {
	tombstone := len(key) == revisionSize+1 && key[revisionSize] == 't'
	rightSize := len(key) == revisionSize || tombstone
	// No cluster counts to 2^62, and readers take the numbers from about there for "no end".
	const tooHigh = 0x3f
	if !rightSize || key[8] != '_' || key[0] >= tooHigh || key[9] >= 0x80 {
		return Revision{}, fmt.Errorf("key %.40q is not a revision", key)
	}
	return Revision{Main: int64(be.Uint64(key)), Sub: int64(be.Uint64(key[9:])), Tombstone: tombstone}, nil
}

// Compare orders revisions as the key bucket does.
func (r Revision) Compare(other Revision) int {
	return cmp.Or(cmp.Compare(r.Main, other.Main), cmp.Compare(r.Sub, other.Sub))
}

// Key returns the revision as a key of the key bucket.
func (r Revision) Key() []byte {
	key := be.AppendUint64(append(be.AppendUint64(make([]byte, 0, revisionSize+1), uint64(r.Main)), '_'), uint64(r.Sub))
	if r.Tombstone {
		key = append(key, 't')
	}
	return key
}

// KeyValue is one item of the key bucket: a put or a delete. Its bytes alias the item.
type KeyValue struct {
	Revision
	Key, Value     []byte
	CreateRevision int64
	ModRevision    int64
	Version        int64
	Lease          int64
}

// Decode fills kv from an item of the key bucket.
func (kv *KeyValue) Decode(item *Item) (err error) {
	*kv = KeyValue{}
	if kv.Revision, err = ParseRevision(item.Key); err != nil {
		return err
	}
	var form rowForm
	f := wire.Over(item.Value)
	for f.Next() {
		form.note(&f)
		switch f.Number {
		case 1:
			kv.Key = f.AsBytes()
		case 2:
			kv.CreateRevision = f.AsInt()
		case 3:
			kv.ModRevision = f.AsInt()
		case 4:
			kv.Version = f.AsInt()
		case 5:
			kv.Value = f.AsBytes()
		case 6:
			kv.Lease = f.AsInt()
		default:
			return fmt.Errorf("revision %d has field %d, which etcd never writes", kv.Main, f.Number)
		}
	}
	if err := cmp.Or(f.Err(), form.err()); err != nil {
		return fmt.Errorf("revision %d: %w", kv.Main, err)
	}
	return nil
}

// IsBump reports whether this is the empty record with which `etcdutl snapshot
// restore --bump-revision` raises the revision. It belongs to no key.
func (kv *KeyValue) IsBump() bool {
	return len(kv.Key) == 0 && len(kv.Value) == 0 && kv.ModRevision == 0 && kv.Version == 0
}
