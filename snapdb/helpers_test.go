package snapdb

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.etcd.io/bbolt"
	"pgregory.net/rapid"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t rapid.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

const smallPage = 1024

// rows is the content of a backend, by bucket and key.
type rows map[Bucket]map[string]string

func (r rows) add(bucket Bucket, key, value []byte) {
	if r[bucket] == nil {
		r[bucket] = map[string]string{}
	}
	r[bucket][string(key)] = string(value)
}

// numbered returns the rows of revisions 1 to count.
func numbered(count, valueSize int) map[string]string {
	items := map[string]string{}
	for main := range int64(count) {
		items[string(Revision{Main: main + 1}.Key())] = strings.Repeat("v", valueSize)
	}
	return items
}

// image has bbolt write a file with small pages, and returns it without spare room.
func image(t testing.TB, content rows, freelist bool) []byte {
	t.Helper()
	return imageOf(t, freelist, func(tx *bbolt.Tx) error {
		for name, items := range content {
			bucket, err := tx.CreateBucket([]byte(name))
			must(t, err)
			for key, value := range items {
				must(t, bucket.Put([]byte(key), []byte(value)))
			}
		}
		return nil
	})
}

func imageOf(t testing.TB, freelist bool, fill func(*bbolt.Tx) error) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	bolt, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: smallPage, NoSync: true, NoFreelistSync: !freelist})
	must(t, err)
	must(t, bolt.Update(fill))
	must(t, bolt.Close())
	content, err := os.ReadFile(path)
	must(t, err)
	return content[:openImage(t, content).Allocated()]
}

func openImage(t rapid.TB, content []byte) *DB {
	t.Helper()
	db, err := newDB("memory", bytes.NewReader(content), int64(len(content)))
	must(t, err)
	return db
}

func survey(t rapid.TB, db *DB) (*Survey, rows) {
	t.Helper()
	found := rows{}
	result, err := db.Survey(func(bucket Bucket, item *Item) error {
		found.add(bucket, item.Key, item.Value)
		return nil
	})
	must(t, err)
	return result, found
}
