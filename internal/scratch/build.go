package scratch

import (
	"bytes"
	"context"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// commitEvery bounds the memory of a transaction that builds a backend.
const commitEvery = 16 << 20

// Builder adds items to a new backend. Those of one bucket must come in key order.
type Builder struct {
	ctx     context.Context
	db      *bolt.DB
	tx      *bolt.Tx
	pending int
	// inOneCommit is set where the caller owns the transaction.
	inOneCommit bool
}

// Build returns a new backend with etcd's buckets and what fill puts in them,
// packed as tightly as etcd's defragmentation packs it.
func Build(ctx context.Context, size int64, fill func(*Builder) error) (_ *job.Scratch, err error) {
	f, err := copyWithHoles(ctx, nil, nil, size)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, f.Remove())
		}
	}()
	b := &Builder{ctx: ctx}
	if b.db, err = f.open(); err != nil {
		return nil, err
	}
	if b.tx, err = b.db.Begin(true); err != nil {
		return nil, errors.Join(err, b.db.Close())
	}
	if err = createEtcdBuckets(b.tx); err == nil {
		err = fill(b)
	}
	var used int64
	if b.tx != nil {
		err = errors.Join(err, b.tx.Commit(), b.db.View(func(tx *bolt.Tx) error {
			used = tx.Size()
			return nil
		}))
	}
	if err := errors.Join(err, b.db.Close()); err != nil {
		return nil, err
	}
	return f.scratch(), os.Truncate(f.path, used) // bbolt grows the file ahead of need
}

func createEtcdBuckets(tx *bolt.Tx) error {
	for _, bucket := range snapdb.EtcdBuckets() {
		if _, err := tx.CreateBucketIfNotExists([]byte(bucket)); err != nil {
			return err
		}
	}
	return nil
}

// Put adds one item.
func (b *Builder) Put(name snapdb.Bucket, key, value []byte) (err error) {
	if err := b.ctx.Err(); err != nil {
		return err
	}
	b.pending += len(key) + len(value)
	if b.pending > commitEvery && !b.inOneCommit {
		tx := b.tx
		b.tx = nil // so that Build does not commit it again after an error
		b.pending = 0
		if err := tx.Commit(); err != nil {
			return err
		}
		if b.tx, err = b.db.Begin(true); err != nil {
			return err
		}
	}
	bucket, err := b.tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	bucket.FillPercent = 0.9
	return bucket.Put(key, bytes.Clone(value))
}

// Rebuild copies the items of a backend that keep accepts, leaving out bad pages.
func Rebuild(ctx context.Context, db *snapdb.DB, keep func(snapdb.Bucket, *snapdb.Item) bool) (*job.Scratch, error) {
	return Build(ctx, db.Size, func(b *Builder) error {
		_, err := db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
			if keep != nil && !keep(bucket, item) {
				return nil
			}
			return b.Put(bucket, item.Key, item.Value)
		})
		return err
	})
}
