package align

import (
	"hash/maphash"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

// record is one revision of the backend, with a hash in place of its value.
type record struct {
	revision, created, lease int64
	value                    uint64
	offset                   int64
	version                  int32 // 0 for a tombstone
	key                      int32 // index into store.keys
	previous                 int32 // the key's record before this one, or -1
}

// presence is whether a key exists at some point.
type presence int8

const (
	unsure presence = iota
	absent
	present
)

// fact is what is known of one key at one point of the log.
type fact struct {
	key      string
	presence presence
	modified int64   // 0 if not known
	record   *record // nil if the backend no longer has this version
	// asOf is the entry at which the key was seen to be absent.
	asOf uint64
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

	facts map[string]fact
	// writers has a key that a compare shows to be modified at a revision.
	writers map[int64]string
	// fog is the settled requests that may have deleted keys without naming them.
	fog []*request
}

func loadStore(backend *datadir.Backend) (*store, error) {
	s := &store{
		compacted: backend.Compacted(), newest: map[string]int32{}, seed: maphash.MakeSeed(),
		facts: map[string]fact{}, writers: map[int64]string{},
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
	return s, err
}

func (s *store) add(kv *snapdb.KeyValue, offset int64) {
	r := record{revision: kv.Main, created: kv.CreateRevision, lease: kv.Lease, offset: offset, key: int32(len(s.keys)), previous: -1}
	if previous, ok := s.newest[string(kv.Key)]; ok {
		r.key, r.previous = s.records[previous].key, previous
	} else {
		s.keys = append(s.keys, string(kv.Key))
	}
	if !kv.Tombstone {
		r.version, r.value = int32(min(max(kv.Version, 1), 1<<31-1)), s.hash(kv.Value)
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
		return fact{key: key, presence: absent, asOf: 1<<64 - 1}
	}
	return fact{key: key, presence: present, modified: s.records[i].revision, record: &s.records[i]}
}

// rewind moves each key's newest record back past a settled revision, so that a
// key with a long history is not searched from its end every time.
func (s *store) rewind(revision int64) {
	for _, r := range slices.Backward(s.changes(revision)) {
		s.newest[s.keys[r.key]] = r.previous
	}
}

// know returns the key as it is at a hypothesis's point in the log.
func (s *store) know(h *hypothesis, key string) fact {
	switch {
	case h.revision == lost:
		return fact{key: key}
	case h.revision >= s.compacted && h.revision > 0 && len(s.facts) == 0 && !h.hasFacts():
		return s.stored(key, h.revision)
	}
	f, ok := s.facts[key]
	if !ok {
		f = s.stored(key, max(s.compacted, h.revision))
	}
	fogged := func(r *request) bool { return f.presence == absent && r.index < f.asOf && r.mayDelete(key) }
	for _, r := range slices.Backward(s.fog) {
		if f.presence != absent || r.index >= f.asOf {
			break
		}
		if fogged(r) {
			f = fact{key: key}
		}
	}
	for _, step := range h.pending {
		if step.foggy && fogged(step.request) {
			f = fact{key: key}
		}
		for _, earlier := range step.before {
			if earlier.key == key {
				f = earlier
			}
		}
	}
	return f
}

func (h *hypothesis) hasFacts() bool {
	return slices.ContainsFunc(h.pending, func(s *step) bool { return len(s.before) > 0 || s.foggy })
}

// mayDelete reports whether the request could delete a key without naming it.
func (r *request) mayDelete(key string) bool {
	return len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(p *Path) bool {
		return slices.ContainsFunc(p.Writes, func(w Write) bool {
			return w.Put == nil && (w.Delete == nil || isRange(w.Delete) && w.Delete.Contains([]byte(key)))
		})
	})
}

func isRange(r *entries.KeyRange) bool { return len(r.End) > 0 }

// writersOf returns the keys known to have been put at a hypothesis's revision.
func (s *store) writersOf(h *hypothesis) []string {
	var keys []string
	for _, r := range s.changes(h.revision) {
		keys = append(keys, s.keys[r.key])
	}
	if key, ok := s.writers[h.revision]; ok {
		keys = append(keys, key)
	}
	for _, step := range h.pending {
		for _, f := range step.before {
			if f.modified == h.revision {
				keys = append(keys, f.key)
			}
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return s.know(h, key).modified != h.revision })
}

// learn keeps what a settled step shows.
func (s *store) learn(step *step) {
	for _, f := range step.before {
		if s.facts[f.key] = f; f.modified != 0 {
			s.writers[f.modified] = f.key
		}
	}
	if step.foggy {
		s.fog = append(s.fog, step.request)
	}
	if step.Result == Wrote && step.Revision > s.compacted {
		s.rewind(step.Revision)
	}
	if step.Result == Wrote {
		delete(s.writers, step.Revision)
	}
}
