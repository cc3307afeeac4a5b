package align

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
)

// wroteCompacted holds a path against what is left of a compacted revision.
func (s *store) wroteCompacted(h *hypothesis, r *request, path *model.Path) *step {
	reading := &step{}
	unmatched := s.writersOf(h)
	onlyPuts := true // so far: then each write makes exactly one sub-revision
	for position, w := range path.Writes {
		onlyPuts = onlyPuts && w.Put != nil
		switch {
		case w.Put != nil:
			after, ok := s.putCompacted(h, r, reading, w.Put, unmatched)
			if !ok {
				return nil
			}
			if after.row != nil && onlyPuts && int(after.row.sub) != position {
				reading.Differences = append(reading.Differences, after.row.differs(after.key, "sub-revision"))
			}
			unmatched = slices.DeleteFunc(unmatched, func(key string) bool { return key == after.key })
		case w.IsRevoke() || w.IsRange():
			reading.deletesUnnamed = true
		case s.know(h, string(w.Delete.Key)).presence == present:
			return nil
		default:
			deleted := fact{key: string(w.Delete.Key)}
			if len(path.Writes) == 1 { // or there would be no revision
				deleted.presence = present
			}
			reading.before = append(reading.before, deleted)
		}
	}
	before := func(key string) fact {
		if f := reading.factOn(key); f != nil {
			return *f
		}
		if reading.deletesUnnamed {
			return s.know(h, key).before(r)
		}
		return s.know(h, key)
	}
	if len(unmatched) > 0 || !s.allows(path, before) {
		return nil
	}
	if possible := learnFromCompares(reading, r, path, h.revision); !possible {
		return nil
	}
	return reading
}

// putCompacted holds one put against the keys that its revision is known to have
// written, and returns the fact that it accounts for.
func (s *store) putCompacted(h *hypothesis, r *request, reading *step, put *etcdserverpb.PutRequest, writers []string) (after fact, ok bool) {
	key := string(put.GetKey())
	after = s.know(h, key)
	earlier := fact{key: key}
	leased := put.GetLease() != 0 || put.GetIgnoreLease()
	switch {
	case after.modified != 0 && after.modified != h.revision:
		return after, false
	case after.presence == absent, after.presence == absentOrLeased && !leased:
		// The key should have lasted, so it can only be there under a damaged name.
		i := slices.IndexFunc(writers, func(other string) bool {
			stored := s.know(h, other).row
			return stored != nil && stored.value == s.hash(put.GetValue())
		})
		if i < 0 {
			return after, false
		}
		after = s.know(h, writers[i])
		reading.before = append(reading.before, fact{key: after.key})
	}
	if after.row != nil {
		s.comparePut(reading, put, after.row)
		earlier.presence = present
		if after.row.created == after.row.revision {
			earlier.presence, earlier.asOf = absent, r.index
		}
	}
	reading.confirmed = reading.confirmed || after.modified != 0
	reading.before = append(reading.before, earlier)
	return after, true
}

// learnFromCompares fills in the written keys' earlier state from the compares
// that held. It reports false if one names a revision that was not yet there.
func learnFromCompares(reading *step, r *request, path *model.Path, revision int64) bool {
	for _, condition := range path.Conditions {
		for _, c := range condition.Compares {
			f := reading.factOn(string(c.GetKey()))
			isEquality := c.GetResult() == etcdserverpb.Compare_EQUAL && len(c.GetRangeEnd()) == 0
			if !condition.Hold || f == nil || !isEquality {
				continue
			}
			switch target := c.GetTarget(); {
			case target == etcdserverpb.Compare_VALUE || target == etcdserverpb.Compare_LEASE:
			case model.Operand(c) == 0:
				*f = fact{key: f.key, presence: absent, asOf: r.index}
			case target != etcdserverpb.Compare_VERSION && revision != unknownRevision && model.Operand(c) >= revision:
				return false
			case target == etcdserverpb.Compare_MOD:
				*f = fact{key: f.key, presence: present, modified: model.Operand(c)}
			default:
				f.presence, f.asOf = present, 0
			}
		}
	}
	return true
}
