package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/snapdb"
)

// alarm is the state of one type of alarm. It is on while any member has it raised.
type alarm struct {
	// inForce is whether the applier enforces it. 3.4 and 3.5 enforce only the type
	// that last went on or off, so a stored alarm is not always in force.
	inForce Answer
	// members may have it raised, and so may any other if unlisted is set.
	members  map[snapdb.ID]bool
	unlisted bool
}

func unknownAlarm() alarm {
	return alarm{inForce: Maybe, members: map[snapdb.ID]bool{}, unlisted: true}
}

// assumeListed takes the listed members for the only ones that may have it raised.
func (a *alarm) assumeListed() {
	a.unlisted = false
	if len(a.members) == 0 {
		a.inForce = No
	}
}

func (l *Ledger) alarmed() Answer { return max(l.noSpace.inForce, l.corrupt.inForce) }

// alarmsOf returns the alarm of a type and the other one, or nil for a type that has no effect.
func (l *Ledger) alarmsOf(name string) (named, other *alarm) {
	switch name {
	case etcdserverpb.AlarmType_NOSPACE.String():
		return &l.noSpace, &l.corrupt
	case etcdserverpb.AlarmType_CORRUPT.String():
		return &l.corrupt, &l.noSpace
	}
	return nil, nil
}

// openAlarms allows for each alarm that is stored later, or is cleared by then.
// Raising an alarm can be a repetition, so that does not show it to have been off.
func (l *Ledger) openAlarms(later []snapdb.Alarm, between []*etcdserverpb.AlarmRequest) {
	possible := slices.Clone(later)
	for _, r := range between {
		if r.GetAction() == etcdserverpb.AlarmRequest_DEACTIVATE {
			possible = append(possible, snapdb.Alarm{Member: snapdb.ID(r.GetMemberID()), Type: r.GetAlarm().String()})
		}
	}
	for _, raised := range possible {
		if a, _ := l.alarmsOf(raised.Type); a != nil {
			a.members[raised.Member] = true
		}
	}
	l.noSpace.assumeListed()
	l.corrupt.assumeListed()
}

// Restart enforces the stored alarms, as each release does when it starts. The ledger must have been opened at the rows' own index.
func (l *Ledger) Restart() {
	for _, a := range []*alarm{&l.noSpace, &l.corrupt} {
		if len(a.members) > 0 && !l.rowsRunAhead {
			a.inForce = Yes
		}
	}
}

func (l *Ledger) applyAlarm(r *etcdserverpb.AlarmRequest) {
	a, other := l.alarmsOf(r.GetAlarm().String())
	if a == nil || r.GetAction() == etcdserverpb.AlarmRequest_GET {
		return
	}
	l.era = l.index
	other.inForce = min(other.inForce, Maybe)
	member := snapdb.ID(r.GetMemberID())
	switch {
	case r.GetAction() == etcdserverpb.AlarmRequest_ACTIVATE:
		a.members[member] = true
		if a.inForce == No {
			// After a restart, 3.4 may run a rejected write against a db whose alarm is already cleared.
			a.inForce = OnlyIf(!l.inDoubt && !l.rowsRunAhead)
		}
	case l.inDoubt:
		a.inForce = min(a.inForce, Maybe)
	case r.GetAction() == etcdserverpb.AlarmRequest_DEACTIVATE:
		delete(a.members, member)
		if len(a.members) == 0 && !a.unlisted {
			a.inForce = No
		}
	}
}

func (l *Ledger) alarmsAdmit(r *etcdserverpb.InternalRaftRequest) Answer {
	if l.alarmed() == No || (l.isAlarmFree && l.alarmed() == Maybe) {
		return Yes
	}
	stoppedByNoSpace := min(l.noSpace.inForce, NeedsSpace(r))
	stoppedByCorrupt := min(l.corrupt.inForce, AnswerOf(UsesKeysOrLeases(r)))
	return max(stoppedByNoSpace, stoppedByCorrupt).Not()
}

// NeedsSpace says whether the space alarm stops a request. It counts the puts of both branches, as etcd does.
func NeedsSpace(r *etcdserverpb.InternalRaftRequest) Answer {
	txn := r.GetTxn()
	isPut := func(op *etcdserverpb.RequestOp) bool { return op.GetRequestPut() != nil }
	switch {
	case r.GetPut() != nil, r.GetLeaseGrant() != nil:
		return Yes
	case slices.ContainsFunc(txn.GetSuccess(), isPut), slices.ContainsFunc(txn.GetFailure(), isPut):
		return Yes
	case anyOp(txn, isPut): // only the newest patches look into nested txns
		return Maybe
	}
	return No
}

// UsesKeysOrLeases reports whether the corruption alarm stops a request.
func UsesKeysOrLeases(r *etcdserverpb.InternalRaftRequest) bool {
	return r.GetPut() != nil || r.GetRange() != nil || r.GetDeleteRange() != nil || r.GetTxn() != nil ||
		r.GetCompaction() != nil || r.GetLeaseGrant() != nil || r.GetLeaseRevoke() != nil
}
