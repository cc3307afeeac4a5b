package timeline

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// joiner is a join in the making.
type joiner struct {
	*Bucket
	// entries are those that can write, with an index above after. dropped are the earlier ones, which a contradiction has cut off.
	entries, dropped []*joinEntry
	after            uint64
	// A point is a place between entries, with the bounds of the store's revision
	// there: points[i] is before entries[i], and points[i+1] after it.
	points []model.Span
	// opening is the revision before the first entry, or 0 if that is not given. It is 1 for an empty store.
	opening int64
	// end is a later point whose revision is given, or is zero. It counts while isAnchored is set.
	end        proof.NamedRevision
	isAnchored bool
	// countsFirst rules out each pin that lies further from the end than the entries between can lead.
	countsFirst bool
	// compactedAt is the last entry that asks to compact to the mark, or 0.
	compactedAt uint64
	markRefuted bool
	// unloggedMark is the mark if no entry asks for it, and otherwise 0.
	unloggedMark int64
	// isContradicted is set if the log and the rows cannot both be right.
	isContradicted bool
	// granted has the entry that first grants each lease, if that ID was new.
	granted map[int64]uint64
	// inLogAfter is a revision after which each is taken to be made by an entry.
	inLogAfter int64
	// depth counts the joins from which these entries were cut off in turn.
	depth int
	// makers is nil until the entries are first pinned.
	makers *makers
	// learned is set when a round has found something new.
	learned bool
	// settled is a state that pinning and counting leave as it is, or nil.
	settled []finding
}

// joinEntry is an entry that can write.
type joinEntry struct {
	*model.Request
	wrote model.Answer
	// path is the one that wrote, once that is known.
	path *model.Path
	// pin is the revision that a row shows the entry to have made, or 0.
	pin int64
}

func newJoiner(m *datadir.Member, bucket *Bucket, after uint64) *joiner {
	j := &joiner{Bucket: bucket, after: after, granted: map[int64]uint64{}}
	if after == 0 && model.StartsAtBirth(m) {
		j.opening = 1
	}
	return j
}

func (j *joiner) add(r *model.Request) {
	switch {
	case r.MayWrite():
		j.entries = append(j.entries, &joinEntry{Request: r})
	case r.Grants != 0 && j.granted[r.Grants] == 0:
		j.granted[r.Grants] = r.Index
	case r.CompactsTo == j.Mark && j.Mark != 0:
		j.compactedAt = r.Index
	}
}

// OpenLedger opens a ledger for a backend that may be older than the log. It then
// assumes that nothing restricted the writes, which proves nothing.
func OpenLedger(m *datadir.Member, logged *proof.Logged, backend *datadir.Backend, after uint64) (*model.Ledger, error) {
	if backend.DB != nil && backend.ConsistentIndex >= after {
		return logged.Changes.OpenLedger(m, model.RowsOf(m, backend), after)
	}
	ledger, err := logged.Changes.OpenLedger(m, model.RowsOf(m, datadir.NewBackend("")), after)
	if err == nil {
		ledger.AssumeUnrestricted()
	}
	return ledger, err
}

// forgetOutcomes leaves of each entry only what it shows by itself.
func (j *joiner) forgetOutcomes() {
	for _, e := range j.entries {
		e.forgetOutcome()
	}
	j.settled, j.makers, j.inLogAfter = nil, nil, model.Endless
	j.points = slices.Repeat([]model.Span{{First: 1, Last: model.Endless}}, len(j.entries)+1)
	if j.countsFirst && j.end.Revision != 0 {
		j.isAnchored = true
		j.count()
	}
}

func (e *joinEntry) forgetOutcome() {
	e.wrote, e.path, e.pin = model.Maybe, nil, 0
	if e.IsOpaque {
		return
	}
	byPath := make([]model.Answer, 0, 2)
	for _, path := range e.Paths {
		runs := min(e.Admitted, path.Accepted(e.HasLease, nil))
		byPath = append(byPath, min(runs, model.AnswerOf(path.HasWrites()), model.OnlyIf(path.HasPut())))
	}
	e.wrote = model.Agreed(byPath)
}

// writingPaths returns the paths that can have made the entry's revision. The caller must not change the result.
func (e *joinEntry) writingPaths() []*model.Path {
	if i := slices.Index(e.Paths, e.path); i >= 0 {
		return e.Paths[i : i+1]
	}
	if isGuardedWrite := len(e.Paths) == 2 && !e.Paths[1].HasWrites(); isGuardedWrite {
		return e.Paths[:1]
	}
	return slices.DeleteFunc(slices.Clone(e.Paths), func(p *model.Path) bool { return !p.HasWrites() })
}

// ways returns paths that together have every write that the entry is known to name.
func (e *joinEntry) ways() []*model.Path {
	if e.AnyWay != nil {
		return []*model.Path{e.AnyWay}
	}
	return e.Paths
}
