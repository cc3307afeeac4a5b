package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Places in the history, in per cent of its revisions. The large dir's log has the last third.
const (
	beforeLog = 10
	inLog     = 95
)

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

// zeroLeaf returns a setup that zeroes the leaf with the revision at a place in the history.
func (d dataset) zeroLeaf(place int) func() error {
	return func() error {
		if err := d.freshCopy(); err != nil {
			return err
		}
		offset, size, err := findLeaf(d.db(d.copy), int64(d.txns*place/100))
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
