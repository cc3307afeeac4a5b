package verify

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/timeline"
)

// review holds the last applied entries against the backend's final state, newest first. See suspicion.go.
type review struct {
	// keys is the state just after the entry at hand: a key becomes unknown once an entry may have written it.
	keys *timeline.Keys
	// named has the keys that the entries name, which are all that they ask about.
	named     [][]byte
	newestRow int64
	// values has the hashes of all that the entries put.
	values map[uint64]bool
	// revoked has the leases that a later entry may have ended.
	revoked map[int64]bool

	suspect bool
	// sawPut is set once the backend has some entry's value.
	sawPut bool
	// lowest is then the lowest revision that the entry at hand can have made.
	lowest int64
	// unseen has the revisions above the newest row that compares name.
	unseen map[int64]bool
}

func newReview(r *recentEntries, keys *timeline.Keys) *review {
	v := &review{
		keys: keys, named: r.namedKeys(), newestRow: r.newestRow,
		values: map[uint64]bool{}, revoked: map[int64]bool{}, unseen: map[int64]bool{},
	}
	for _, request := range r.requests {
		for _, path := range request.paths {
			for _, w := range path.Writes {
				v.values[keys.Hash(w.Put.GetValue())] = true
			}
		}
	}
	return v
}

func (v *review) stepBack(request recentRequest, refusable bool) {
	if len(request.paths) == 0 {
		return
	}
	v.lowest--
	for _, c := range comparesOf(request.paths[0]) {
		v.noteRevision(c)
	}
	ran := slices.DeleteFunc(slices.Clone(request.paths), func(path *timeline.Path) bool { return !v.mayHaveWritten(path) })
	idled := slices.ContainsFunc(request.paths, func(path *timeline.Path) bool {
		return len(path.Writes) == 0 && v.keys.Takes(path) != timeline.No
	})
	if len(ran) == 0 && !idled && !refusable {
		v.suspect = true
	}
	for _, path := range ran {
		v.undo(path)
	}
}

// noteRevision looks at the revision that a client had read of a key.
func (v *review) noteRevision(c *etcdserverpb.Compare) {
	if c.GetTarget() != etcdserverpb.Compare_MOD || c.GetResult() != etcdserverpb.Compare_EQUAL {
		return
	}
	read, key := c.GetModRevision(), v.keys.State(c.GetKey())
	if read > v.newestRow {
		v.suspect = true
		v.unseen[read] = true
	}
	if key.Exists == timeline.Yes && key.Modified != 0 && read > key.Modified {
		v.suspect = true
	}
}

// mayHaveWritten reports whether a path has writes, and the keys are as those would leave them.
func (v *review) mayHaveWritten(path *timeline.Path) bool {
	for _, w := range path.Writes {
		if w.Put != nil && !v.mayHavePut(w.Put) {
			return false
		}
		if w.Delete != nil && v.keepsKeyOf(w, path) {
			return false
		}
	}
	return len(path.Writes) > 0
}

func (v *review) mayHavePut(put *etcdserverpb.PutRequest) bool {
	switch key := v.keys.State(put.GetKey()); {
	case key.Exists == timeline.No:
		return v.revoked[put.GetLease()] || put.GetIgnoreLease()
	case key.Exists == timeline.Maybe, put.GetIgnoreValue():
		return true
	default:
		return key.Value == v.keys.Hash(put.GetValue()) || v.isDamagedInPlace(key)
	}
}

// isDamagedInPlace reports whether a row with another value is nonetheless the
// entry's own: it lies just below those of later entries, and no entry has its
// value. No revision is missing then, and values are the business of Options.Deep.
func (v *review) isDamagedInPlace(key *timeline.Key) bool {
	return v.sawPut && key.Modified >= v.lowest && !v.values[key.Value]
}

// keepsKeyOf reports whether a key that a delete covers exists, though its path does not put it again.
func (v *review) keepsKeyOf(del timeline.Write, path *timeline.Path) bool {
	victims, _ := v.keys.Victims(del)
	return slices.ContainsFunc(victims, func(key *timeline.Key) bool {
		putsIt := func(w timeline.Write) bool { return string(w.Put.GetKey()) == key.Name }
		return key.Exists == timeline.Yes && !slices.ContainsFunc(path.Writes, putsIt)
	})
}

// undo forgets what a path may have changed.
func (v *review) undo(path *timeline.Path) {
	for _, w := range path.Writes {
		switch {
		case w.IsRevoke():
			v.revoked[w.Revoke] = true
		case w.Put != nil:
			key := v.keys.State(w.Put.GetKey())
			if key.Exists == timeline.Yes {
				v.sawPut = true
				v.lowest = key.Modified
			}
			v.keys.Set(key, timeline.Key{Exists: timeline.Maybe})
		case len(w.Delete.End) == 0:
			v.keys.Set(v.keys.State(w.Delete.Key), timeline.Key{Exists: timeline.Maybe})
		default:
			for _, name := range v.named {
				if w.Delete.Contains(name) {
					v.keys.Set(v.keys.State(name), timeline.Key{Exists: timeline.Maybe})
				}
			}
		}
	}
}
