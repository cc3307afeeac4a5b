package replay

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

// Uncertain is an entry whose outcome depends on the release that applies it,
// which no file records.
type Uncertain struct {
	Index  uint64
	Reason string
}

func (u *Uncertain) Error() string {
	return fmt.Sprintf("the outcome of entry %d is not certain: %s", u.Index, u.Reason)
}

// releasesDiffer says why an older release might have run a request that failed
// here, or returns "". The linked release is the strictest, so what it runs,
// every release runs.
func (a *Applier) releasesDiffer(request *etcdserverpb.InternalRaftRequest, failure error) string {
	txn := request.GetTxn()
	switch {
	case failure == nil:
	case request.GetAuthRoleGrantPermission() != nil && errors.Is(failure, auth.ErrInvalidAuthMgmt):
		return "it grants an invalid range, which older releases accept"
	case request.GetAuthUserAdd() != nil && errors.Is(failure, auth.ErrNoPasswordUser),
		request.GetAuthUserChangePassword() != nil && errors.Is(failure, auth.ErrNoPasswordUser):
		return "releases differ on this form of password"
	case !writes(txn):
	case errors.Is(failure, mvcc.ErrCompacted), errors.Is(failure, mvcc.ErrFutureRev):
		return "its txn reads a revision that is not there, which older releases check only on the member that received it"
	case errors.Is(failure, etcderrors.ErrNoSpace) && !putsDirectly(txn):
		return "its txn meets the space alarm with only nested puts, which older releases let through"
	case errors.Is(failure, auth.ErrPermissionDenied) && a.oldestRulePermits(request):
		return "its txn fails a permission check that older releases do not make (on prev_kv, a lease, a read or a nested txn)"
	}
	return ""
}

func writes(txn *etcdserverpb.TxnRequest) bool {
	return txn != nil && slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(op *etcdserverpb.RequestOp) bool {
		return op.GetRequestPut() != nil || op.GetRequestDeleteRange() != nil || writes(op.GetRequestTxn())
	})
}

func putsDirectly(txn *etcdserverpb.TxnRequest) bool {
	return slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(op *etcdserverpb.RequestOp) bool { return op.GetRequestPut() != nil })
}

// oldestRulePermits makes only the checks that every release makes on a txn.
func (a *Applier) oldestRulePermits(request *etcdserverpb.InternalRaftRequest) bool {
	user := &auth.AuthInfo{Username: request.GetHeader().GetUsername(), Revision: request.GetHeader().GetAuthRevision()}
	txn := request.GetTxn()
	var denials []error
	for _, compare := range txn.GetCompare() {
		denials = append(denials, a.auth.IsRangePermitted(user, compare.GetKey(), compare.GetRangeEnd()))
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		if put := op.GetRequestPut(); put != nil {
			denials = append(denials, a.auth.IsPutPermitted(user, put.GetKey()))
		}
		if del := op.GetRequestDeleteRange(); del != nil {
			if denials = append(denials, a.auth.IsDeleteRangePermitted(user, del.GetKey(), del.GetRangeEnd())); del.GetPrevKv() {
				denials = append(denials, a.auth.IsRangePermitted(user, del.GetKey(), del.GetRangeEnd()))
			}
		}
	}
	return errors.Join(denials...) == nil
}
