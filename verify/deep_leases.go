package verify

import (
	"math"
	"strconv"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/snapdb"
)

const (
	leaseRow aspect = "lease %[1]s"
	leaseTTL aspect = "the TTL of lease %[1]s"
)

const (
	// maxTTL is the longest that etcd grants, in seconds.
	maxTTL = 9_000_000_000
	// maxMinimumTTL is the most that etcd raises a short TTL to: one and a half
	// of the longest election timeout.
	maxMinimumTTL = 75
)

func leaseFacts(id int64) (row, ttl fact) {
	name := strconv.FormatInt(id, 16)
	return fact{leaseRow, name, ""}, fact{leaseTTL, name, ""}
}

func (stored facts) addLease(item *snapdb.Item) error {
	lease, err := snapdb.DecodeLease(item)
	if err != nil {
		return errUnsoundRow
	}
	row, ttl := leaseFacts(lease.ID)
	stored[row], stored[ttl] = isSet, strconv.FormatInt(lease.TTL, 10)
	return nil
}

func (l *ledger) grantLease(r *etcdserverpb.InternalRaftRequest) {
	grant := r.GetLeaseGrant()
	row, ttl := leaseFacts(grant.GetID())
	allowed := min(surely(grant.GetID() != 0 && grant.GetTTL() <= maxTTL), l.unalarmed())
	isNew := l.has(row).not()
	if isNew == maybe && serverChoseID(r) {
		isNew = yes
	}
	l.set(min(allowed, isNew), ttl, strconv.FormatInt(grant.GetTTL(), 10))
	l.set(allowed, row, isSet)
}

// serverChoseID reports whether a lease's ID is new for sure: the server draws it
// from the counter for requests, just before the request's own.
func serverChoseID(r *etcdserverpb.InternalRaftRequest) bool {
	distance := int64(r.GetHeader().GetID()&math.MaxInt64) - r.GetLeaseGrant().GetID()
	return 0 < distance && distance < 1<<16
}

func (l *ledger) revokeLease(r *etcdserverpb.InternalRaftRequest) {
	// With auth on, it takes the right to write each of the lease's keys.
	permitted := max(maybe, l.has(authEnabled).not())
	if header := r.GetHeader(); header.GetUsername() == root && l.get(authRevision).value == strconv.FormatUint(header.GetAuthRevision(), 10) {
		permitted = yes
	}
	row, ttl := leaseFacts(r.GetLeaseRevoke().GetID())
	effective := min(permitted, l.unalarmed())
	l.set(effective, row, "")
	l.set(effective, ttl, "")
}

func (l *ledger) unalarmed() certainty { return max(maybe, surely(!l.alarmed)) }

func raisedToMinimum(granted, stored string) bool {
	asked, askedErr := strconv.ParseInt(granted, 10, 64)
	got, gotErr := strconv.ParseInt(stored, 10, 64)
	return askedErr == nil && gotErr == nil && asked < got && got <= maxMinimumTTL
}
