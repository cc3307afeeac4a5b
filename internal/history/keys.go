package history

import (
	"cmp"
	"hash/maphash"
	"slices"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/align"
)

// answer is a truth that the files may leave open. The order makes min "and", and max "or".
type answer int8

const (
	no answer = iota
	maybe
	yes
)

func answerOf(truth bool) answer {
	if truth {
		return yes
	}
	return no
}

// keyState is what is known of one key. Its numbers count only if it surely
// exists. Then 0 stands for one that is not known, except as a lease.
type keyState struct {
	key                               string
	exists                            answer
	created, modified, version, lease int64
	value                             uint64 // a hash
}

// keys is the keyspace at one point of the log, as far as it is known.
type keys struct {
	tree *btree.BTree[*keyState]
	// leased has the keys that were ever put with each lease.
	leased map[int64][]*keyState
	// complete is set when a key that is not in the tree does not exist.
	complete bool
	seed     maphash.Seed
	probe    keyState
}

func newKeys(complete bool) *keys {
	less := func(a, b *keyState) bool { return a.key < b.key }
	return &keys{tree: btree.New(32, less), leased: map[int64][]*keyState{}, complete: complete, seed: maphash.MakeSeed()}
}

// forget is for a place where changes were missed.
func (k *keys) forget() {
	if k.complete || k.tree.Len() > 0 {
		*k = *newKeys(false)
	}
}

func (k *keys) hash(value []byte) uint64 { return maphash.Bytes(k.seed, value) }

func (k *keys) find(key []byte) (*keyState, bool) {
	k.probe.key = string(key)
	return k.tree.Get(&k.probe)
}

// state returns the key's place in the tree, which it makes if need be.
func (k *keys) state(key []byte) *keyState {
	s, ok := k.find(key)
	if !ok {
		if s = (&keyState{key: k.probe.key}); !k.complete {
			s.exists = maybe
		}
		k.tree.ReplaceOrInsert(s)
	}
	return s
}

func (k *keys) set(s *keyState, next keyState) {
	if next.lease != 0 && (next.lease != s.lease || s.exists != yes) {
		k.leased[next.lease] = append(k.leased[next.lease], s)
	}
	next.key = s.key
	*s = next
}

// inRange returns the keys of a range that may exist, in order, and whether
// there can be no others.
func (k *keys) inRange(r entries.KeyRange) (found []*keyState, all bool) {
	if len(r.End) == 0 {
		if s := k.state(r.Key); s.exists != no {
			found = append(found, s)
		}
		return found, true
	}
	k.tree.AscendGreaterOrEqual(&keyState{key: string(r.Key)}, func(s *keyState) bool {
		inside := r.Contains([]byte(s.key))
		if inside && s.exists != no {
			found = append(found, s)
		}
		return inside
	})
	return found, k.complete
}

// victims is inRange for a delete or a revocation. etcd deletes both in key order.
func (k *keys) victims(w align.Write) (found []*keyState, all bool) {
	if w.Delete != nil {
		return k.inRange(*w.Delete)
	}
	for _, s := range k.leased[w.Revoke] {
		if s.exists == maybe || s.exists == yes && s.lease == w.Revoke {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b *keyState) int { return cmp.Compare(a.key, b.key) })
	return slices.Compact(found), k.complete
}

// changes says whether a path would make a revision.
func (k *keys) changes(path *align.Path) answer {
	result := no
	for _, w := range path.Writes {
		if w.Put != nil {
			return yes
		}
		victims, all := k.victims(w)
		if !all {
			result = max(result, maybe)
		}
		for _, s := range victims {
			result = max(result, s.exists)
		}
	}
	return result
}
