package timeline

import (
	"context"
	"sort"
	"sync"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A change has a member judged before and after, and mostly leaves the old entries as they were.
// So one check's outcomes are the best witness for the next: they spare a join, and they still
// place the entries whose rows the change has compacted away. The judge tests them like any other.

// memory is the outcomes with which a member's db was last proved.
type memory struct {
	// after is the entry from which on the log was unbroken.
	after    uint64
	outcomes []proof.Outcome
}

type memoriesKey struct{}

// Remember returns a context in which [Check] begins with what its last proof of the same member showed.
func Remember(ctx context.Context) context.Context {
	return context.WithValue(ctx, memoriesKey{}, &memories{of: map[snapdb.ID]memory{}})
}

type memories struct {
	mutex sync.Mutex
	of    map[snapdb.ID]memory
}

// memoriesOf returns nil if there is nothing to remember, or nowhere.
func memoriesOf(m *datadir.Member) *memories {
	all, _ := m.Context().Value(memoriesKey{}).(*memories)
	if m.Log == nil {
		return nil
	}
	return all
}

func (all *memories) keep(m *datadir.Member, db *datadir.Backend, outcomes []proof.Outcome) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.of[m.ID()] = memory{m.Log.UnbrokenFrom(db.ConsistentIndex), outcomes}
}

// recall returns the outcomes up to a db's index. It returns none unless they span all entries below
// its mark, where the judge compares only as far as a witness goes. It may be called on nil.
func (all *memories) recall(m *datadir.Member, db *datadir.Backend) []proof.Outcome {
	if all == nil {
		return nil
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	known := all.of[m.ID()]
	count := sort.Search(len(known.outcomes), func(i int) bool { return known.outcomes[i].Index > db.ConsistentIndex })
	if count == 0 || known.after > m.Log.UnbrokenFrom(db.ConsistentIndex) || known.outcomes[count-1].Revision < db.Compacted() {
		return nil
	}
	return known.outcomes[:count]
}
