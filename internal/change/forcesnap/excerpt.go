package forcesnap

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// excerpt is the part of a db that some entries can touch. etcd's applier begins by indexing
// every row, which costs more time and memory than all the rest of an edit. So it is given
// only the small buckets, and every row of the keys that are deleted or have the newest revision.
//
// The other keys are bystanders. A delete leaves their rows alone. Those rows are all older than
// a compaction to the newest revision, which so keeps just the last row of each live key. The
// rows at the compaction's own revision, on which releases differ, are in the excerpt.
//
// For example, take a@2, b@3, a@4, b@5 and c@6, and entries that compact to 6 and delete b.
// The applier gets b@3, b@5 and c@6, and leaves b@5, c@6 and a tombstone b@7. Of the
// bystander a, a@4 is kept.
type excerpt struct {
	ctx      context.Context
	backend  *datadir.Backend
	deletes  []*etcdserverpb.DeleteRangeRequest
	compacts bool

	// newest are the keys that have a row at the db's revision.
	newest map[string]bool
	// lastRows has that of each bystander, if the entries compact. A name is a hash of 128 bits, of which this takes the first half.
	lastRows packed.Table[lastRow]
	seeds    [2]maphash.Seed
}

type lastRow struct {
	snapdb.Revision
	secondHalf uint64
}

// newExcerpt returns nil for a db that the applier needs all of.
func newExcerpt(ctx context.Context, backend *datadir.Backend) *excerpt {
	if isCompacting := backend.ScheduledCompaction != backend.FinishedCompaction; backend.DB == nil || isCompacting {
		return nil
	}
	return &excerpt{ctx: ctx, backend: backend, newest: map[string]bool{}, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
}

// admit widens the excerpt for a request, or reports that the request needs the whole db.
func (x *excerpt) admit(request *etcdserverpb.InternalRaftRequest) bool {
	switch {
	case request.GetDeleteRange() != nil:
		keys := request.GetDeleteRange()
		x.deletes = append(x.deletes, &etcdserverpb.DeleteRangeRequest{Key: bytes.Clone(keys.Key), RangeEnd: bytes.Clone(keys.RangeEnd)})
		return len(x.deletes) <= maxDeletes
	case request.GetCompaction() != nil:
		x.compacts = true
		return request.GetCompaction().Revision == x.backend.Revision
	}
	return request.GetAlarm() != nil || request.GetAuthDisable() != nil
}

// maxDeletes bounds the ranges that each row is held against.
const maxDeletes = 100

func (x *excerpt) has(key []byte) bool {
	isDeleted := func(r *etcdserverpb.DeleteRangeRequest) bool {
		if len(r.RangeEnd) == 0 {
			return bytes.Equal(key, r.Key)
		}
		isEndless := bytes.Equal(r.RangeEnd, []byte{0})
		return bytes.Compare(key, r.Key) >= 0 && (isEndless || bytes.Compare(key, r.RangeEnd) < 0)
	}
	isBump := len(key) == 0
	return isBump || x.newest[string(key)] || slices.ContainsFunc(x.deletes, isDeleted)
}

// write returns the excerpt as a db.
func (x *excerpt) write() (*job.Scratch, error) {
	db := x.backend.DB
	var row snapdb.KeyValue
	newest := snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: x.backend.Revision}.Key()}
	err := db.Scan(newest, func(item *snapdb.Item) error {
		err := row.Decode(item)
		x.newest[string(row.Key)] = true
		return err
	})
	if err != nil {
		return nil, err
	}
	return scratch.Build(x.ctx, 0, func(b *scratch.Builder) error {
		if err := copyItems(b, db, x.sortOut); err != nil {
			return err
		}
		// The applier asks whether any key is left, so one bystander stands for all.
		for revision := range x.survivors {
			value, err := db.Get(snapdb.KeyBucket, revision.Key())
			return errors.Join(err, b.Put(snapdb.KeyBucket, revision.Key(), value))
		}
		return nil
	})
}

// sortOut reports whether an item belongs in the excerpt, and takes note of a bystander's.
func (x *excerpt) sortOut(row *snapdb.KeyValue) bool {
	switch {
	case row == nil || x.has(row.Key):
		return true
	case x.compacts:
		x.lastRowOf(row.Key).Revision = row.Revision
	}
	return false
}

func (x *excerpt) lastRowOf(key []byte) *lastRow {
	secondHalf := maphash.Bytes(x.seeds[1], key)
	for firstHalf := maphash.Bytes(x.seeds[0], key); ; firstHalf++ {
		number, isNew := x.lastRows.Add(firstHalf)
		if last := x.lastRows.At(number); isNew || last.secondHalf == secondHalf {
			last.secondHalf = secondHalf
			return last
		}
	}
}

// survivors yields the rows of bystanders that a compaction keeps.
func (x *excerpt) survivors(yield func(snapdb.Revision) bool) {
	for last := range x.lastRows.All() {
		if !last.Tombstone && !yield(last.Revision) {
			return
		}
	}
}

// merge returns the whole db, given the excerpt with the entries applied. After a compaction it is packed.
func (x *excerpt) merge(path string) (_ *job.Scratch, isPacked bool, err error) {
	applied, err := datadir.OpenBackend(path)
	if err != nil {
		return nil, false, err
	}
	defer applied.DB.Close()
	addChanges := func(b *scratch.Builder) error {
		return copyItems(b, applied.DB, func(row *snapdb.KeyValue) bool { return row == nil || row.Main > x.backend.Revision })
	}
	if applied.Compacted() == x.backend.Compacted() {
		merged, err := scratch.Extend(x.ctx, x.backend.DB, applied.Size, addChanges)
		return merged, false, err
	}
	kept := slices.Collect(x.survivors)
	err = applied.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		revision, err := snapdb.ParseRevision(item.Key)
		kept = append(kept, revision)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	x.lastRows = packed.Table[lastRow]{}
	slices.SortFunc(kept, snapdb.Revision.Compare)
	survives := func(row *snapdb.KeyValue) bool {
		for row != nil && len(kept) > 0 && kept[0].Compare(row.Revision) < 0 {
			kept = kept[1:]
		}
		return row != nil && len(kept) > 0 && kept[0] == row.Revision
	}
	merged, err := scratch.Build(x.ctx, x.backend.Size, func(b *scratch.Builder) error {
		if err := copyItems(b, x.backend.DB, survives); err != nil {
			return err
		}
		return addChanges(b)
	})
	return merged, true, err
}

// copyItems adds the items of a sound db that keep accepts. keep is given nil for those outside the key bucket.
func copyItems(b *scratch.Builder, db *snapdb.DB, keep func(*snapdb.KeyValue) bool) error {
	var decoded snapdb.KeyValue
	survey, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		var row *snapdb.KeyValue
		if bucket == snapdb.KeyBucket {
			row = &decoded
			if err := row.Decode(item); err != nil {
				return err
			}
		}
		if !keep(row) {
			return nil
		}
		return b.Put(bucket, item.Key, item.Value)
	})
	if err == nil && survey.DamageCount > 0 {
		return survey.Damage[0]
	}
	return err
}
