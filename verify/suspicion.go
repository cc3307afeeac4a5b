package verify

import (
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/timeline"
)

// A lost write leaves a page with what it held at some earlier commit. If that
// page was the key bucket's root or its last leaf, the tree is well-formed, its
// history has no gap, and only the newest revisions are missing. The comparison
// with the whole log shows that, but takes too long to run on every start. So the
// last applied entries are held against the backend's final state, and the whole
// log is read only if they raise a suspicion.
//
// The entries are taken newest first. Unless a later one may have written its
// keys, the state just after an entry is the backend's. Then either its writes are
// there, or it had a reason to change nothing: it may have been refused, or its
// compares lead to a path without writes. Take "put k=b if mod(k) is 7":
//
//	the backend has k=b      it ran, and no earlier entry on k can be judged
//	it has k at revision 9   it lost a race; the entry before it is judged next
//	it has k at revision 7   suspect: it should have run
//	it has k at revision 5   suspect: a client read a revision that the backend lacks
//
// A false suspicion costs only time, as the comparison has the last word. What is
// missed is a loss of nothing but writes that store what was already there.

// suspicion is what the last applied entries show of a backend.
type suspicion struct {
	raised bool
	// unseenRevision is the highest of several above the backend's that clients have
	// read, or 0. That is damage even if the comparison finds none: when the first
	// lost write is older than the log, every txn after it seems to have failed.
	unseenRevision int64
}

// minUnseenRevisions is how many revisions above the backend's it takes to rule out a confused client.
const minUnseenRevisions = 3

func (r *recentEntries) judge() (suspicion, error) {
	keys, err := r.storedKeys()
	if err != nil {
		return suspicion{}, err
	}
	ledger, err := timeline.OpenLedger(r.member, r.backend, r.after)
	if err != nil {
		return suspicion{}, err
	}
	refusable := make([]bool, len(r.requests))
	for i, request := range r.requests {
		refusable[i] = mayBeRefused(ledger, request)
		ledger.Pass(request.index, request.InternalRaftRequest)
	}
	review := newReview(r, keys)
	for i, request := range slices.Backward(r.requests) {
		review.stepBack(request, refusable[i])
	}
	behindOlderMeta, err := r.behindOlderMeta()
	return suspicion{
		raised:         review.suspect || behindOlderMeta || r.leasesDiffer(ledger),
		unseenRevision: r.unseenRevision(review),
	}, err
}

func mayBeRefused(ledger *timeline.Ledger, request recentRequest) bool {
	mayFail := func(path *timeline.Path) bool { return ledger.Accepts(path, nil) != timeline.Yes }
	return ledger.Admits(request.InternalRaftRequest) != timeline.Yes || slices.ContainsFunc(request.paths, mayFail)
}

func (r *recentEntries) leasesDiffer(ledger *timeline.Ledger) bool {
	for id, stored := range r.leases {
		if ledger.HasLease(id) == timeline.AnswerOf(!stored) {
			return true
		}
	}
	return false
}

// behindOlderMeta is no proof: a commit that a crash cut short writes its pages
// over those that only the older tree still uses.
func (r *recentEntries) behindOlderMeta() (bool, error) {
	older := r.backend.DB.Older()
	if older == nil {
		return false, nil
	}
	state, err := older.ReadState()
	return err == nil && state.Revision > r.backend.Revision, err
}

func (r *recentEntries) unseenRevision(review *review) int64 {
	// A log from the cluster's birth has the first lost write, and after a restore
	// clients do remember revisions that are gone.
	if review.sawPut || r.member.Log.First() <= 1 || r.member.Restored() {
		return 0
	}
	explained := func(revision int64) bool {
		lead := revision - r.backend.Revision
		return lead <= 0 || uint64(lead) > r.backend.ConsistentIndex // compacted, or more than entries can have made
	}
	unseen := slices.DeleteFunc(slices.Collect(maps.Keys(review.unseen)), explained)
	if len(unseen) < minUnseenRevisions {
		return 0
	}
	return slices.Max(unseen)
}
