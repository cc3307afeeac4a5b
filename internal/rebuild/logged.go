package rebuild

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"sort"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// logged is what the entries of a log ask for, whether or not they ran.
type logged struct {
	puts map[put]bool
	// lastPut has the hash of the value that each key is last put with, or 0 if it is then deleted.
	lastPut map[string]uint64
	// deleted and ranges are the keys that some entry deletes. The ranges are in order, and do not overlap.
	deleted map[string]bool
	ranges  []entries.KeyRange

	grants map[int64]grant
	// revoked has the last entry that revokes each lease.
	revoked map[int64]uint64
	// attached has the last entry that puts a key on each lease.
	attached map[int64]uint64
	// named has the users and roles that an entry adds or changes.
	named map[rowName]bool
	// removed has those that an entry deletes.
	removed map[rowName]bool
	// authOrAlarmChanges are the entries that change auth or an alarm.
	authOrAlarmChanges []uint64
	compactions        []namedRevision
	// revisions are the highest few that a compare or a compaction names.
	revisions []namedRevision
}

// put is a key and a value, by their hashes.
type put struct{ key, value uint64 }

// grant is the last entry that asks for a lease.
type grant struct {
	index uint64
	ttl   int64
	// ttlVaries is set if an earlier entry asks for the same ID with another TTL.
	ttlVaries bool
}

// namedRevision is a revision that an entry names.
type namedRevision struct {
	index    uint64
	revision int64
}

// rowName is a row of a bucket other than the key bucket.
type rowName struct {
	bucket snapdb.Bucket
	key    string
}

func readLogged(log *wal.Log, seed maphash.Seed) (*logged, error) {
	l := &logged{
		puts: map[put]bool{}, lastPut: map[string]uint64{}, deleted: map[string]bool{},
		grants: map[int64]grant{}, revoked: map[int64]uint64{}, attached: map[int64]uint64{},
		named: map[rowName]bool{}, removed: map[rowName]bool{},
	}
	if log == nil {
		return l, nil
	}
	var e entries.Entry
	for raw, err := range log.Entries(0, math.MaxUint64) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		if apply.ChangesData(e.Kind) {
			l.add(&e, seed)
		}
	}
	l.mergeRanges()
	return l, nil
}

func (l *logged) add(e *entries.Entry, seed maphash.Seed) {
	r := e.Request()
	switch {
	case r.GetLeaseGrant() != nil:
		l.addGrant(e.Index, r.GetLeaseGrant())
	case r.GetLeaseRevoke() != nil:
		l.revoked[r.GetLeaseRevoke().GetID()] = e.Index
	case r.GetCompaction() != nil:
		l.compactions = append(l.compactions, namedRevision{e.Index, r.GetCompaction().GetRevision()})
		l.addRevision(e.Index, r.GetCompaction().GetRevision())
	case r.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET, strings.HasPrefix(string(e.Kind), "auth_"):
		l.authOrAlarmChanges = append(l.authOrAlarmChanges, e.Index)
		l.addNames(r)
	default:
		l.addWrites(e.Index, r.GetPut(), r.GetDeleteRange(), r.GetTxn(), seed)
	}
}

func (l *logged) addGrant(index uint64, r *etcdserverpb.LeaseGrantRequest) {
	earlier, isRepeated := l.grants[r.GetID()]
	varies := earlier.ttlVaries || (isRepeated && earlier.ttl != r.GetTTL())
	l.grants[r.GetID()] = grant{index: index, ttl: r.GetTTL(), ttlVaries: varies}
}

func (l *logged) addNames(r *etcdserverpb.InternalRaftRequest) {
	for _, user := range []string{
		r.GetAuthUserAdd().GetName(), r.GetAuthUserDelete().GetName(), r.GetAuthUserChangePassword().GetName(),
		r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserRevokeRole().GetName(),
	} {
		l.named[rowName{snapdb.AuthUsersBucket, user}] = true
	}
	for _, role := range []string{
		r.GetAuthRoleAdd().GetName(), r.GetAuthRoleDelete().GetRole(), r.GetAuthRoleGrantPermission().GetName(), r.GetAuthRoleRevokePermission().GetRole(),
	} {
		l.named[rowName{snapdb.AuthRolesBucket, role}] = true
	}
	l.removed[rowName{snapdb.AuthUsersBucket, r.GetAuthUserDelete().GetName()}] = true
	l.removed[rowName{snapdb.AuthRolesBucket, r.GetAuthRoleDelete().GetRole()}] = true
	switch {
	case r.GetAuthRoleDelete() != nil: // it leaves every user that has it
		l.named[rowName{bucket: snapdb.AuthUsersBucket, key: everyRow}] = true
	case r.GetAlarm() != nil:
		l.named[rowName{bucket: snapdb.AlarmBucket, key: everyRow}] = true
	case r.GetAuthEnable() != nil, r.GetAuthDisable() != nil:
		l.named[rowName{snapdb.AuthBucket, snapdb.AuthEnabledKey}] = true
	}
}

// everyRow is no name that etcd accepts.
const everyRow = "\xff"

func (l *logged) addWrites(index uint64, p *etcdserverpb.PutRequest, d *etcdserverpb.DeleteRangeRequest, txn *etcdserverpb.TxnRequest, seed maphash.Seed) {
	switch {
	case p != nil:
		l.puts[put{maphash.Bytes(seed, p.GetKey()), maphash.Bytes(seed, p.GetValue())}] = true
		l.lastPut[string(p.GetKey())] = maphash.Bytes(seed, p.GetValue())
		if p.GetLease() != 0 {
			l.attached[p.GetLease()] = index
		}
	case d != nil && len(d.GetRangeEnd()) == 0:
		l.deleted[string(d.GetKey())] = true
		l.lastPut[string(d.GetKey())] = 0
	case d != nil:
		l.ranges = append(l.ranges, entries.KeyRange{Key: d.GetKey(), End: d.GetRangeEnd()})
	}
	for _, c := range txn.GetCompare() {
		if c.GetTarget() == etcdserverpb.Compare_MOD && c.GetResult() == etcdserverpb.Compare_EQUAL {
			l.addRevision(index, timeline.Operand(c))
		}
	}
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		l.addWrites(index, op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn(), seed)
	}
}

const keptRevisions = 8

func (l *logged) addRevision(index uint64, revision int64) {
	byRevision := func(named namedRevision, revision int64) int { return cmp.Compare(named.revision, revision) }
	if i, found := slices.BinarySearchFunc(l.revisions, revision, byRevision); !found {
		l.revisions = slices.Insert(l.revisions, i, namedRevision{index, revision})
		l.revisions = l.revisions[max(len(l.revisions)-keptRevisions, 0):]
	}
}

func (l *logged) mergeRanges() {
	slices.SortFunc(l.ranges, func(a, b entries.KeyRange) int { return bytes.Compare(a.Key, b.Key) })
	var merged []entries.KeyRange
	for _, r := range l.ranges {
		isEndless := bytes.Equal(r.End, []byte{0})
		switch last := len(merged) - 1; {
		case last < 0 || !merged[last].Contains(r.Key):
			merged = append(merged, r)
		case isEndless || !merged[last].Contains(r.End):
			merged[last].End = r.End
		}
	}
	l.ranges = merged
}

// wrote reports whether some entry puts a row's key and value.
func (l *logged) wrote(r *row) bool {
	return l.puts[put{maphash.String(r.leaf.file.seed, r.Key), r.Value}]
}

// mayDelete reports whether some entry would delete a key that has a lease, or 0.
func (l *logged) mayDelete(key string, lease int64) bool {
	i := sort.Search(len(l.ranges), func(i int) bool { return string(l.ranges[i].Key) > key }) - 1
	isInRange := i >= 0 && l.ranges[i].Contains([]byte(key))
	isRevoked := lease != 0 && l.revoked[lease] != 0
	return l.deleted[key] || isRevoked || isInRange
}

// mayChange reports whether some entry would change a lease, a user, a role or an alarm.
func (l *logged) mayChange(name rowName) bool {
	if name.bucket == snapdb.LeaseBucket {
		id := leaseID(name.key)
		return l.grants[id].index != 0 || l.revoked[id] != 0
	}
	return l.named[name] || l.named[rowName{name.bucket, everyRow}]
}

// usesChangedLease reports whether a put after an entry names a lease that is granted or revoked after it too.
func (l *logged) usesChangedLease(after uint64) bool {
	for id, lastPut := range l.attached {
		if lastPut > after && max(l.grants[id].index, l.revoked[id]) > after {
			return true
		}
	}
	return false
}
