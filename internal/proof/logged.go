package proof

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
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
	// Alarms are the entries that raise or clear one, in order.
	Alarms []AlarmChange
	// Attached has the last entry that puts a key on each lease.
	Attached map[int64]uint64

	// named has the last entry that compares or writes each key, by its hash. namedRanges are those of all entries.
	named       packed.Table[uint64]
	namedRanges model.Ranges
	// swapped are the keys that the log first names in a compare with a mod revision.
	swapped []namedKey
	// puts has the entry that asks for each put, or 0 if several do.
	puts     packed.Table[uint64]
	firstPut uint64
	// hasMixedTxn is set if a branch of some txn has both a put and a delete.
	hasMixedTxn bool
	// hasRevoke is set if some entry ends a lease, and so may delete any key.
	hasRevoke bool
	// keepsValue has the first entry that puts a key and gives it no value, and keepsLease the first that gives it no lease.
	keepsValue, keepsLease map[string]uint64
	// leased has each key with each lease that a put gives it, by their hash.
	leased packed.Table[struct{}]
	// deleted and deletedRanges are the keys that some entry deletes.
	deleted       map[string]bool
	deletedRanges model.Ranges
	// changesOf has the entries that name each lease, user and role.
	changesOf map[pages.RowName]model.Changes
	// highest are the highest two revisions that a compare or a compaction names, the lower first.
	highest [2]int64
}

// NamedRevision is a revision that an entry names.
type NamedRevision struct {
	Index    uint64
	Revision int64
}

// namedKey is the hash of a key, with the mod revision that an entry names for it.
type namedKey struct {
	NamedRevision
	hash uint64
}

// ReadLogged reads a log, which may be nil, up to an entry.
func ReadLogged(log *wal.Log, upTo uint64) (*Logged, error) {
	l := &Logged{
		Attached: map[int64]uint64{}, keepsValue: map[string]uint64{}, keepsLease: map[string]uint64{}, deleted: map[string]bool{},
		changesOf: map[pages.RowName]model.Changes{},
	}
	if log == nil {
		return l, nil
	}
	var reader model.PathReader
	if err := model.EachEntry(log, 0, upTo, func(e *entries.Entry) { l.add(e, &reader) }); err != nil {
		return nil, err
	}
	for _, change := range l.Changes {
		l.addAlarm(change.Index, change.Request.GetAlarm())
		for _, name := range rowsNamedBy(change.Request) {
			l.changesOf[name] = append(l.changesOf[name], change)
		}
	}
	l.namedRanges, l.deletedRanges = l.namedRanges.Merged(), l.deletedRanges.Merged()
	return l, nil
}

func (l *Logged) add(e *entries.Entry, reader *model.PathReader) {
	l.Changes.Add(e)
	if e.Kind == entries.Compaction {
		revision := e.Request().GetCompaction().GetRevision()
		l.Compactions = append(l.Compactions, NamedRevision{e.Index, revision})
		l.addRevision(revision)
	}
	paths, isFollowed := reader.Paths(e)
	if !isFollowed {
		l.addOpaque(e)
	}
	for _, path := range paths {
		l.addPath(e.Index, path)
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

func (l *Logged) addPath(index uint64, path *model.Path) {
	path.ModifiedAt(func(key string, revision int64) {
		if hash := model.HashKey(key); revision > 0 && l.named.Find(hash) == nil {
			l.swapped = append(l.swapped, namedKey{NamedRevision{index, revision}, hash})
		}
	})
	path.EachRange(func(keys model.Range) { l.addName(index, keys) })
	for _, condition := range path.Conditions {
		for _, c := range condition.Compares {
			if c.NamesModRevision() {
				l.addRevision(c.Operand)
			}
		}
	}
	for i := range path.Writes {
		l.addWrite(index, &path.Writes[i])
		l.hasMixedTxn = l.hasMixedTxn || path.Writes[i].Kind != path.Writes[0].Kind
	}
}

// addOpaque is for a request that cannot be followed.
func (l *Logged) addOpaque(e *entries.Entry) {
	e.Ops(func(op entries.Op) { l.addName(e.Index, model.Range{Key: string(op.Key), End: string(op.End)}) })
	for _, w := range model.OpaqueWrites(e) {
		l.addWrite(e.Index, &w)
		l.hasMixedTxn = true
	}
}

func (l *Logged) addName(index uint64, keys model.Range) {
	if keys.End != "" {
		l.namedRanges = append(l.namedRanges, keys)
		return
	}
	number, _ := l.named.Add(model.HashKey(keys.Key))
	*l.named.At(number) = index
}

func (l *Logged) addWrite(index uint64, w *model.Write) {
	switch {
	case w.Kind == model.Put:
		l.addPut(index, w)
	case w.IsRange():
		l.deletedRanges = append(l.deletedRanges, w.Range)
	case w.Kind == model.Delete:
		l.deleted[w.Key] = true
	default:
		l.hasRevoke = true
	}
}

// PutsAlone reports whether the log shows clients that put keys, and never in a txn that deletes one.
func (l *Logged) PutsAlone() bool { return l.firstPut != 0 && !l.hasMixedTxn }

func (l *Logged) addPut(index uint64, w *model.Write) {
	l.firstPut = cmp.Or(l.firstPut, index)
	if w.Lease != 0 {
		l.Attached[w.Lease] = index
		l.leased.Add(hashLease(model.HashKey(w.Key), w.Lease))
	}
	if w.KeepsLease {
		l.keepsLease[w.Key] = cmp.Or(l.keepsLease[w.Key], index)
	}
	if w.KeepsValue {
		l.keepsValue[w.Key] = cmp.Or(l.keepsValue[w.Key], index)
		return
	}
	number, isNew := l.puts.Add(model.HashPut(model.HashKey(w.Key), w.Value))
	if maker := l.puts.At(number); isNew {
		*maker = index
	} else if *maker != index {
		*maker = 0
	}
}

func (l *Logged) addRevision(revision int64) {
	switch {
	case revision > l.highest[1]:
		l.highest = [2]int64{l.highest[1], revision}
	case revision > l.highest[0] && revision < l.highest[1]:
		l.highest[0] = revision
	}
}

// Wrote reports whether some entry puts a row's key and value.
func (l *Logged) Wrote(row *pages.Row) bool {
	return row.IsPut() && l.puts.Find(model.HashPut(row.KeyHash, row.Value)) != nil
}

// SoleMaker returns the one entry that can have put a row's key and value, or 0.
func (l *Logged) SoleMaker(row *pages.Row) uint64 {
	maker := l.puts.Find(model.HashPut(row.KeyHash, row.Value))
	if maker == nil || !row.IsPut() || l.keepsValue[row.Key] != 0 {
		return 0
	}
	return *maker
}

// Concerns reports whether an entry after an index may read or write a key that has a lease, or 0.
func (l *Logged) Concerns(key string, lease int64, after uint64) bool {
	last := l.named.Find(model.HashKey(key))
	return (last != nil && *last > after) || l.namedRanges.Contain(key) || lease != 0
}

// mayHaveWritten reports whether some entry can have made a row.
func (l *Logged) mayHaveWritten(row *pages.Row) bool {
	if row.Tombstone {
		return l.mayDelete(row.Key, 0)
	}
	return l.Wrote(row) || l.keepsValue[row.Key] != 0
}

// unloggedPart names what no entry up to an index can have given a row, or returns "". before is the key as
// it was at some point from which the log has each of its writes, or nil.
func (l *Logged) unloggedPart(row *pages.Row, before *model.Key, upTo uint64) string {
	mayKeep := func(firstKeeper uint64) bool { return firstKeeper != 0 && firstKeeper <= upTo && row.Version > 1 }
	hasKeptValue := mayKeep(l.keepsValue[row.Key]) && (before == nil || before.Value == row.Value)
	hasKeptLease := mayKeep(l.keepsLease[row.Key]) && (before == nil || before.Lease == row.Lease)
	switch {
	case row.Tombstone && (l.hasRevoke || l.mayHaveWritten(row)):
	case row.Tombstone:
		return "key"
	case !l.Wrote(row) && !hasKeptValue:
		return "value"
	case row.Lease != 0 && !l.attaches(row.KeyHash, row.Lease) && !hasKeptLease:
		return "lease"
	}
	return ""
}

// attaches reports whether some entry puts a key, by its hash, on a lease.
func (l *Logged) attaches(key uint64, lease int64) bool {
	return l.leased.Find(hashLease(key, lease)) != nil
}

func hashLease(key uint64, lease int64) uint64 {
	return model.HashPut(key, model.Hash(snapdb.EncodeUint(uint64(lease))))
}

// mayDelete reports whether some entry would delete a key that has a lease, or 0.
func (l *Logged) mayDelete(key string, lease int64) bool {
	isRevoke := func(change model.Change) bool { return change.Request.GetLeaseRevoke() != nil }
	return l.deleted[key] || l.deletedRanges.Contain(key) || slices.ContainsFunc(l.ChangesOf(pages.LeaseName(lease)), isRevoke)
}

// ChangesOf returns the entries that name a lease, a user or a role.
func (l *Logged) ChangesOf(name pages.RowName) model.Changes { return l.changesOf[name] }

// MayChange reports whether an entry with after < index <= upTo would change a small row.
func (l *Logged) MayChange(name pages.RowName, after, upTo uint64) bool {
	return l.mayChangePart(rowPart{RowName: name}, after, upTo)
}

// rowPart is one field of a small row.
type rowPart struct {
	pages.RowName
	field model.Field
}

func (l *Logged) mayChangePart(part rowPart, after, upTo uint64) bool {
	all := pages.RowName{Bucket: part.Bucket, Key: everyRow}
	changes := func(change model.Change) bool { return part.field.MayBeChangedBy(change.Request) }
	return slices.ContainsFunc(l.changesOf[part.RowName].Between(after, upTo), changes) || slices.ContainsFunc(l.changesOf[all].Between(after, upTo), changes)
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
