package inspect_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/snapdb"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// row is one row of a backend.
type row struct {
	bucket     snapdb.Bucket
	key, value []byte
}

func record(at snapdb.Revision, kv *mvccpb.KeyValue) row {
	value, err := proto.Marshal(kv)
	if err != nil {
		panic(err)
	}
	return row{snapdb.KeyBucket, at.Key(), value}
}

func put(revision int64, key, value string) row {
	return record(snapdb.Revision{Main: revision}, &mvccpb.KeyValue{Key: []byte(key), Value: []byte(value), ModRevision: revision, Version: 1})
}

func deletion(revision int64, key string) row {
	return record(snapdb.Revision{Main: revision, Tombstone: true}, &mvccpb.KeyValue{Key: []byte(key)})
}

func compaction(stage string, revision int64) row {
	return row{snapdb.MetaBucket, []byte(stage), snapdb.Revision{Main: revision}.Key()}
}

func storeOf(t testing.TB, rows ...row) *inspect.Store {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoFreelistSync: true})
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		for _, r := range rows {
			bucket, err := tx.CreateBucketIfNotExists([]byte(r.bucket))
			must(t, err)
			must(t, bucket.Put(r.key, r.value))
		}
		return nil
	}))
	must(t, db.Close())
	m, err := datadir.OpenContext(context.Background(), path, datadir.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	store, err := inspect.Open(m)
	must(t, err)
	return store
}
