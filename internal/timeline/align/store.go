package align

import (
	"hash/maphash"
	"math"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/snapdb"
)

// row is one put or tombstone of the key bucket, with a hash in place of its value.
type row struct {
	revision, created, lease int64
	value                    uint64
	offset                   int64
	sub                      int32
	version                  int32 // 0 for a tombstone
	key                      int32 // its number in store.keys
	previous                 int32 // the key's row before this one, or -1
	counted                  bool  // in some outcome's Compared
}

// storedKey is a key that has rows.
type storedKey struct {
	name packed.StringRef
	// newest is its last row that the walk has yet to pass, or -1.
	newest int32
}

// store is what is known of the keys: from the backend, and below its
// compaction from the entries settled so far.
type store struct {
	compacted int64
	rows      packed.List[row] // by revision
	keys      packed.Table[storedKey]
	names     packed.Strings
	values    int
	bumps     Bumps
	seed      maphash.Seed
	// hashed is the logged value last hashed, which every hypothesis asks about.
	hashed   []byte
	lastHash uint64

	// reported has the offsets of the rows whose difference is in an outcome.
	reported map[int64]bool
	// ahead is how many rows the walk has yet to pass.
	ahead         int
	rangeSearches int
	largePuts     map[int64][]string
	largeDeletes  map[deletion]int

	settled
	lineages map[string]lineage
}

func loadStore(backend *datadir.Backend) (*store, error) {
	s := &store{
		compacted: backend.Compacted(), seed: maphash.MakeSeed(),
		reported: map[int64]bool{}, lineages: map[string]lineage{},
		largePuts: map[int64][]string{}, largeDeletes: map[deletion]int{},
		settled: settled{facts: map[string]fact{}, writers: map[int64]string{}},
	}
	if backend.DB == nil {
		return s, nil
	}
	var kv snapdb.KeyValue
	previous := int64(1)
	err := backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			return nil
		}
		s.bumps.addGap(backend, previous, min(kv.Main-1, s.compacted))
		previous = kv.Main
		if kv.IsBump() {
			s.bumps.addRow(backend, kv.Main)
		} else {
			s.add(&kv, item.Offset)
		}
		return nil
	})
	// No row shows that the store got past this gap, and one mark alone may be damaged.
	s.bumps.addGap(backend, previous, min(backend.FinishedCompaction, backend.ScheduledCompaction))
	s.ahead = s.rows.Len()
	return s, err
}

func (s *store) add(kv *snapdb.KeyValue, offset int64) {
	number, isNew := s.keys.Add(maphash.Bytes(s.seed, kv.Key))
	key := s.keys.At(number)
	if isNew {
		*key = storedKey{name: s.names.Add(kv.Key), newest: -1}
	}
	r := row{
		revision: kv.Main, sub: int32(min(kv.Sub, math.MaxInt32)), created: kv.CreateRevision, lease: kv.Lease,
		offset: offset, key: int32(number), previous: key.newest,
	}
	if !kv.Tombstone {
		r.version = int32(min(max(kv.Version, 1), math.MaxInt32))
		r.value = model.Hash(kv.Value)
		s.values++
	}
	key.newest = int32(s.rows.Len())
	s.rows.Append(r)
}

// hash is for a logged request's value, whose bytes never change.
func (s *store) hash(value []byte) uint64 {
	isLastHashed := len(value) > 0 && len(value) == len(s.hashed) && &value[0] == &s.hashed[0]
	if !isLastHashed {
		s.hashed, s.lastHash = value, model.Hash(value)
	}
	return s.lastHash
}

func (s *store) keyOf(r *row) string { return s.names.At(s.keys.At(int(r.key)).name) }

// changes returns the backend's rows of one revision, as a range of store.rows.
func (s *store) changes(revision int64) (from, to int) {
	from = sort.Search(s.rows.Len(), func(i int) bool { return s.rows.At(i).revision >= revision })
	isLater := func(i int) bool { return i >= s.rows.Len() || s.rows.At(i).revision != revision }
	span := 1 // nearly every revision has one row
	for !isLater(from + span) {
		span *= 2
	}
	return from, from + sort.Search(span, func(i int) bool { return isLater(from + i) })
}

// largeRevision is a number of rows that only deletes reach. Every entry that
// follows such a revision and changes nothing is held against it, so what that
// needs of it is worked out once.
const largeRevision = 256

// keysPutAt returns the keys of a revision's rows that are no tombstones.
func (s *store) keysPutAt(revision int64) []string {
	keys, ok := s.largePuts[revision]
	if ok {
		return slices.Clone(keys)
	}
	from, to := s.changes(revision)
	for i := from; i < to; i++ {
		if r := s.rows.At(i); r.version != 0 {
			keys = append(keys, s.keyOf(r))
		}
	}
	if to-from > largeRevision {
		s.largePuts[revision] = slices.Clone(keys)
	}
	return keys
}

// deletion is a delete or revocation, held against the rows from one on.
type deletion struct {
	from     int
	key, end string
	lease    int64
}

// pastTombstones returns the first of some rows that a delete or revocation cannot have made.
func (s *store) pastTombstones(w model.Write, from, to int) int {
	d := deletion{from: from, lease: w.Revoke}
	if w.Delete != nil && to-from > largeRevision {
		d.key, d.end = string(w.Delete.Key), string(w.Delete.End)
	}
	if next, ok := s.largeDeletes[d]; ok {
		return next
	}
	next := from
	for next < to && s.deletes(w, s.rows.At(next)) {
		next++
	}
	if next-from > largeRevision {
		s.largeDeletes[d] = next
	}
	return next
}

// stored returns the key as the backend has it at a revision at or above the compaction.
func (s *store) stored(key string, revision int64) fact {
	if r := s.rowAt(key, revision); r != nil && r.version != 0 {
		return fact{key: key, presence: present, modified: r.revision, row: r}
	}
	return fact{key: key, presence: absent, asOf: math.MaxUint64}
}

// maxRangeSearches keeps the work linear, as each search goes through every key.
// The newest range deletes get them.
const maxRangeSearches = 64

// holdsKeyIn reports whether a range is known to have a key at a revision.
func (s *store) holdsKeyIn(keys *entries.KeyRange, revision int64) bool {
	hasAllRows := revision != unknownRevision && revision >= s.compacted
	if !hasAllRows || s.rangeSearches == maxRangeSearches {
		return false
	}
	s.rangeSearches++
	for i := range s.keys.Len() {
		if key := s.names.At(s.keys.At(i).name); keys.Contains([]byte(key)) && s.stored(key, revision).presence == present {
			return true
		}
	}
	return false
}

// rowAt returns a key's last row up to a revision, or nil.
func (s *store) rowAt(key string, revision int64) *row {
	found := s.keys.Find(maphash.String(s.seed, key))
	if found == nil {
		return nil
	}
	for i := found.newest; i >= 0; {
		r := s.rows.At(int(i))
		if r.revision <= revision {
			return r
		}
		i = r.previous
	}
	return nil
}

// rewind forgets the rows above a revision, so that a key with a long history
// is not searched from its end every time.
func (s *store) rewind(revision int64) {
	for ; s.ahead > 0 && s.rows.At(s.ahead-1).revision > max(revision, s.compacted); s.ahead-- {
		r := s.rows.At(s.ahead - 1)
		s.keys.At(int(r.key)).newest = r.previous
	}
}
