package model

import (
	"cmp"
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdmend/etcdmend/internal/packed"
)

// Key is what is known of one key. Its numbers count only if it surely exists.
// Then 0 stands for one that is not known, except as a lease.
type Key struct {
	Name   string
	Exists Answer
	// PutsSeen counts the puts in a row, as far as it can, of a key whose Version is not known.
	PutsSeen uint16
	// Number counts the keys in the order in which they were named.
	Number                            int32
	Created, Modified, Version, Lease int64
	// Value is a hash, from [Hash].
	Value uint64
}

// Keys is the keyspace at one point of the log, as far as it is known. Change a
// Key only through Set, unless it is to say that the key is, or may be, gone.
type Keys struct {
	// ValueOf, unless it is nil, returns the stored value of a key. It counts only if it has the key's hash.
	ValueOf func(*Key) []byte

	named packed.Table[Key]
	// ordered and leased have the keys that may exist, by name and by the leases that
	// they may have. A key that is gone leaves them when a search next meets it, so
	// that no search pays for it twice. ordered is nil until a range is searched.
	ordered *btree.BTree[*Key]
	leased  map[int64][]*Key
	// complete is set when a key that is not in named does not exist.
	complete bool
}

// NewKeys returns a keyspace that is known to be empty if complete is set, and
// otherwise one of which nothing is known.
func NewKeys(complete bool) *Keys {
	k := &Keys{complete: complete}
	k.clear()
	return k
}

func (k *Keys) clear() {
	k.named, k.leased = packed.Table[Key]{}, map[int64][]*Key{}
	k.ordered = nil
}

func (k *Keys) order() {
	k.ordered = btree.New(32, func(a, b *Key) bool { return a.Name < b.Name })
	for key := range k.Named() {
		if key.Exists != No {
			k.ordered.ReplaceOrInsert(key)
		}
	}
}

// Forget is for a place where changes were missed.
func (k *Keys) Forget() {
	k.complete = false
	if k.named.Len() > 0 {
		k.clear()
	}
}

var seed = maphash.MakeSeed()

// Hash returns what stands for a value, for the life of this process.
func Hash(value []byte) uint64 { return maphash.Bytes(seed, value) }

// HashKey is [Hash] for a key.
func HashKey(name string) uint64 { return maphash.String(seed, name) }

// HashPut stands for a key and a value, given their hashes.
func HashPut(key, value uint64) uint64 { return key ^ bits.RotateLeft64(value, 31) }

// Complete reports whether a key that was never named is known not to exist.
func (k *Keys) Complete() bool { return k.complete }

// SetComplete changes what [Keys.Complete] reports.
func (k *Keys) SetComplete(complete bool) { k.complete = complete }

// Named yields each key that was named so far.
func (k *Keys) Named() iter.Seq[*Key] { return k.named.All() }

// Find returns a key if it was named so far, or nil.
func (k *Keys) Find(name string) *Key { return k.named.Find(HashKey(name)) }

// State returns a key, which it adds if need be. It stays valid until Forget.
func (k *Keys) State(name string) *Key {
	number, isNew := k.named.Add(HashKey(name))
	key := k.named.At(number)
	if !isNew {
		return key
	}
	key.Name, key.Number = name, int32(number)
	if !k.complete {
		k.Set(key, Key{Exists: Maybe})
	}
	return key
}

// Set replaces all that is known of a key but its name.
func (k *Keys) Set(key *Key, next Key) {
	if k.ordered != nil && key.Exists == No && next.Exists != No {
		k.ordered.ReplaceOrInsert(key)
	}
	listedWithLease := key.Exists == Yes && key.Lease == next.Lease
	if next.Lease != 0 && !listedWithLease {
		k.leased[next.Lease] = append(k.leased[next.Lease], key)
	}
	next.Name, next.Number = key.Name, key.Number
	*key = next
}

// InRange returns the keys of a range that may exist, in order, and whether
// there can be no others.
func (k *Keys) InRange(r Range) (found []*Key, all bool) {
	if r.End == "" {
		if key := k.State(r.Key); key.Exists != No {
			found = append(found, key)
		}
		return found, true
	}
	if k.ordered == nil {
		k.order()
	}
	var gone []*Key
	k.ordered.AscendGreaterOrEqual(&Key{Name: r.Key}, func(key *Key) bool {
		switch {
		case !r.Contains(key.Name):
			return false
		case key.Exists == No:
			gone = append(gone, key)
		default:
			found = append(found, key)
		}
		return true
	})
	for _, key := range gone {
		k.ordered.Delete(key)
	}
	return found, k.complete
}

// OnceLeased returns keys that have had a lease, the latest last.
func (k *Keys) OnceLeased(id int64) []*Key { return k.leased[id] }

// Victims is InRange for a delete or a revocation. etcd deletes both in key order.
func (k *Keys) Victims(w *Write) (found []*Key, all bool) {
	if w.Kind == Delete {
		return k.InRange(w.Range)
	}
	found = slices.DeleteFunc(k.leased[w.Lease], func(key *Key) bool {
		hasOtherLease := key.Exists == Yes && key.Lease != w.Lease
		return key.Exists == No || hasOtherLease
	})
	slices.SortFunc(found, func(a, b *Key) int { return cmp.Compare(a.Name, b.Name) })
	found = slices.Compact(found)
	k.leased[w.Lease] = found
	return slices.Clone(found), k.complete
}

// Changes says whether a path would make a revision.
func (k *Keys) Changes(path *Path) Answer {
	result := No
	for i := range path.Writes {
		w := &path.Writes[i]
		if w.Kind == Put {
			return Yes
		}
		victims, all := k.Victims(w)
		if !all {
			result = max(result, Maybe)
		}
		for _, key := range victims {
			result = max(result, key.Exists)
		}
	}
	return result
}
