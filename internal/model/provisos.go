package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// The ledger knows neither keys nor revisions, and of a purged log's start it knows only what the db
// has at the end. So it often cannot say that a request was let through, though the files show it.
//
// Say that a user puts a key on lease 7. That takes the right to write every key of the lease. The
// ledger then says Maybe, with the proviso that those keys lie in the user's ranges.

// Provisos are all that it takes for a request to have been let through.
type Provisos struct {
	// Precedent, unless it is nil, must be covered by an earlier put that is known to have run.
	Precedent *Passage
	// Each key of the Leases must lie in one of the Writable ranges.
	Leases   []int64
	Writable []Range
	// Reads are the revisions that it reads at, which the store must have.
	Reads []int64
}

// Passage is a request's way past alarms and the check of its login.
type Passage struct {
	// era is the last entry before it that may have changed auth or an alarm.
	era uint64
	// login is 0 if it needs auth to be off, and otherwise above the auth revision that its sender logged in at.
	login uint64
}

// Covers reports whether a put that has passed shows that a later request passes too.
func (p Passage) Covers(later Passage) bool {
	return p != Passage{} && p.era == later.era && p.login <= later.login
}

// NeedsAuthOff reports whether the request names no user, or auth is known to be off.
func (p Passage) NeedsAuthOff() bool { return p != Passage{} && p.login == 0 }

// AuthRevision returns the one that the sender logged in at, or 0 if that did not matter.
func (p Passage) AuthRevision() uint64 { return max(p.login, 1) - 1 }

// passageOf is zero where one request says nothing of the next. 3.4 may replay the two under
// different states, and with both types of alarm raised, a restart changes which is in force.
func (l *Ledger) passageOf(r *etcdserverpb.InternalRaftRequest) Passage {
	mayBeRaised := func(a alarm) bool { return a.unlisted || len(a.members) > 0 }
	if l.rowsRunAhead || (mayBeRaised(l.noSpace) && mayBeRaised(l.corrupt)) {
		return Passage{}
	}
	p := Passage{era: l.era + 1}
	if l.has(authEnabled) != No && r.GetHeader().GetUsername() != "" {
		p.login = r.GetHeader().GetAuthRevision() + 1
	}
	return p
}

// provisosFor returns nil if none would settle the next entry's request.
func (l *Ledger) provisosFor(r *etcdserverpb.InternalRaftRequest) *Provisos {
	p, supposed := &Provisos{}, *l
	supposed.ownsLeases = true
	if min(supposed.alarmsAdmit(r), supposed.Permits(r)) != Yes {
		p.Precedent = new(l.passageOf(r))
		supposed.noSpace.inForce, supposed.corrupt.inForce = No, No
		supposed.anonymousAdmitted, supposed.authRevisionBound, supposed.storedAuthRevision = true, 0, 0
		if supposed.Permits(r) != Yes {
			return nil
		}
	}
	anyOp(r.GetTxn(), func(op *etcdserverpb.RequestOp) bool {
		if revision := op.GetRequestRange().GetRevision(); revision > 0 {
			p.Reads = append(p.Reads, revision)
		}
		return false
	})
	if user := r.GetHeader().GetUsername(); supposed.authUnchecked(r.GetHeader()) != Yes && l.isAdmin(user) != Yes {
		p.Leases = []int64{r.GetLeaseRevoke().GetID()}
		EachRight(r, func(right Right) { p.Leases = append(p.Leases, right.Lease) })
		p.Leases = slices.DeleteFunc(p.Leases, func(id int64) bool { return id == 0 })
		p.Writable = l.writableBy(user)
	}
	return p
}

func (l *Ledger) writableBy(user string) (ranges []Range) {
	for role := range l.dependents[userOf(user)] {
		if role.aspect != membership || l.has(role) != Yes {
			continue
		}
		for f := range l.dependents[roleOf(role.object)] {
			if f.aspect == permission && l.includes(f, authpb.Permission_WRITE) == Yes {
				ranges = append(ranges, Range{f.object, f.rangeEnd})
			}
		}
	}
	return ranges
}
