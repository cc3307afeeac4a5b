package apply

import (
	"encoding/base64"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
)

// objection is a check that a request fails, and who makes that check. Checks
// that every process makes, such as that a put's lease exists, are left to etcd.
type objection struct {
	// unless holds the differences that each skip the check.
	unless release.Differences
	// only, if set, is the difference that makes it.
	only release.Differences
	// under, unless NONE, is the alarm that makes it.
	under etcdserverpb.AlarmType
}

// waiver returns the difference by which p does not make the check, or none.
func (o objection) waiver(p process) release.Differences {
	skipping := p.differences & o.unless
	switch {
	case o.only != 0 && !p.differences.Has(o.only):
		return o.only
	case o.under != etcdserverpb.AlarmType_NONE && o.under != p.enforces:
		return release.ObeysLastAlarm
	default:
		return skipping & -skipping // the lowest bit, as one is enough
	}
}

type objections []objection

func (list objections) upheldBy(p process) (objection, bool) {
	for _, o := range list {
		if o.waiver(p) == 0 {
			return o, true
		}
	}
	return objection{}, false
}

func (list objections) allow(p process) bool {
	_, upheld := list.upheldBy(p)
	return !upheld
}

// poll reports whether the candidates run the request. If they disagree, it
// returns a difference that divides them.
func (list objections) poll(candidates []process) (runs bool, disputed release.Differences) {
	runner := slices.IndexFunc(candidates, list.allow)
	if runner < 0 {
		return false, 0
	}
	for _, p := range candidates {
		if o, upheld := list.upheldBy(p); upheld {
			return false, o.waiver(candidates[runner])
		}
	}
	return true, 0
}

func (a *Applier) objectionsTo(request *etcdserverpb.InternalRaftRequest) objections {
	return slices.Concat(a.alarmObjections(request), a.permissionObjections(request), a.leaseObjections(request), a.formObjections(request))
}

// formObjections are to what a request asks, whoever sent it.
func (a *Applier) formObjections(request *etcdserverpb.InternalRaftRequest) objections {
	add, change := request.GetAuthUserAdd(), request.GetAuthUserChangePassword()
	switch {
	case a.readsMissingRevision(request.GetTxn()):
		return objections{{unless: release.DropsTxnReads}}
	case model.IsGrantable(request.GetAuthRoleGrantPermission().GetPerm()) == model.Maybe:
		return objections{{unless: release.GrantsInvalidRange}}
	case raisesNoAlarm(request.GetAlarm()):
		return objections{{unless: release.StoresAlarmNone}}
	case add != nil && !add.GetOptions().GetNoPassword():
		return passwordObjections(add.GetPassword(), add.GetHashedPassword())
	case change == nil:
		return nil
	case !a.user(change.GetName()).GetOptions().GetNoPassword():
		return passwordObjections(change.GetPassword(), change.GetHashedPassword())
	case len(change.GetPassword()) > longestPassword:
		return objections{{only: release.HashesUnusedPassword}}
	default:
		return nil
	}
}

// longestPassword is bcrypt's limit, in bytes.
const longestPassword = 72

func passwordObjections(plain, hashed string) objections {
	if hashed == "" && len(plain) > longestPassword {
		return objections{{unless: release.AcceptsLongPassword}}
	}
	if _, err := base64.StdEncoding.DecodeString(hashed); err != nil {
		return objections{{unless: release.IgnoresHashedPassword}}
	}
	return nil
}

func raisesNoAlarm(alarm *etcdserverpb.AlarmRequest) bool {
	return alarm.GetAction() == etcdserverpb.AlarmRequest_ACTIVATE && alarm.GetAlarm() == etcdserverpb.AlarmType_NONE
}

// readsMissingRevision reports whether a txn fails on a read at a revision.
func (a *Applier) readsMissingRevision(txn *etcdserverpb.TxnRequest) bool {
	isDated := func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange().GetRevision() != 0 }
	if !slices.ContainsFunc(txn.GetSuccess(), isDated) && !slices.ContainsFunc(txn.GetFailure(), isDated) {
		return false
	}
	return !a.wouldWrite(txn, a.lessor) && a.wouldWrite(undated(txn), a.lessor)
}

// user returns nil if there is no such user.
func (a *Applier) user(name string) *authpb.User {
	tx := a.authRows.BatchTx()
	tx.Lock()
	defer tx.Unlock()
	return tx.UnsafeGetUser(name)
}
