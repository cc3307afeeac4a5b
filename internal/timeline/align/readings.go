package align

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
)

// readings returns each way that a request fits a hypothesis. There is always one.
func (s *store) readings(h *hypothesis, r *request) []*step {
	steps := append(make([]*step, 0, 2), s.madeNoRevision(h, r))
	if len(r.paths) == 0 && h.revision != 1 {
		steps = append(steps, &step{Outcome: Outcome{Result: Wrote, Revision: max(h.revision, 0)}})
	}
	for _, path := range r.paths {
		if reading := s.madeRevision(h, r, path); reading != nil {
			steps = append(steps, reading)
		}
	}
	for _, reading := range steps {
		reading.Index, reading.request = r.index, r
	}
	return steps
}

// outcomeAlone is all that a request shows by itself.
func outcomeAlone(r *request) *Outcome {
	o := &Outcome{Index: r.index, PathNumber: NoPath}
	if len(r.paths) == 1 && !r.mayBeDenied && len(r.rejectable) == 0 {
		o.Path, o.PathNumber = r.paths[0], 0
		if o.Path.HasPut() {
			o.Result = Wrote
		}
	}
	return o
}

// madeNoRevision is one reading for all the ways to change nothing, since no
// earlier entry can tell them apart.
func (s *store) madeNoRevision(h *hypothesis, r *request) *step {
	know := func(key string) fact { return s.know(h, key) }
	writes := func(w model.Write) bool {
		if w.Put != nil || r.findsItsKey {
			return true
		}
		if w.IsRevoke() {
			return false
		}
		hasFirstKey := w.Delete.Contains(w.Delete.Key) && know(string(w.Delete.Key)).presence == present
		return hasFirstKey || (w.IsRange() && s.holdsKeyIn(w.Delete, h.revision))
	}
	var idle []*model.Path
	for _, path := range r.paths {
		if !r.removedItsKey(know) && !slices.ContainsFunc(path.Writes, writes) && s.allows(path, know) {
			idle = append(idle, path)
		}
	}
	mayFail := r.mayBeDenied || slices.ContainsFunc(r.rejectable, func(p *model.Path) bool { return s.allows(p, know) })
	reading := &step{Outcome: Outcome{Result: NoChange, Revision: max(h.revision, 0)}}
	switch {
	case len(idle) == 1 && !mayFail:
		reading.Path = idle[0]
	case len(idle) == 0 && len(r.paths) > 0:
		reading.Result, reading.Unexplained = Rejected, !mayFail
	}
	return reading
}

// madeRevision reads a path as the maker of the hypothesis's revision. Failing
// that, it may be the maker of an older one, at which the walk can go on.
func (s *store) madeRevision(h *hypothesis, r *request, path *model.Path) *step {
	if h.revision != unknownRevision {
		if reading := s.wrote(h, r, path); reading != nil {
			return reading
		}
	}
	for _, w := range path.Writes {
		if w.Put == nil {
			continue
		}
		after := s.know(h, string(w.Put.GetKey()))
		anchored := &hypothesis{revision: after.modified, pending: h.pending}
		if h.revision == unknownRevision && after.modified != 0 {
			return s.wrote(anchored, r, path)
		}
		if after.row != nil && after.modified < h.revision && after.row.value == s.hash(w.Put.GetValue()) {
			reading := s.wrote(anchored, r, path)
			if reading != nil {
				reading.Skipped = h.revision - after.modified
			}
			return reading
		}
	}
	if h.revision == unknownRevision {
		return s.wrote(h, r, path)
	}
	return nil
}

func (s *store) wrote(h *hypothesis, r *request, path *model.Path) (reading *step) {
	switch {
	case len(path.Writes) == 0 || h.revision == 1:
	case h.revision > s.compacted:
		reading = s.wroteStored(h, path)
	default:
		reading = s.wroteCompacted(h, r, path)
	}
	if reading != nil {
		reading.Result = Wrote
		reading.Revision = max(h.revision, 0)
		reading.Path = path
	}
	return reading
}

// wroteStored holds a path against a revision that the backend has in full.
func (s *store) wroteStored(h *hypothesis, path *model.Path) *step {
	next, end := s.changes(h.revision)
	if next == end { // lost with a page
		return &step{}
	}
	reading := &step{confirmed: true}
	for _, w := range path.Writes {
		if w.Put == nil {
			next = s.pastTombstones(w, next, end)
			continue
		}
		if next == end || !s.comparePut(reading, w.Put, s.rows.At(next)) {
			return nil
		}
		next++
	}
	before := func(key string) fact { return s.stored(key, h.revision-1) }
	if next < end { // rows that the path does not explain
		return nil
	}
	if !reading.keyDiffers() && !s.allows(path, before) {
		return nil
	}
	return reading
}

// keyDiffers matters because a damaged key spoils the state that compares are held against.
func (s *step) keyDiffers() bool {
	return slices.ContainsFunc(s.Differences, func(d Difference) bool { return d.What == "key" })
}

func (s *store) deletes(w model.Write, change *row) bool {
	switch {
	case change.version != 0:
		return false
	case w.Delete != nil:
		return w.Delete.Contains([]byte(s.keyOf(change)))
	}
	return change.previous < 0 || s.rows.At(int(change.previous)).lease == w.Revoke
}

// comparePut notes how a row differs from a put. It reports false if the
// row is of another write altogether.
func (s *store) comparePut(reading *step, put *etcdserverpb.PutRequest, stored *row) bool {
	sameKey := s.keyOf(stored) == string(put.GetKey())
	sameValue := stored.value == s.hash(put.GetValue())
	var what string
	switch {
	case stored.version == 0, !sameKey && !sameValue:
		return false
	case !sameKey:
		what = "key"
	case !sameValue && !put.GetIgnoreValue():
		what = "value"
	case !put.GetIgnoreLease() && stored.lease != put.GetLease():
		what = "lease"
	}
	if what != "" {
		reading.Differences = append(reading.Differences, stored.differs(string(put.GetKey()), what))
	}
	if !put.GetIgnoreValue() {
		reading.held = append(reading.held, stored)
	}
	return true
}

func (r *row) differs(key, what string) Difference {
	return Difference{Key: key, What: what, Revision: r.revision, Offset: r.offset}
}
