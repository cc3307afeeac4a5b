package inspect

import (
	"iter"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// EntryFilter selects entries. Its zero value selects all that are in force.
type EntryFilter struct {
	// From and To bound the index, and include their ends. A To of 0 is open.
	From, To uint64
	Kinds    []entries.Kind
	// Keys selects the requests that name one of these keys, in any op or compare.
	Keys *entries.KeyRange
	// User selects by sender. The empty name is that of requests without one.
	User *string
	// Overwritten adds the entries that were replaced. The order is then as written.
	Overwritten bool
	// Limit, unless it is 0, ends the listing after so many entries.
	Limit uint64
}

func (f *EntryFilter) matches(e *entries.Entry) bool {
	otherKind := len(f.Kinds) > 0 && !slices.Contains(f.Kinds, e.Kind)
	otherUser := f.User != nil && *f.User != string(e.User)
	if otherKind || otherUser {
		return false
	}
	found := f.Keys == nil
	if !found {
		e.Ops(func(op entries.Op) { found = found || op.Overlaps(*f.Keys) })
	}
	return found
}

// Entries yields the selected entries. Each is valid until the next.
func Entries(m *datadir.Member, f EntryFilter) iter.Seq2[*entries.Entry, error] {
	return func(yield func(*entries.Entry, error) bool) {
		var e entries.Entry
		var count uint64
		for raw, err := range f.candidates(m) {
			if err != nil {
				yield(nil, err)
				return
			}
			e.Decode(raw)
			if !f.matches(&e) {
				continue
			}
			count++
			if !yield(&e, nil) || count == f.Limit {
				return
			}
		}
	}
}

func (f *EntryFilter) last() uint64 {
	if f.To == 0 {
		return math.MaxUint64
	}
	return f.To
}

// eventKinds are those of which datadir keeps every entry as an Event.
var eventKinds = []entries.Kind{entries.ConfChange, entries.ClusterVersionSet, entries.ClusterMemberAttrSet, entries.DowngradeInfoSet, entries.Unknown}

// indexed reports whether the member's events say where the selected entries are.
func (f *EntryFilter) indexed() bool {
	other := func(kind entries.Kind) bool { return !slices.Contains(eventKinds, kind) }
	return len(f.Kinds) > 0 && !f.Overwritten && !slices.ContainsFunc(f.Kinds, other)
}

// nearby is a distance that is cheaper to read across than to seek over.
const nearby = 2048

func (f *EntryFilter) candidates(m *datadir.Member) iter.Seq2[*wal.Entry, error] {
	if f.Overwritten {
		return m.Log.Written(f.From, f.last())
	}
	if !f.indexed() {
		return m.Log.Entries(f.From, f.last())
	}
	var runs []span
	for _, event := range m.EventsIn(max(f.From, 1)-1, f.last()) {
		switch n := len(runs); {
		case !slices.Contains(f.Kinds, event.Kind):
		case n > 0 && event.Index-runs[n-1].last < nearby:
			runs[n-1].last = event.Index
		default:
			runs = append(runs, span{event.Index, event.Index})
		}
	}
	return func(yield func(*wal.Entry, error) bool) {
		for _, run := range runs {
			for raw, err := range m.Log.Entries(run.first, run.last) {
				if !yield(raw, err) {
					return
				}
			}
		}
	}
}

// span is the indexes from first to last.
type span struct{ first, last uint64 }
