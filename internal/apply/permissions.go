package apply

import (
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/lease"

	"github.com/etcdmend/etcdmend/internal/release"
)

// permissionCheck collects every permission that one request lacks, where etcd
// stops at the first.
type permissionCheck struct {
	store  auth.AuthStore
	lessor lease.Lessor
	sender *auth.AuthInfo
	denied objections
}

func (a *Applier) permissionObjections(request *etcdserverpb.InternalRaftRequest) objections {
	if !a.auth.IsAuthEnabled() {
		return nil
	}
	header := request.GetHeader()
	c := permissionCheck{store: a.auth, lessor: a.lessor, sender: &auth.AuthInfo{Username: header.GetUsername(), Revision: header.GetAuthRevision()}}
	switch {
	case request.GetPut() != nil:
		c.put(request.GetPut(), 0, 0)
	case request.GetDeleteRange() != nil:
		c.deleteRange(request.GetDeleteRange(), 0)
	case request.GetTxn() != nil:
		c.txn(request.GetTxn(), 0)
	case request.GetLeaseRevoke() != nil:
		c.revoke(request.GetLeaseRevoke().GetID())
	case strings.HasPrefix(string(a.entry.Kind), "auth_"):
		c.require(c.isAdmin(), 0)
	}
	return c.denied
}

// require notes a failed check, which the differences in unless skip.
func (c *permissionCheck) require(permitted bool, unless release.Differences) {
	if !permitted {
		c.denied = append(c.denied, objection{unless: unless | release.SkipsAuthUnderAlarm})
	}
}

func (c *permissionCheck) isAdmin() bool { return c.store.IsAdminPermitted(c.sender) == nil }

func (c *permissionCheck) mayRead(key, end []byte) bool {
	return c.store.IsRangePermitted(c.sender, key, end) == nil
}

func (c *permissionCheck) mayPut(key []byte) bool {
	return c.store.IsPutPermitted(c.sender, key) == nil
}

func (c *permissionCheck) mayPutKeysOf(id int64) bool {
	held := c.lessor.Lookup(lease.LeaseID(id))
	return held == nil || !slices.ContainsFunc(held.Keys(), func(key string) bool { return !c.mayPut([]byte(key)) })
}

func (c *permissionCheck) put(put *etcdserverpb.PutRequest, unless, optionsUnless release.Differences) {
	c.require(c.mayPut(put.GetKey()), unless)
	if put.GetPrevKv() {
		c.require(c.mayRead(put.GetKey(), nil), unless|optionsUnless)
	}
	if put.GetLease() != 0 && !c.isAdmin() {
		c.require(c.mayPutKeysOf(put.GetLease()), unless|optionsUnless)
	}
}

func (c *permissionCheck) deleteRange(del *etcdserverpb.DeleteRangeRequest, unless release.Differences) {
	c.require(c.store.IsDeleteRangePermitted(c.sender, del.GetKey(), del.GetRangeEnd()) == nil, unless)
	if del.GetPrevKv() {
		c.require(c.mayRead(del.GetKey(), del.GetRangeEnd()), unless)
	}
}

// txn checks both branches, as etcd does.
func (c *permissionCheck) txn(txn *etcdserverpb.TxnRequest, unless release.Differences) {
	for _, compare := range txn.GetCompare() {
		c.require(c.mayRead(compare.GetKey(), compare.GetRangeEnd()), unless)
	}
	readsUnless := release.DropsTxnReads
	if isNested := unless.Has(release.SkipsNestedAuth); isNested {
		readsUnless = unless
	}
	for _, op := range opsOf(txn) {
		switch op := op.GetRequest().(type) {
		case *etcdserverpb.RequestOp_RequestRange:
			c.require(c.mayRead(op.RequestRange.GetKey(), op.RequestRange.GetRangeEnd()), readsUnless)
		case *etcdserverpb.RequestOp_RequestPut:
			c.put(op.RequestPut, unless, release.SkipsPutOptionAuth)
		case *etcdserverpb.RequestOp_RequestDeleteRange:
			c.deleteRange(op.RequestDeleteRange, unless)
		case *etcdserverpb.RequestOp_RequestTxn:
			c.txn(op.RequestTxn, release.SkipsNestedAuth)
		}
	}
}

func (c *permissionCheck) revoke(id int64) {
	switch {
	case c.mayPutKeysOf(id):
	case c.isAdmin():
		c.denied = append(c.denied, objection{only: release.RejectsStaleRevoke, unless: release.SkipsAuthUnderAlarm})
	default:
		c.require(false, 0)
	}
}
