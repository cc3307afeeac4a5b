package scratch

import (
	"context"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Patch is [Build] for a backend whose survey lists only some bad leaves of the key bucket.
// It starts from a copy that has all else. It returns nil if those turn out to be anything but leaves.
//
// bbolt cannot open a tree with a bad page, so each first becomes a leaf with one stand-in
// row. Neither a stand-in nor a half-filled tree may remain in a free page or behind the
// older meta page, where a later rebuild, or etcd, would take it for an earlier state.
func Patch(ctx context.Context, db *snapdb.DB, damaged *snapdb.Survey, growth int64, fill func(*Builder) error) (*job.Scratch, error) {
	f, err := copyWithHoles(ctx, db, damaged.Damage, growth)
	if err != nil {
		return nil, err
	}
	patched, err := f.patch(db, damaged, fill)
	if !patched || err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f.scratch(), nil
}

// Extend returns a copy of a sound backend that keeps the key bucket and has every other
// bucket empty, and then gets what fill adds.
func Extend(ctx context.Context, db *snapdb.DB, growth int64, fill func(*Builder) error) (*job.Scratch, error) {
	f, err := copyWithHoles(ctx, db, nil, growth)
	if err != nil {
		return nil, err
	}
	if err := f.refill(emptyAllButKeys, fill); err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f.scratch(), nil
}

func (f *file) patch(original *snapdb.DB, damaged *snapdb.Survey, fill func(*Builder) error) (patched bool, err error) {
	out, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	for _, leaf := range damaged.Damage {
		if _, err := out.WriteAt(original.LeafWithKey(leaf.Page, leaf.Low), leaf.Offset); err != nil {
			return false, err
		}
	}
	if fit, err := f.standInsFit(damaged); !fit || err != nil {
		return false, err
	}
	deleteStandIns := func(tx *bolt.Tx) (err error) {
		for _, leaf := range damaged.Damage {
			err = errors.Join(err, tx.Bucket([]byte(snapdb.KeyBucket)).Delete(leaf.Low))
		}
		return err
	}
	if err := f.refill(deleteStandIns, fill); err != nil {
		return false, err
	}
	// Each of these was in the tree, and bbolt does not reuse a page in the commit that frees it.
	zeros := make([]byte, original.Meta.PageSize)
	for _, leaf := range damaged.Damage {
		if _, err := out.WriteAt(zeros, leaf.Offset); err != nil {
			return false, err
		}
	}
	db, err := snapdb.Open(f.path)
	if err != nil {
		return false, err
	}
	return true, errors.Join(out.Truncate(max(original.Size, db.Allocated())), db.Close())
}

// standInsFit reports whether the copy is a tree that bbolt could have made, of every
// stand-in and all other rows. A bad page does not say what it was: it may have been a
// branch, a free page that a stale branch names, or a part of another leaf.
func (f *file) standInsFit(damaged *snapdb.Survey) (bool, error) {
	db, err := snapdb.Open(f.path)
	if err != nil {
		return false, err
	}
	defer db.Close()
	isHole := map[snapdb.PageID]bool{}
	for _, hole := range damaged.Damage {
		isHole[hole.Page] = true
	}
	var standIns int64
	survey, err := db.WithContext(f.ctx).Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		if bucket == snapdb.KeyBucket && isHole[snapdb.PageID(item.Offset/int64(db.Meta.PageSize))] {
			standIns++
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	hasEachRow := standIns == int64(len(damaged.Damage)) && keyRows(survey) == keyRows(damaged)+standIns
	return survey.DamageCount == 0 && !survey.Uneven && hasEachRow, nil
}

func keyRows(survey *snapdb.Survey) int64 {
	for _, usage := range survey.Buckets {
		if usage.Bucket == snapdb.KeyBucket {
			return usage.Keys
		}
	}
	return 0
}

// refill makes every change in one commit.
func (f *file) refill(makeRoom func(*bolt.Tx) error, fill func(*Builder) error) error {
	return f.update(func(db *bolt.DB) error {
		return db.Update(func(tx *bolt.Tx) error {
			if err := makeRoom(tx); err != nil {
				return err
			}
			return fill(&Builder{ctx: f.ctx, db: db, tx: tx, inOneCommit: true})
		})
	})
}

func emptyAllButKeys(tx *bolt.Tx) error {
	var others []string
	err := tx.ForEach(func(name []byte, _ *bolt.Bucket) error {
		if snapdb.Bucket(name) != snapdb.KeyBucket {
			others = append(others, string(name))
		}
		return nil
	})
	for _, name := range others {
		err = errors.Join(err, tx.DeleteBucket([]byte(name)))
	}
	return errors.Join(err, createEtcdBuckets(tx))
}
