package apply

import (
	"slices"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdmend/etcdmend/internal/release"
)

// A compaction keeps the tombstones of its own revision, so that a watch from
// there sees the deletes. Older releases drop them, and leave them out of HashKV
// only while the store has a live key. Newer ones always leave them out. So in
// a store without keys, only their absence gives the same hash on both.

func dropsTombstones(d release.Differences) bool { return d.Has(release.DropsTombstonesAtMark) }

// dropHashedTombstones removes the tombstones at the mark if they could change
// the member's HashKV.
func (a *Applier) dropHashedTombstones() {
	if a.lastCompaction.index == 0 || hasKeys(a.kv, []byte{0}, []byte{}) {
		return
	}
	if !slices.ContainsFunc(a.minorsAt(a.lastCompaction).Appliers(), dropsTombstones) {
		return
	}
	mark := a.kv.FirstRev()
	from := mvcc.RevToBytes(mvcc.Revision{Main: mark}, mvcc.NewRevBytes())
	to := mvcc.RevToBytes(mvcc.Revision{Main: mark + 1}, mvcc.NewRevBytes())
	tx := a.backend.BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	keys, _ := tx.UnsafeRange(schema.Key, from, to, 0)
	for _, key := range keys {
		if mvcc.IsTombstone(key) {
			tx.UnsafeDelete(schema.Key, key)
		}
	}
}
