package align

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// What a reading scores.
const (
	// confirmed is for the key and revision that the files expect, and again for the value.
	confirmed = 1
	// otherValue and otherKey admit damage, but only when nothing else fits.
	otherValue = -2
	otherKey   = -2
	// A request can fail for a reason that it shows, or rarely for one that it
	// does not: an alarm, or auth that changed under it.
	failedWithReason    = -1
	failedWithoutReason = -3
	// futureCompare is a failed compare with a revision that its client cannot have seen.
	futureCompare = -1
)

// readings returns each way that a request fits a hypothesis. There is always one.
func (s *store) readings(h *hypothesis, r *request) []*step {
	if h.revision == lost {
		return []*step{blindReading(r)}
	}
	var steps []*step
	add := func(reading *step, result Result, path *Path) {
		if reading != nil {
			reading.request = r
			reading.Index, reading.Result, reading.Revision, reading.Path = r.index, result, h.revision, path
			steps = append(steps, reading)
		}
	}
	for _, path := range r.paths {
		switch {
		case len(path.Writes) == 0 || h.revision <= 1:
		case h.revision > s.compacted:
			add(s.wroteStored(h, path), Wrote, path)
		default:
			add(s.wroteCompacted(h, r, path), Wrote, path)
		}
		add(s.changedNothing(h, path), NoChange, path)
	}
	switch {
	case len(r.paths) == 0:
		if h.revision > 1 {
			add(&step{foggy: h.revision <= s.compacted}, Wrote, nil)
		}
		add(&step{}, NoChange, nil)
	case slices.ContainsFunc(steps, func(s *step) bool { return s.Result == NoChange && s.score >= failedWithReason }):
		// Failing would look the same, and is less likely.
	case r.mayFail:
		add(&step{score: failedWithReason}, Rejected, nil)
	default:
		add(&step{score: failedWithoutReason, Outcome: Outcome{Unexplained: true}}, Rejected, nil)
	}
	return steps
}

// blindReading is all that a request shows by itself.
func blindReading(r *request) *step {
	reading := &step{Outcome: Outcome{Index: r.index}, request: r}
	if len(r.paths) == 1 {
		if reading.Path = r.paths[0]; !r.mayFail && slices.ContainsFunc(reading.Path.Writes, func(w Write) bool { return w.Put != nil }) {
			reading.Result = Wrote
		}
	}
	return reading
}

func (s *store) changedNothing(h *hypothesis, path *Path) *step {
	know := func(key string) fact { return s.know(h, key) }
	for _, w := range path.Writes {
		if w.Put != nil || w.Delete != nil && know(string(w.Delete.Key)).presence == present && w.Delete.Contains(w.Delete.Key) {
			return nil
		}
	}
	if !s.allows(path, know) {
		return nil
	}
	reading := &step{}
	for _, condition := range path.Conditions {
		for _, c := range condition.Compares {
			if modified := know(string(c.GetKey())).modified; isModEquals(c) && modified != 0 && c.GetModRevision() > modified {
				reading.score = futureCompare
			}
		}
	}
	return reading
}

// wroteStored holds a path against a revision that the backend has in full.
func (s *store) wroteStored(h *hypothesis, path *Path) *step {
	before := func(key string) fact { return s.stored(key, h.revision-1) }
	changes := s.changes(h.revision)
	if len(changes) == 0 { // lost with a page
		return &step{}
	}
	reading := &step{score: confirmed}
	for _, w := range path.Writes {
		if w.Put == nil {
			for len(changes) > 0 && s.deletes(w, &changes[0]) {
				changes, reading.score = changes[1:], 2*confirmed
			}
			continue
		}
		if len(changes) == 0 || changes[0].version == 0 {
			return nil
		}
		s.comparePut(reading, w.Put, &changes[0])
		changes = changes[1:]
	}
	// A damaged key spoils the state that the compares would be held against.
	keyDiffers := slices.ContainsFunc(reading.Differences, func(d Difference) bool { return d.What == "key" })
	if len(changes) > 0 || !keyDiffers && !s.allows(path, before) {
		return nil
	}
	return reading
}

func (s *store) deletes(w Write, change *record) bool {
	switch {
	case change.version != 0:
		return false
	case w.Delete != nil:
		return w.Delete.Contains([]byte(s.keys[change.key]))
	}
	return change.previous < 0 || s.records[change.previous].lease == w.Revoke
}

func (s *store) comparePut(reading *step, put *etcdserverpb.PutRequest, stored *record) {
	differs := func(what string, score int) {
		reading.Differences = append(reading.Differences, Difference{string(put.GetKey()), what, stored.offset})
		reading.score = min(reading.score, confirmed) + score
	}
	sameValue := put.GetIgnoreValue() || stored.value == s.hash(put.GetValue())
	if !put.GetIgnoreValue() {
		reading.Compared++
	}
	switch {
	case s.keys[stored.key] != string(put.GetKey()) && !sameValue: // another write altogether
		differs("key", -2*margin)
	case s.keys[stored.key] != string(put.GetKey()):
		differs("key", otherKey)
	case !sameValue:
		differs("value", otherValue)
	case !put.GetIgnoreLease() && stored.lease != put.GetLease():
		differs("lease", otherValue)
	case len(reading.Differences) == 0:
		reading.score = 2 * confirmed
	}
}

// wroteCompacted holds a path against what is left of a compacted revision.
func (s *store) wroteCompacted(h *hypothesis, r *request, path *Path) *step {
	reading, unmatched := &step{}, s.writersOf(h)
	for _, w := range path.Writes {
		switch {
		case w.Put != nil:
			key := string(w.Put.GetKey())
			if !s.putCompacted(h, r, reading, w.Put) {
				return nil
			}
			unmatched = slices.DeleteFunc(unmatched, func(other string) bool { return other == key })
		case w.Delete == nil || isRange(w.Delete):
			reading.foggy = true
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
		if i := slices.IndexFunc(reading.before, func(f fact) bool { return f.key == key }); i >= 0 {
			return reading.before[i]
		}
		if f := s.know(h, key); f.presence == present || !reading.foggy {
			return f
		}
		return fact{key: key}
	}
	if len(unmatched) > 0 || !s.allows(path, before) || !learnFromCompares(reading, r, path, h.revision) {
		return nil
	}
	return reading
}

func (s *store) putCompacted(h *hypothesis, r *request, reading *step, put *etcdserverpb.PutRequest) bool {
	after := s.know(h, string(put.GetKey()))
	earlier := fact{key: after.key}
	switch {
	case after.presence == absent || after.modified != 0 && after.modified != h.revision:
		return false
	case after.record != nil:
		reading.score = max(reading.score, confirmed)
		s.comparePut(reading, put, after.record)
		if earlier.presence = present; after.record.version == 1 {
			earlier.presence, earlier.asOf = absent, r.index
		}
	case after.modified != 0 && len(reading.Differences) == 0:
		reading.score = 2 * confirmed
	}
	reading.before = append(reading.before, earlier)
	return true
}

// learnFromCompares fills in the written keys' earlier state from the compares
// that held. It reports false if one names a revision that was not yet there.
func learnFromCompares(reading *step, r *request, path *Path, revision int64) bool {
	for _, condition := range path.Conditions {
		for _, c := range condition.Compares {
			i := slices.IndexFunc(reading.before, func(f fact) bool { return f.key == string(c.GetKey()) })
			if !condition.Hold || i < 0 || len(c.GetRangeEnd()) > 0 || c.GetResult() != etcdserverpb.Compare_EQUAL {
				continue
			}
			switch f, target := &reading.before[i], c.GetTarget(); {
			case target == etcdserverpb.Compare_VALUE || target == etcdserverpb.Compare_LEASE:
			case operand(c) == 0:
				f.presence, f.asOf = absent, r.index
			case target != etcdserverpb.Compare_VERSION && operand(c) >= revision:
				return false
			case target == etcdserverpb.Compare_MOD:
				f.presence, f.modified = present, operand(c)
			default:
				f.presence = present
			}
		}
	}
	return true
}

func isModEquals(c *etcdserverpb.Compare) bool {
	return c.GetTarget() == etcdserverpb.Compare_MOD && c.GetResult() == etcdserverpb.Compare_EQUAL && len(c.GetRangeEnd()) == 0
}

// operand is the number that a compare is against. Only one of these is set.
func operand(c *etcdserverpb.Compare) int64 {
	return cmp.Or(c.GetModRevision(), c.GetCreateRevision(), c.GetVersion(), c.GetLease())
}

// allows reports whether what is known of the keys leaves the path open.
func (s *store) allows(path *Path, know func(string) fact) bool {
	for _, condition := range path.Conditions {
		allHold, oneFails := true, false
		for _, c := range condition.Compares {
			holds, sure := s.evaluate(c, know(string(c.GetKey())))
			allHold, oneFails = allHold && sure && holds, oneFails || sure && !holds
		}
		if condition.Hold && oneFails || !condition.Hold && allHold {
			return false
		}
	}
	return true
}

func (s *store) evaluate(c *etcdserverpb.Compare, f fact) (holds, sure bool) {
	target, result := c.GetTarget(), c.GetResult()
	var order int
	switch {
	case len(c.GetRangeEnd()) > 0 || f.presence == unsure:
		return false, false
	case f.presence == absent && target == etcdserverpb.Compare_VALUE:
		return false, true
	case f.presence == absent:
		order = cmp.Compare(0, operand(c))
	case target == etcdserverpb.Compare_MOD && f.modified != 0:
		order = cmp.Compare(f.modified, operand(c))
	case f.record == nil && operand(c) == 0 && target != etcdserverpb.Compare_VALUE && target != etcdserverpb.Compare_LEASE:
		order = 1
	case f.record == nil:
		return false, false
	case target == etcdserverpb.Compare_VALUE: // a hash has no order
		same := f.record.value == s.hash(c.GetValue())
		return same == (result == etcdserverpb.Compare_EQUAL) && (same || result == etcdserverpb.Compare_NOT_EQUAL),
			same || result == etcdserverpb.Compare_EQUAL || result == etcdserverpb.Compare_NOT_EQUAL
	case target == etcdserverpb.Compare_CREATE:
		order = cmp.Compare(f.record.created, operand(c))
	case target == etcdserverpb.Compare_VERSION:
		order = cmp.Compare(int64(f.record.version), operand(c))
	default:
		order = cmp.Compare(f.record.lease, operand(c))
	}
	return Satisfies(result, order), true
}

// Satisfies reports whether a compare holds, given how the stored side orders
// against the compare's own.
func Satisfies(result etcdserverpb.Compare_CompareResult, order int) bool {
	switch result {
	case etcdserverpb.Compare_EQUAL:
		return order == 0
	case etcdserverpb.Compare_NOT_EQUAL:
		return order != 0
	case etcdserverpb.Compare_GREATER:
		return order > 0
	default:
		return order < 0
	}
}
