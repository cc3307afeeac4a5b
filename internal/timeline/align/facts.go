package align

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
)

// maxRangeDeletes bounds the range deletes that one look-up of a key goes through.
const maxRangeDeletes = 64

// presence is whether a key exists at some point.
type presence int8

const (
	unsure presence = iota
	absent
	// absentOrLeased is a key that is gone later, though only a revocation came between.
	absentOrLeased
	present
)

// fact is what is known of one key at one point of the log.
type fact struct {
	key      string
	presence presence
	modified int64 // 0 if not known
	row      *row  // nil if the backend no longer has this version
	// asOf is the entry at which the key was seen to be absent.
	asOf uint64
}

// settled is what the entries that the walk has passed show of the keys below
// the compaction.
type settled struct {
	facts map[string]fact
	// writers has a key that a compare shows to be modified at a revision.
	writers map[int64]string
	// rangeDeletes are the requests that may have deleted ranges, and revocation is
	// the last one passed that may have deleted a lease's keys.
	rangeDeletes []*request
	revocation   *request
}

// learn keeps what a settled step shows.
func (s *settled) learn(step *step) {
	for _, f := range step.before {
		s.facts[f.key] = f
		if f.modified != 0 {
			s.writers[f.modified] = f.key
		}
	}
	switch {
	case !step.deletesUnnamed:
	case step.request.revokes():
		s.revocation = step.request
	default:
		s.rangeDeletes = append(s.rangeDeletes, step.request)
	}
	if step.Result == Wrote {
		delete(s.writers, step.Revision)
	}
}

// know returns the key as it is at a hypothesis's point in the log.
func (s *store) know(h *hypothesis, key string) fact {
	if h.revision >= s.compacted {
		return s.stored(key, h.revision)
	}
	f, ok := s.facts[key]
	if !ok {
		f = s.stored(key, s.compacted)
	}
	if s.revocation != nil {
		f = f.before(s.revocation)
	}
	for i, r := range slices.Backward(s.rangeDeletes) {
		if r.index >= f.asOf {
			break
		}
		f = f.before(r)
		if len(s.rangeDeletes)-i > maxRangeDeletes {
			f = fact{key: key}
		}
	}
	for _, step := range h.pending {
		if step.deletesUnnamed {
			f = f.before(step.request)
		}
		if earlier := step.factOn(key); earlier != nil {
			f = *earlier
		}
	}
	return f
}

// before returns what is left of a fact ahead of a request that may have
// deleted keys without naming them.
func (f fact) before(r *request) fact {
	switch {
	case r.index >= f.asOf:
	case r.revokes():
		f.presence = absentOrLeased
	case r.mayDeleteInRange(f.key):
		return fact{key: f.key}
	}
	return f
}

func (r *request) revokes() bool {
	return len(r.paths) == 1 && r.paths[0].Writes[0].IsRevoke()
}

func (r *request) mayDeleteInRange(key string) bool {
	return len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(p *model.Path) bool {
		return slices.ContainsFunc(p.Writes, func(w model.Write) bool {
			return w.IsRange() && w.Delete.Contains([]byte(key))
		})
	})
}

// writersOf returns the keys known to have been put at a hypothesis's revision.
func (s *store) writersOf(h *hypothesis) []string {
	if h.revision == unknownRevision {
		return nil
	}
	keys := s.keysPutAt(h.revision)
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
