package align

import (
	"hash/maphash"
	"math"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// record is one revision of the backend, with a hash in place of its value.
type record struct {
	revision, created, lease int64
	value                    uint64
	offset                   int64
	sub                      int32
	version                  int32 // 0 for a tombstone
	key                      int32 // index into store.keys
	previous                 int32 // the key's record before this one, or -1
	counted                  bool  // in some outcome's Compared
}

// store is what is known of the keys: from the backend, and below its
// compaction from the entries settled so far.
type store struct {
	compacted int64
	records   []record // by revision
	keys      []string
	newest    map[string]int32
	values    int
	seed      maphash.Seed

	// reported has the offsets of the records whose difference is in an outcome.
	reported map[int64]bool
	// ahead is how many records the walk has yet to pass.
	ahead int

	settled
	lineages map[string]lineage
}

func loadStore(backend *datadir.Backend) (*store, error) {
	s := &store{
		compacted: backend.Compacted(), newest: map[string]int32{}, seed: maphash.MakeSeed(),
		reported: map[int64]bool{}, lineages: map[string]lineage{},
		settled: settled{facts: map[string]fact{}, writers: map[int64]string{}},
	}
	if backend.DB == nil {
		return s, nil
	}
	var kv snapdb.KeyValue
	err := backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil && !kv.IsBump() {
			s.add(&kv, item.Offset)
		}
		return nil
	})
	s.ahead = len(s.records)
	return s, err
}

func (s *store) add(kv *snapdb.KeyValue, offset int64) {
	r := record{revision: kv.Main, sub: int32(min(kv.Sub, math.MaxInt32)), created: kv.CreateRevision, lease: kv.Lease, offset: offset, key: int32(len(s.keys)), previous: -1}
	if previous, ok := s.newest[string(kv.Key)]; ok {
		r.key, r.previous = s.records[previous].key, previous
	} else {
		s.keys = append(s.keys, string(kv.Key))
	}
	if !kv.Tombstone {
		r.version, r.value = int32(min(max(kv.Version, 1), math.MaxInt32)), s.hash(kv.Value)
		s.values++
	}
	s.newest[s.keys[r.key]] = int32(len(s.records))
	s.records = append(s.records, r)
}

func (s *store) hash(value []byte) uint64 { return maphash.Bytes(s.seed, value) }

// changes returns the backend's records of one revision.
func (s *store) changes(revision int64) []record {
	from := sort.Search(len(s.records), func(i int) bool { return s.records[i].revision >= revision })
	to := from
	for to < len(s.records) && s.records[to].revision == revision {
		to++
	}
	return s.records[from:to]
}

// stored returns the key as the backend has it at a revision at or above the compaction.
func (s *store) stored(key string, revision int64) fact {
	i, ok := s.newest[key]
	for ok && i >= 0 && s.records[i].revision > revision {
		i = s.records[i].previous
	}
	if !ok || i < 0 || s.records[i].version == 0 {
		return fact{key: key, presence: absent, asOf: math.MaxUint64}
	}
	return fact{key: key, presence: present, modified: s.records[i].revision, record: &s.records[i]}
}

// rewind forgets the records above a revision, so that a key with a long history
// is not searched from its end every time.
func (s *store) rewind(revision int64) {
	for ; s.ahead > 0 && s.records[s.ahead-1].revision > max(revision, s.compacted); s.ahead-- {
		r := &s.records[s.ahead-1]
		s.newest[s.keys[r.key]] = r.previous
	}
}
