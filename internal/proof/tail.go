package proof

import (
	"cmp"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A member's state is its db and the entries after it. Clients may have had their answers to those,
// and the next start applies them again, perhaps on another release, and with no client waiting.
//
// Say a txn puts a key, and reads a compacted revision. 3.6 tells its client that it failed, and is
// killed before its next commit. At the restart it drops the read, as nobody waits for it, and puts the key.

// Contested is an entry beyond a db that fails a check which not every process makes.
type Contested struct {
	index      uint64
	keys       []string
	objections []model.Objection
	// minors may have answered it. No file records the patch.
	minors release.Minors
}

// lastsUntilRestart are the differences that depend on what a process has in memory.
const lastsUntilRestart = release.SkipsAuthUnderAlarm | release.ObeysLastAlarm

// LossOn returns a loss unless a start of a release surely does with the entry what its client was told.
func (c Contested) LossOn(version release.Version) (loss Loss, found bool) {
	replays := release.DifferencesOf(version)
	processes := []release.Differences{replays &^ lastsUntilRestart}
	for _, answered := range c.minors.Appliers() {
		answered &^= release.DropsTxnReads // a client was waiting
		processes = append(processes, answered, answered&^lastsUntilRestart)
	}
	i := slices.IndexFunc(processes, func(other release.Differences) bool { return c.runsOn(other) != c.runsOn(replays) })
	if i < 0 {
		return loss, false
	}
	var divides release.Differences
	for _, o := range c.objections {
		divides |= (o.Unless | o.Only) & (replays ^ processes[i])
	}
	return Loss{Kind: ReplayMayDiffer, Index: c.index, Keys: c.keys, Detail: (divides & -divides).Reason()}, true
}

func (c Contested) runsOn(process release.Differences) bool {
	return !slices.ContainsFunc(c.objections, func(o model.Objection) bool { return o.IsUpheldBy(process) })
}

// ContestedAfter returns such entries, of those that etcd would apply to a db.
func (e *Evidence) ContestedAfter(db *datadir.Backend) ([]Contested, error) {
	return e.Logged.Contested(e.Member, model.RowsAtIndex(db), db.ConsistentIndex)
}

// Contested returns those after an index. One that is before the db's stands for a member that lags.
func (l *Logged) Contested(m *datadir.Member, rows model.Rows, index uint64) (found []Contested, err error) {
	db := rows.Backend
	if m.Log == nil || m.Log.Reach(index) == index {
		return nil, nil
	}
	ledger, err := l.Changes.OpenLedger(m, rows, index)
	if err != nil {
		return nil, err
	}
	leased := &leasedKeys{db: db.DB, byLease: map[int64]map[string]bool{}}
	store := model.Store{Readable: model.Span{First: db.Compacted(), Last: max(db.Revision, 1)}, KeysOf: leased.of, HasMixedAlarms: l.hasMixedAlarms(db)}
	// 3.4 has stored what its other entries did, though its index does not say so.
	onlyKeysCount := model.RowsRunAhead(m, db) && index == db.ConsistentIndex
	oldest, newest := release.MinorsFrom(db.ClusterVersion).Oldest, m.LastRelease().Minor
	if index < db.ConsistentIndex {
		oldest = release.MinorsFrom(m.ClusterAt(index).Version).Oldest
	}
	err = model.EachEntry(m.Log, index, m.Log.Reach(index), func(entry *entries.Entry) {
		request := entry.Request()
		paths, isFollowed := model.Paths(entry)
		mayWrite := !isFollowed || slices.ContainsFunc(paths, (*model.Path).HasWrites)
		mayHaveEffect := mayWrite || (!onlyKeysCount && entry.Kind != entries.Txn)
		if request != nil && mayHaveEffect {
			if objections := ledger.Objections(request, store); isContested(objections) {
				found = append(found, Contested{entry.Index, KeysOf(entry), objections, release.Minors{Oldest: min(oldest, newest), Newest: newest}})
			}
		}
		if entry.Kind == entries.ClusterVersionSet {
			oldest = release.MinorsFrom(entry.ClusterVersion()).Oldest
		}
		if mayWrite {
			store.Readable.Last++
		}
		if mark := request.GetCompaction().GetRevision(); mark <= store.Readable.Last {
			store.Readable.First = max(store.Readable.First, mark)
		}
		if ledger.Admits(request) != model.No {
			leased.pass(paths)
		}
		ledger.PassEntry(entry)
	})
	return found, cmp.Or(err, leased.err)
}

// isContested is false for a request that fails no check, or one that every process makes.
func isContested(objections []model.Objection) bool {
	return len(objections) > 0 && !slices.Contains(objections, model.Objection{})
}

func (l *Logged) hasMixedAlarms(db *datadir.Backend) bool {
	types := map[string]bool{}
	for _, alarm := range db.Alarms {
		types[alarm.Type] = true
	}
	for _, change := range l.Alarms {
		types[change.Type] = types[change.Type] || change.Raises
	}
	return types[etcdserverpb.AlarmType_NOSPACE.String()] && types[etcdserverpb.AlarmType_CORRUPT.String()]
}

// leasedKeys has the keys that may be on each lease. It reads the db at the first question, which most logs never raise.
type leasedKeys struct {
	// db is nil once it has been read.
	db      *snapdb.DB
	byLease map[int64]map[string]bool
	err     error
}

func (l *leasedKeys) of(lease int64) []string {
	if db := l.db; db != nil {
		l.db, l.err = nil, l.read(db)
	}
	return slices.Collect(maps.Keys(l.byLease[lease]))
}

func (l *leasedKeys) read(db *snapdb.DB) error {
	leaseOf := map[string]int64{}
	var kv snapdb.KeyValue
	err := db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil && kv.Lease != 0 {
			leaseOf[string(kv.Key)] = kv.Lease
		} else {
			delete(leaseOf, string(kv.Key))
		}
		return nil
	})
	for key, lease := range leaseOf {
		l.add(lease, key)
	}
	return err
}

func (l *leasedKeys) pass(paths []*model.Path) {
	for _, path := range paths {
		for _, w := range path.Writes {
			if w.Kind == model.Put && w.Lease != 0 {
				l.add(w.Lease, w.Key)
			}
		}
	}
}

func (l *leasedKeys) add(lease int64, key string) {
	if l.byLease[lease] == nil {
		l.byLease[lease] = map[string]bool{}
	}
	l.byLease[lease][key] = true
}
