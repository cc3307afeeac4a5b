package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// inLog is a revision that the log still has: etcd's purge leaves about 200,000 of these txns.
func (d dataset) inLog() int { return d.txns - 32_000 }

// beforeLog is a revision that the log no longer has, once its first segment is gone.
func (d dataset) beforeLog() int { return d.txns / 10 }

// recovered lies in the copy, so that a fresh copy removes it.
func (d dataset) recovered() string { return filepath.Join(d.copy, "recovered.db") }

func (d dataset) loseSnapFiles() error {
	errs := []error{d.freshCopy()}
	files, err := filepath.Glob(filepath.Join(d.copy, "member", "snap", "*.snap"))
	for _, file := range files {
		errs = append(errs, os.Remove(file))
	}
	return errors.Join(append(errs, err)...)
}

// zeroLeaf returns a setup that zeroes the leaf that holds a revision.
func (d dataset) zeroLeaf(revision int) func() error {
	return func() error {
		if err := d.freshCopy(); err != nil {
			return err
		}
		offset, size, err := findLeaf(d.db(d.copy), int64(revision))
		if err != nil {
			return err
		}
		file, err := os.OpenFile(d.db(d.copy), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(make([]byte, size), offset)
		return errors.Join(err, file.Close())
	}
}

// loseRows zeroes a leaf that nothing can bring back. etcd has yet to purge the small dir's first segment.
func (d dataset) loseRows() error {
	if err := d.zeroLeaf(d.beforeLog())(); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(d.copy, "member", "wal", "0000000000000000-0000000000000000.wal"))
}

func findLeaf(path string, revision int64) (offset int64, size int, err error) {
	db, err := snapdb.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer db.Close()
	from := snapdb.Revision{Main: revision}.Key()
	err = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: from}, func(item *snapdb.Item) error {
		offset = item.Offset - item.Offset%int64(db.Meta.PageSize)
		return snapdb.ErrStop
	})
	return offset, db.Meta.PageSize, err
}

// repo lies beside the copy, since it may not be inside.
func (d dataset) repo() string { return d.copy + "-repo" }

// loseDB makes the copy one that has only a log.
func (d dataset) loseDB() error {
	d.dir = d.unsnapped
	return errors.Join(d.freshCopy(), os.Remove(d.db(d.copy)))
}

// serveCopy returns once real etcd serves from the copy.
func (d dataset) serveCopy() error {
	return etcdtest.Trial(func(t etcdtest.T) { etcdtest.Open(t, d.copy).Start(etcdtest.V36, "--snapshot-count=1000000") })
}
