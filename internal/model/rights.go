package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/release"
)

// Right is a permission that the sender of a request needs while auth is on.
type Right struct {
	Access authpb.Permission_Type
	// Keys are those concerned, unless Lease is set. Then they are the keys of that lease.
	Keys  entries.KeyRange
	Lease int64
	// Unless holds the differences that each skip the check.
	Unless release.Differences
}

// EachRight visits those that a put, a delete or a txn needs. A txn needs those of both branches.
func EachRight(r *etcdserverpb.InternalRaftRequest, visit func(Right)) {
	need := rightsVisitor(visit)
	switch {
	case r.GetPut() != nil:
		need.put(r.GetPut(), 0, 0)
	case r.GetDeleteRange() != nil:
		need.deleteRange(r.GetDeleteRange(), 0)
	default:
		need.txn(r.GetTxn(), 0)
	}
}

type rightsVisitor func(Right)

func (need rightsVisitor) keys(access authpb.Permission_Type, key, end []byte, unless release.Differences) {
	need(Right{Access: access, Keys: entries.KeyRange{Key: key, End: end}, Unless: unless})
}

func (need rightsVisitor) put(put *etcdserverpb.PutRequest, unless, optionsUnless release.Differences) {
	need.keys(authpb.Permission_WRITE, put.GetKey(), nil, unless)
	if put.GetPrevKv() {
		need.keys(authpb.Permission_READ, put.GetKey(), nil, unless|optionsUnless)
	}
	if put.GetLease() != 0 {
		need(Right{Access: authpb.Permission_WRITE, Lease: put.GetLease(), Unless: unless | optionsUnless})
	}
}

func (need rightsVisitor) deleteRange(del *etcdserverpb.DeleteRangeRequest, unless release.Differences) {
	need.keys(authpb.Permission_WRITE, del.GetKey(), del.GetRangeEnd(), unless)
	if del.GetPrevKv() {
		need.keys(authpb.Permission_READ, del.GetKey(), del.GetRangeEnd(), unless)
	}
}

func (need rightsVisitor) txn(txn *etcdserverpb.TxnRequest, unless release.Differences) {
	for _, compare := range txn.GetCompare() {
		need.keys(authpb.Permission_READ, compare.GetKey(), compare.GetRangeEnd(), unless)
	}
	readsUnless := release.DropsTxnReads
	if isNested := unless.Has(release.SkipsNestedAuth); isNested {
		readsUnless = unless
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		switch op := op.GetRequest().(type) {
		case *etcdserverpb.RequestOp_RequestRange:
			need.keys(authpb.Permission_READ, op.RequestRange.GetKey(), op.RequestRange.GetRangeEnd(), readsUnless)
		case *etcdserverpb.RequestOp_RequestPut:
			need.put(op.RequestPut, unless, release.SkipsPutOptionAuth)
		case *etcdserverpb.RequestOp_RequestDeleteRange:
			need.deleteRange(op.RequestDeleteRange, unless)
		case *etcdserverpb.RequestOp_RequestTxn:
			need.txn(op.RequestTxn, release.SkipsNestedAuth)
		}
	}
}
