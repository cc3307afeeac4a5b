package apply

import (
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/lease"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
)

// permissionObjections has one for every right that a request lacks, where etcd stops at the first.
func (a *Applier) permissionObjections(request *etcdserverpb.InternalRaftRequest) (denied objections) {
	if !a.auth.IsAuthEnabled() {
		return nil
	}
	sender := &auth.AuthInfo{Username: request.GetHeader().GetUsername(), Revision: request.GetHeader().GetAuthRevision()}
	model.EachRight(request, func(right model.Right) {
		if !a.hasRight(sender, right) {
			denied = append(denied, objection{unless: right.Unless | release.SkipsAuthUnderAlarm})
		}
	})
	revoke := request.GetLeaseRevoke()
	lacksLeasedKey := revoke != nil && !a.mayPutKeysOf(sender, revoke.GetID())
	needsAdmin := lacksLeasedKey || strings.HasPrefix(string(a.entry.Kind), "auth_")
	switch {
	case needsAdmin && !a.isAdmin(sender):
		return objections{{unless: release.SkipsAuthUnderAlarm}}
	case lacksLeasedKey:
		return objections{{only: release.RejectsStaleRevoke, unless: release.SkipsAuthUnderAlarm}}
	}
	return denied
}

func (a *Applier) hasRight(sender *auth.AuthInfo, right model.Right) bool {
	switch {
	case right.Lease != 0:
		return a.isAdmin(sender) || a.mayPutKeysOf(sender, right.Lease)
	case right.Access == authpb.Permission_READ:
		return a.auth.IsRangePermitted(sender, right.Keys.Key, right.Keys.End) == nil
	}
	// etcd asks the same of a put as of a delete.
	return a.auth.IsDeleteRangePermitted(sender, right.Keys.Key, right.Keys.End) == nil
}

func (a *Applier) isAdmin(sender *auth.AuthInfo) bool { return a.auth.IsAdminPermitted(sender) == nil }

func (a *Applier) mayPutKeysOf(sender *auth.AuthInfo, id int64) bool {
	held := a.lessor.Lookup(lease.LeaseID(id))
	isDenied := func(key string) bool { return a.auth.IsPutPermitted(sender, []byte(key)) != nil }
	return held == nil || !slices.ContainsFunc(held.Keys(), isDenied)
}
