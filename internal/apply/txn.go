package apply

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// asTxn returns a put, a delete or a txn as a txn, and nil for other requests.
func asTxn(request *etcdserverpb.InternalRaftRequest) *etcdserverpb.TxnRequest {
	var op etcdserverpb.RequestOp
	switch {
	case request.GetPut() != nil:
		op.Request = &etcdserverpb.RequestOp_RequestPut{RequestPut: request.GetPut()}
	case request.GetDeleteRange() != nil:
		op.Request = &etcdserverpb.RequestOp_RequestDeleteRange{RequestDeleteRange: request.GetDeleteRange()}
	default:
		return request.GetTxn()
	}
	return &etcdserverpb.TxnRequest{Success: []*etcdserverpb.RequestOp{&op}}
}

// opsOf returns the top-level operations of both branches.
func opsOf(txn *etcdserverpb.TxnRequest) []*etcdserverpb.RequestOp {
	return slices.Concat(txn.GetSuccess(), txn.GetFailure())
}

// putsOf returns the puts of every branch, at any depth.
func putsOf(txn *etcdserverpb.TxnRequest) []*etcdserverpb.PutRequest {
	var puts []*etcdserverpb.PutRequest
	for _, op := range opsOf(txn) {
		if put := op.GetRequestPut(); put != nil {
			puts = append(puts, put)
		}
		puts = append(puts, putsOf(op.GetRequestTxn())...)
	}
	return puts
}

// undated returns a copy whose top-level reads name no revision. It writes what
// the txn would without them, and its answer keeps the txn's shape.
func undated(txn *etcdserverpb.TxnRequest) *etcdserverpb.TxnRequest {
	txn = proto.CloneOf(txn)
	for _, op := range opsOf(txn) {
		if read := op.GetRequestRange(); read != nil {
			read.Revision = 0
		}
	}
	return txn
}
