package apply

import (
	"context"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	etcdtxn "go.etcd.io/etcd/server/v3/etcdserver/txn"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

// effect is what a request would store if no process objected to it.
type effect int

const (
	noEffect effect = iota
	// newRevision puts or deletes keys.
	newRevision
	// otherRows changes leases, alarms, auth or the compaction mark alone.
	otherRows
)

func effectIf(changes bool, e effect) effect {
	if changes {
		return e
	}
	return noEffect
}

func (a *Applier) effectOf(request *etcdserverpb.InternalRaftRequest) effect {
	txn := asTxn(request)
	switch {
	case txn != nil:
		return effectIf(a.wouldWrite(undated(txn), a.lessor), newRevision)
	case request.GetLeaseRevoke() != nil:
		held := a.lessor.Lookup(lease.LeaseID(request.GetLeaseRevoke().GetID()))
		if held != nil && len(held.Keys()) > 0 {
			return newRevision
		}
		return effectIf(held != nil, otherRows)
	case request.GetLeaseGrant() != nil:
		grant := request.GetLeaseGrant()
		mayBeFree := isForgettable(grant.GetID()) || a.lessor.Lookup(lease.LeaseID(grant.GetID())) == nil
		return effectIf(mayBeFree && grant.GetTTL() <= lease.MaxLeaseTTL, otherRows)
	case request.GetCompaction() != nil:
		revision := request.GetCompaction().GetRevision()
		return effectIf(revision > a.kv.FirstRev() && revision <= a.Revision(), otherRows)
	case request.GetAuthRoleGrantPermission() != nil:
		_, err := a.auth.RoleGet(&etcdserverpb.AuthRoleGetRequest{Role: request.GetAuthRoleGrantPermission().GetName()})
		return effectIf(err == nil, otherRows)
	case request.GetAuthUserAdd() != nil:
		return effectIf(a.user(request.GetAuthUserAdd().GetName()) == nil, otherRows)
	case request.GetAuthUserChangePassword() != nil:
		return effectIf(a.user(request.GetAuthUserChangePassword().GetName()) != nil, otherRows)
	default:
		return otherRows
	}
}

// wouldWrite runs a txn with etcd's own code, on a store that drops its writes.
func (a *Applier) wouldWrite(txn *etcdserverpb.TxnRequest, lessor lease.Lessor) bool {
	store := &dryStore{KV: a.kv}
	_, _, err := etcdtxn.Txn(context.Background(), zap.NewNop(), txn, false, store, lessor, true)
	return err == nil && store.wrote
}

type dryStore struct {
	mvcc.KV
	wrote bool
}

func (s *dryStore) Write(trace *traceutil.Trace) mvcc.TxnWrite {
	return dryWrite{mvcc.NewReadOnlyTxnWrite(s.Read(mvcc.SharedBufReadTxMode, trace)), s}
}

type dryWrite struct {
	mvcc.TxnWrite
	store *dryStore
}

func (w dryWrite) Put(_, _ []byte, _ lease.LeaseID) int64 {
	w.store.wrote = true
	return w.Rev()
}

func (w dryWrite) DeleteRange(key, end []byte) (deleted, revision int64) {
	if hasKeys(w, key, end) {
		w.store.wrote = true
	}
	return 0, w.Rev()
}

func hasKeys(view mvcc.ReadView, key, end []byte) bool {
	found, err := view.Range(context.Background(), key, end, mvcc.RangeOptions{Limit: 1})
	return err != nil || len(found.KVs) > 0
}
