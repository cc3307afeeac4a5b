package apply

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
)

// isForgettable reports whether some releases fail to load a lease when they
// start. Only a client that chooses its own IDs makes such a lease.
func isForgettable(id int64) bool { return model.SurvivesRestart(id) != model.Yes }

// forgetfulLessor is the lessor of such a release after a restart.
type forgetfulLessor struct{ lease.Lessor }

func (l forgetfulLessor) Lookup(id lease.LeaseID) *lease.Lease {
	if isForgettable(int64(id)) {
		return nil
	}
	return l.Lessor.Lookup(id)
}

// forgettableLeases returns those that exist and that a request names.
func (a *Applier) forgettableLeases(request *etcdserverpb.InternalRaftRequest) []int64 {
	ids := []int64{request.GetLeaseGrant().GetID(), request.GetLeaseRevoke().GetID()}
	for _, put := range putsOf(asTxn(request)) {
		ids = append(ids, put.GetLease())
	}
	return slices.DeleteFunc(ids, func(id int64) bool { return !isForgettable(id) || a.lessor.Lookup(lease.LeaseID(id)) == nil })
}

func (a *Applier) leaseObjections(request *etcdserverpb.InternalRaftRequest) objections {
	switch {
	case len(a.forgettableLeases(request)) == 0:
		return nil
	case request.GetLeaseGrant() != nil:
		return objections{{unless: release.ForgetsNegativeLeases}}
	case request.GetLeaseRevoke() != nil, !a.wouldWrite(undated(asTxn(request)), forgetfulLessor{a.lessor}):
		return objections{{only: release.ForgetsNegativeLeases}}
	default:
		return nil
	}
}

func (a *Applier) mayHaveForgottenLease(request *etcdserverpb.InternalRaftRequest) bool {
	return slices.ContainsFunc(a.forgettableLeases(request), func(id int64) bool { return a.mayHaveRestartedSince(a.grantedAt[id]) })
}
