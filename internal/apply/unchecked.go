package apply

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
)

// newUncheckedApplier returns an applier on the same stores that checks no
// permission and obeys no alarm. It must not be given alarm requests.
func newUncheckedApplier(options apply.ApplierOptions) apply.UberApplier {
	options.AuthStore = permitAll{options.AuthStore}
	options.AlarmStore = &v3alarm.AlarmStore{}
	return apply.NewUberApplier(options)
}

// runUnchecked runs a request as a release that has no objection to it does.
func (a *Applier) runUnchecked(request *etcdserverpb.InternalRaftRequest) {
	if request.GetTxn() != nil {
		request.Txn = undated(request.GetTxn())
	}
	a.run(a.unchecked, request)
}

type permitAll struct{ auth.AuthStore }

func (permitAll) IsAdminPermitted(*auth.AuthInfo) error                       { return nil }
func (permitAll) IsPutPermitted(*auth.AuthInfo, []byte) error                 { return nil }
func (permitAll) IsRangePermitted(*auth.AuthInfo, []byte, []byte) error       { return nil }
func (permitAll) IsDeleteRangePermitted(*auth.AuthInfo, []byte, []byte) error { return nil }
