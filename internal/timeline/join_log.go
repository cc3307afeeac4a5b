package timeline

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// joiner is a join in the making.
type joiner struct {
	*Bucket
	// entries are those that can write, with an index above after.
	entries []*joinEntry
	after   uint64
	// A point is a place between entries, with the bounds of the store's revision
	// there: points[i] is before entries[i], and points[i+1] after it.
	points []model.Span
	// fromBirth is set while the entries begin with an empty store.
	fromBirth bool
	// compactedAt is the last entry that asks to compact to the mark, or 0.
	compactedAt uint64
	markRefuted bool
	// markIsUnlogged is set if the backend has the mark, and no entry up to its index asks for it.
	markIsUnlogged bool
	// anchored is set where the backend's revision has to do in place of a pin.
	anchored bool

	// granted has the entry that first grants each lease, if that ID was new.
	granted map[int64]uint64
	// learned is set when a round has found something new.
	learned bool
	// settled is a state that pinning and counting leave as it is, or nil.
	settled []finding
}

// joinEntry is an entry that can write.
type joinEntry struct {
	index uint64
	// paths is empty for a request that cannot be followed.
	paths    []*model.Path
	admitted model.Answer
	// leases has the ledger's word on those that the request names.
	leases map[int64]model.Answer

	wrote model.Answer
	// path is the one that wrote, once that is known.
	path *model.Path
	// pin is the revision that a row shows the entry to have made, or 0.
	pin int64
}

func (j *joiner) load(m *datadir.Member, upTo uint64) error {
	j.granted = map[int64]uint64{}
	if m.Log == nil {
		return nil
	}
	j.after = m.Log.UnbrokenFrom(upTo)
	j.fromBirth = j.after == 0 && model.StartsAtBirth(m)
	ledger, err := OpenLedgerOrGuess(m, j.Backend, j.after)
	if err != nil {
		return err
	}
	err = model.EachEntry(m.Log, j.after, upTo, func(e *entries.Entry) {
		switch {
		case model.MayWrite(e.Kind):
			j.add(e.Index, e.Request(), ledger)
		case e.Kind == entries.LeaseGrant:
			j.addGrant(e.Index, e.Request(), ledger)
		case e.Kind == entries.Compaction && e.Request().GetCompaction().GetRevision() == j.Mark:
			j.compactedAt = e.Index
		}
		ledger.PassEntry(e)
	})
	j.markIsUnlogged = j.compactedAt == 0 && j.Backend.ScheduledCompaction == j.Mark && j.Backend.ConsistentIndex <= upTo
	return err
}

// OpenLedgerOrGuess is OpenLedger for a backend that may be older than the log.
// It then assumes that nothing restricted the writes, which proves nothing.
func OpenLedgerOrGuess(m *datadir.Member, backend *datadir.Backend, after uint64) (*model.Ledger, error) {
	if backend.DB != nil && backend.ConsistentIndex >= after {
		return model.OpenLedger(m, backend, after)
	}
	ledger, err := model.OpenLedger(m, datadir.NewBackend(""), after)
	if err == nil {
		ledger.AssumeUnrestricted()
	}
	return ledger, err
}

func (j *joiner) add(index uint64, request *etcdserverpb.InternalRaftRequest, ledger *model.Ledger) {
	paths, followed := model.Paths(request)
	if request != nil && followed && len(paths) == 0 {
		return
	}
	e := &joinEntry{index: index, paths: paths, admitted: ledger.Admits(request)}
	for _, path := range paths {
		for i, w := range path.Writes {
			if lease := w.Revoke + w.Put.GetLease(); lease != 0 {
				e.noteLease(lease, ledger.HasLease(lease))
			}
			path.Writes[i].ValueHash = model.Hash(w.Put.GetValue())
		}
	}
	// The values are too large to keep. Paths may share a put, so all are hashed first.
	for _, path := range paths {
		for _, w := range path.Writes {
			if w.Put != nil {
				w.Put.Value = nil
			}
		}
	}
	j.entries = append(j.entries, e)
}

func (e *joinEntry) noteLease(id int64, exists model.Answer) {
	if e.leases == nil {
		e.leases = map[int64]model.Answer{}
	}
	e.leases[id] = exists
}

func (j *joiner) addGrant(index uint64, request *etcdserverpb.InternalRaftRequest, ledger *model.Ledger) {
	id := request.GetLeaseGrant().GetID()
	isNew := ledger.HasLease(id) == model.No || model.ServerChoseID(request)
	if isNew && j.granted[id] == 0 {
		j.granted[id] = index
	}
}

// forgetOutcomes leaves of each entry only what it shows by itself.
func (j *joiner) forgetOutcomes() {
	for _, e := range j.entries {
		e.wrote, e.path, e.pin = e.writesAlone(), nil, 0
	}
	j.settled = nil
	j.points = slices.Repeat([]model.Span{{First: 1, Last: model.Endless}}, len(j.entries)+1)
}

// writesAlone says whether the entry writes, whatever the keys are.
func (e *joinEntry) writesAlone() model.Answer {
	if len(e.paths) == 0 {
		return model.Maybe
	}
	var byPath []model.Answer
	for _, path := range e.paths {
		runs := min(e.admitted, path.Accepted(e.hasLease, nil))
		byPath = append(byPath, min(runs, model.AnswerOf(path.HasWrites()), model.OnlyIf(path.HasPut())))
	}
	return model.Agreed(byPath)
}

func (e *joinEntry) hasLease(id int64) model.Answer { return e.leases[id] }

// writingPaths returns the paths that can have made the entry's revision.
func (e *joinEntry) writingPaths() []*model.Path {
	if e.path != nil {
		return []*model.Path{e.path}
	}
	return slices.DeleteFunc(slices.Clone(e.paths), func(p *model.Path) bool { return !p.HasWrites() })
}
