package proof

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Logged is what the entries of a log ask for, whether or not they ran.
type Logged struct {
	// Changes are the entries that bear on leases, auth or alarms.
	Changes model.Changes
	// Compactions are the requests to compact, in order.
	Compactions []NamedRevision
	// Attached has the last entry that puts a key on each lease.
	Attached map[int64]uint64

	// puts has the entry that asks for each put, or 0 if several do.
	puts     map[put]uint64
	firstPut uint64
	// hasMixedTxn is set if a branch of some txn has both a put and a delete.
	hasMixedTxn bool
	// keepsValue has the keys of the puts that give no value.
	keepsValue map[string]bool
	// deleted and ranges are the keys that some entry deletes. The ranges are in order, and do not overlap.
	deleted map[string]bool
	ranges  []entries.KeyRange
	// changesOf has the entries that name each lease, user and role.
	changesOf map[pages.RowName]model.Changes
	// highest are the highest two revisions that a compare or a compaction names, the lower first.
	highest [2]int64
}

// put is a key and a value, by their hashes.
type put struct{ key, value uint64 }

// NamedRevision is a revision that an entry names.
type NamedRevision struct {
	Index    uint64
	Revision int64
}

func readLogged(log *wal.Log, upTo uint64) (*Logged, error) {
	l := &Logged{
		Attached: map[int64]uint64{}, puts: map[put]uint64{}, keepsValue: map[string]bool{}, deleted: map[string]bool{},
		changesOf: map[pages.RowName]model.Changes{},
	}
	if log == nil {
		return l, nil
	}
	if err := model.EachEntry(log, 0, upTo, l.add); err != nil {
		return nil, err
	}
	for _, change := range l.Changes {
		for _, name := range rowsNamedBy(change.Request) {
			l.changesOf[name] = append(l.changesOf[name], change)
		}
	}
	l.mergeRanges()
	return l, nil
}

func (l *Logged) add(e *entries.Entry) {
	l.Changes.Add(e)
	switch e.Kind {
	case entries.Compaction:
		revision := e.Request().GetCompaction().GetRevision()
		l.Compactions = append(l.Compactions, NamedRevision{e.Index, revision})
		l.addRevision(revision)
	case entries.Put, entries.DeleteRange, entries.Txn:
		r := e.Request()
		l.addWrites(e.Index, r.GetPut(), r.GetDeleteRange(), r.GetTxn())
	default:
	}
}

// everyRow stands for all rows of a bucket. It is no name that etcd accepts.
const everyRow = "\xff"

// rowsNamedBy returns the small rows that a request may change.
func rowsNamedBy(r *etcdserverpb.InternalRaftRequest) []pages.RowName {
	row := func(bucket snapdb.Bucket, key string) pages.RowName { return pages.RowName{Bucket: bucket, Key: key} }
	auth := row(snapdb.AuthBucket, everyRow)
	user := cmp.Or(r.GetAuthUserAdd().GetName(), r.GetAuthUserDelete().GetName(), r.GetAuthUserChangePassword().GetName(),
		r.GetAuthUserGrantRole().GetUser(), r.GetAuthUserRevokeRole().GetName())
	role := cmp.Or(r.GetAuthRoleAdd().GetName(), r.GetAuthRoleDelete().GetRole(),
		r.GetAuthRoleGrantPermission().GetName(), r.GetAuthRoleRevokePermission().GetRole())
	switch {
	case r == nil: // a name that is not UTF-8
		return []pages.RowName{auth, row(snapdb.AuthUsersBucket, everyRow), row(snapdb.AuthRolesBucket, everyRow)}
	case r.GetLeaseGrant() != nil, r.GetLeaseRevoke() != nil:
		return []pages.RowName{pages.LeaseName(r.GetLeaseGrant().GetID() + r.GetLeaseRevoke().GetID())}
	case r.GetAlarm().GetAction() != etcdserverpb.AlarmRequest_GET:
		return []pages.RowName{row(snapdb.AlarmBucket, everyRow)}
	case r.GetAuthEnable() != nil, r.GetAuthDisable() != nil:
		return []pages.RowName{auth}
	case r.GetAuthRoleDelete() != nil: // it leaves every user that has it
		return []pages.RowName{auth, row(snapdb.AuthRolesBucket, role), row(snapdb.AuthUsersBucket, everyRow)}
	case user != "":
		return []pages.RowName{auth, row(snapdb.AuthUsersBucket, user)}
	case role != "":
		return []pages.RowName{auth, row(snapdb.AuthRolesBucket, role)}
	}
	return nil
}

func (l *Logged) addWrites(index uint64, p *etcdserverpb.PutRequest, d *etcdserverpb.DeleteRangeRequest, txn *etcdserverpb.TxnRequest) {
	switch {
	case p != nil:
		l.addPut(index, p)
	case d != nil && len(d.GetRangeEnd()) == 0:
		l.deleted[string(d.GetKey())] = true
	case d != nil:
		l.ranges = append(l.ranges, entries.KeyRange{Key: d.GetKey(), End: d.GetRangeEnd()})
	}
	for _, c := range txn.GetCompare() {
		if model.NamesModRevision(c) {
			l.addRevision(model.Operand(c))
		}
	}
	l.hasMixedTxn = l.hasMixedTxn || isMixed(txn.GetSuccess()) || isMixed(txn.GetFailure())
	for _, op := range slices.Concat(txn.GetSuccess(), txn.GetFailure()) {
		l.addWrites(index, op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
	}
}

func isMixed(ops []*etcdserverpb.RequestOp) bool {
	mayPut := func(op *etcdserverpb.RequestOp) bool { return op.GetRequestPut() != nil || op.GetRequestTxn() != nil }
	mayDelete := func(op *etcdserverpb.RequestOp) bool {
		return op.GetRequestDeleteRange() != nil || op.GetRequestTxn() != nil
	}
	return len(ops) > 1 && slices.ContainsFunc(ops, mayPut) && slices.ContainsFunc(ops, mayDelete)
}

// PutsAlone reports whether the log shows clients that put keys, and never in a txn that deletes one.
func (l *Logged) PutsAlone() bool { return l.firstPut != 0 && !l.hasMixedTxn }

func (l *Logged) addPut(index uint64, p *etcdserverpb.PutRequest) {
	l.firstPut = cmp.Or(l.firstPut, index)
	if p.GetLease() != 0 {
		l.Attached[p.GetLease()] = index
	}
	if p.GetIgnoreValue() {
		l.keepsValue[string(p.GetKey())] = true
		return
	}
	made := put{model.Hash(p.GetKey()), model.Hash(p.GetValue())}
	if earlier, isRepeated := l.puts[made]; isRepeated && earlier != index {
		index = 0
	}
	l.puts[made] = index
}

func (l *Logged) addRevision(revision int64) {
	switch {
	case revision > l.highest[1]:
		l.highest = [2]int64{l.highest[1], revision}
	case revision > l.highest[0] && revision < l.highest[1]:
		l.highest[0] = revision
	}
}

func (l *Logged) mergeRanges() {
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

func putOf(row *pages.Row) put { return put{model.Hash([]byte(row.Key)), row.Value} }

// Wrote reports whether some entry puts a row's key and value.
func (l *Logged) Wrote(row *pages.Row) bool {
	_, isLogged := l.puts[putOf(row)]
	return isLogged && row.IsPut()
}

// SoleMaker returns the one entry that can have put a row's key and value, or 0.
func (l *Logged) SoleMaker(row *pages.Row) uint64 {
	if !row.IsPut() || l.keepsValue[row.Key] {
		return 0
	}
	return l.puts[putOf(row)]
}

// mayHaveWritten reports whether some entry can have made a row.
func (l *Logged) mayHaveWritten(row *pages.Row) bool {
	if row.Tombstone {
		return l.mayDelete(row.Key, 0)
	}
	return l.Wrote(row) || l.keepsValue[row.Key]
}

// mayDelete reports whether some entry would delete a key that has a lease, or 0.
func (l *Logged) mayDelete(key string, lease int64) bool {
	i := sort.Search(len(l.ranges), func(i int) bool { return string(l.ranges[i].Key) > key }) - 1
	isInRange := i >= 0 && l.ranges[i].Contains([]byte(key))
	isRevoke := func(change model.Change) bool { return change.Request.GetLeaseRevoke() != nil }
	return l.deleted[key] || isInRange || slices.ContainsFunc(l.ChangesOf(pages.LeaseName(lease)), isRevoke)
}

// ChangesOf returns the entries that name a lease, a user or a role.
func (l *Logged) ChangesOf(name pages.RowName) model.Changes { return l.changesOf[name] }

// MayChange reports whether an entry with after < index <= upTo would change a small row.
func (l *Logged) MayChange(name pages.RowName, after, upTo uint64) bool {
	all := pages.RowName{Bucket: name.Bucket, Key: everyRow}
	return len(l.changesOf[name].Between(after, upTo))+len(l.changesOf[all].Between(after, upTo)) > 0
}

// MayChangeBucket reports whether such an entry would change some row of a small bucket.
func (l *Logged) MayChangeBucket(bucket snapdb.Bucket, after, upTo uint64) bool {
	isInBucket := func(name pages.RowName) bool { return name.Bucket == bucket }
	return slices.ContainsFunc(l.Changes.Between(after, upTo), func(change model.Change) bool {
		return slices.ContainsFunc(rowsNamedBy(change.Request), isInBucket)
	})
}

// namesRevisionsAbove reports whether clients have seen later revisions. One may be made up, so it takes two.
func (l *Logged) namesRevisionsAbove(revision int64) bool { return l.highest[0] > revision }

// KeysWritten returns the single keys that the entries with after < index <= upTo may put or delete.
func KeysWritten(log *wal.Log, after, upTo uint64) (keys []string, err error) {
	err = model.EachEntry(log, after, upTo, func(e *entries.Entry) { keys = append(keys, KeysOf(e)...) })
	return keys, err
}

// KeysOf returns the single keys that an entry may put or delete.
func KeysOf(e *entries.Entry) (keys []string) {
	e.Ops(func(op entries.Op) {
		if writes := op.Type == entries.PutOp || op.Type == entries.DeleteOp; writes && len(op.End) == 0 {
			keys = append(keys, string(op.Key))
		}
	})
	return keys
}
