package align

import (
	"sort"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// Compaction is a logged request to compact.
type Compaction struct {
	Index    uint64
	Revision int64
	// Admitted says whether alarms let it through.
	Admitted model.Answer
}

// forward is what a pass from the oldest entry notes for the walk backward.
type forward struct {
	ledger *model.Ledger
	// refusable has the writes that auth or an alarm may have refused. Even a sure
	// No counts only as that, since it may rest on rows of a damaged backend.
	refusable map[uint64]bool
	// leases has the grants and revocations of each lease, oldest first.
	leases      map[int64][]leaseChange
	present     *presentKeys
	compactions []Compaction
}

// leaseChange is an entry, and whether its lease existed just before it.
type leaseChange struct {
	index   uint64
	existed model.Answer
}

// pass notes an entry, and moves the ledger past it.
func (f *forward) pass(e *entries.Entry) {
	f.note(e)
	f.present.pass(e, f.ledger)
	f.ledger.PassEntry(e)
}

func (f *forward) note(e *entries.Entry) {
	switch e.Kind {
	case entries.Compaction:
		r := e.Request()
		f.compactions = append(f.compactions, Compaction{e.Index, r.GetCompaction().GetRevision(), f.ledger.Admits(r)})
	case entries.LeaseGrant:
		f.noteLease(e.Index, e.Request().GetLeaseGrant().GetID())
	case entries.LeaseRevoke:
		f.noteLease(e.Index, e.Request().GetLeaseRevoke().GetID())
		f.noteWrite(e)
	case entries.Put, entries.DeleteRange, entries.Txn:
		f.noteWrite(e)
	default:
	}
}

func (f *forward) noteWrite(e *entries.Entry) {
	if !f.ledger.Unrestricted() && f.ledger.Admits(e.Request()) != model.Yes {
		f.refusable[e.Index] = true
	}
}

func (f *forward) noteLease(index uint64, id int64) {
	f.leases[id] = append(f.leases[id], leaseChange{index, f.ledger.HasLease(id)})
}

// hadLease says whether an entry found a lease.
func (f *forward) hadLease(index uint64, id int64) model.Answer {
	changes := f.leases[id]
	next := sort.Search(len(changes), func(i int) bool { return changes[i].index >= index })
	if next == len(changes) {
		return f.ledger.HasLease(id)
	}
	return changes[next].existed
}

// request returns an entry with what is known ahead of it, or nil if it cannot write.
func (f *forward) request(e loggedEntry) *request {
	r := newRequest(e.index, e.request)
	if r == nil {
		return nil
	}
	r.mayBeDenied = f.refusable[e.index] || model.ReadsRevision(e.request.GetTxn())
	r.findsItsKey = f.present.found[e.index]
	hasLease := func(id int64) model.Answer { return f.hadLease(e.index, id) }
	for _, path := range r.paths {
		if path.Accepted(hasLease, nil) != model.Yes {
			r.rejectable = append(r.rejectable, path)
		}
	}
	return r
}
