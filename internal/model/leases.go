package model

import (
	"math"
	"strconv"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	// maxTTL is the longest that etcd grants, in seconds.
	maxTTL = 9_000_000_000
	// DefaultMinimumTTL is what etcd raises a shorter one to, with its default election timeout.
	DefaultMinimumTTL = 2
	// MaxMinimumTTL is the most that etcd raises a short TTL to: one and a half
	// of the longest election timeout.
	MaxMinimumTTL = 75
)

// HasLease says whether the next entry would find a lease.
func (l *Ledger) HasLease(id int64) Answer { return min(l.has(leaseOf(id)), SurvivesRestart(id)) }

// KnowsLease reports whether a lease is surely absent, or surely has some TTL.
func (l *Ledger) KnowsLease(id int64) bool {
	return l.get(leaseOf(id)).isAbsent() || (l.get(leaseOf(id)).known && l.get(ttlOf(id)).known)
}

// SurvivesRestart is Maybe for the IDs that releases before 3.4.20 and 3.5.3 do not load.
func SurvivesRestart(id int64) Answer { return OnlyIf(0 <= id && id < math.MaxInt64) }

func (l *Ledger) grantLease(r *etcdserverpb.InternalRaftRequest) {
	id, ttl := r.GetLeaseGrant().GetID(), r.GetLeaseGrant().GetTTL()
	allowed := min(AnswerOf(id != 0 && ttl <= maxTTL), l.Admits(r))
	isNew := l.HasLease(id).Not()
	if isNew == Maybe && ServerChoseID(r) {
		isNew = Yes
	}
	l.set(min(allowed, isNew), ttlOf(id), strconv.FormatInt(ttl, 10))
	l.set(allowed, leaseOf(id), isSet)
}

// ServerChoseID reports whether a lease's ID is new for sure: the server drew it
// from the counter for requests, just before the request's own.
func ServerChoseID(r *etcdserverpb.InternalRaftRequest) bool { return drawnBefore(r) == 1 }

// ServerMayHaveChosenID allows for other requests in between. A client that asks again for the ID it was given looks the same.
func ServerMayHaveChosenID(r *etcdserverpb.InternalRaftRequest) bool {
	return 0 < drawnBefore(r) && drawnBefore(r) < 1<<16
}

func drawnBefore(r *etcdserverpb.InternalRaftRequest) int64 {
	return int64(r.GetHeader().GetID()&math.MaxInt64) - r.GetLeaseGrant().GetID()
}

func (l *Ledger) revokeLease(r *etcdserverpb.InternalRaftRequest) {
	id := r.GetLeaseRevoke().GetID()
	effective := min(l.Admits(r), SurvivesRestart(id))
	l.set(effective, leaseOf(id), "")
	l.set(effective, ttlOf(id), "")
}

func (l *Ledger) forgetLease(id int64) {
	l.forget(Yes, leaseOf(id))
	l.forget(Yes, ttlOf(id))
}

func raisedToMinimum(granted, stored string) bool {
	asked, askedErr := strconv.ParseInt(granted, 10, 64)
	got, gotErr := strconv.ParseInt(stored, 10, 64)
	return askedErr == nil && gotErr == nil && MayStoreTTL(asked, got)
}

// MayStoreTTL reports whether a grant that asks for one TTL can leave a lease with another.
func MayStoreTTL(asked, stored int64) bool {
	return asked == stored || (asked < stored && stored <= MaxMinimumTTL)
}

// TTLs are those of one member's leases. The zero value has none.
type TTLs[ID comparable] struct {
	of       map[ID]int64
	shortest int64
}

// Add takes in a lease.
func (t *TTLs[ID]) Add(id ID, ttl int64) {
	if t.of == nil {
		t.of, t.shortest = map[ID]int64{}, ttl
	}
	t.of[id], t.shortest = ttl, min(t.shortest, ttl)
}

// MayBeRaised reports whether the longer of two members' TTLs for a lease can be its member's minimum. It can be
// the present one only if that member has no shorter lease, and otherwise only from before a change of its flags.
func (t TTLs[ID]) MayBeRaised(other TTLs[ID], id ID) (atSomeTime, atPresent bool) {
	if other.of[id] > t.of[id] {
		t = other
	}
	atSomeTime = t.of[id] <= MaxMinimumTTL
	return atSomeTime, atSomeTime && t.of[id] == t.shortest
}
