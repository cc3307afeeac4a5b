package snapdb

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"
	"pgregory.net/rapid"

	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
)

type pair struct{ Key, Value []byte }

func samePairs(t rapid.TB, what string, got, want []pair) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b pair) bool { return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) }) {
		equal(t, what, got, want)
	}
}

func scanPairs(t rapid.TB, db *DB, file []byte, scan Scan) (pairs []pair) {
	t.Helper()
	must(t, db.Scan(scan, func(item *Item) error {
		if !bytes.HasPrefix(file[item.Offset:], item.Value) {
			return fmt.Errorf("the value of %q is not at offset %d", item.Key, item.Offset)
		}
		pairs = append(pairs, pair{bytes.Clone(item.Key), bytes.Clone(item.Value)})
		return nil
	}))
	return pairs
}

// churn puts or deletes a run of keys. Long keys make the tree deep.
func churn(t *rapid.T, tx *bbolt.Tx, keySize int) {
	bucket, err := tx.CreateBucketIfNotExists([]byte(rapid.SampledFrom([]Bucket{KeyBucket, KeyBucket, MetaBucket, LeaseBucket}).Draw(t, "bucket")))
	must(t, err)
	first, count := rapid.IntRange(0, 300).Draw(t, "first"), rapid.SampledFrom([]int{0, 2, 40, 400}).Draw(t, "count")
	maxValue := rapid.SampledFrom([]int{-1, 0, 30, 300, 5000}).Draw(t, "largest value, or -1 to delete")
	random := rand.NewChaCha8([32]byte{byte(first)})
	for i := first; i < first+count; i++ {
		key := fmt.Appendf(nil, "%0*d", keySize, i)
		if maxValue < 0 {
			must(t, bucket.Delete(key))
			continue
		}
		value := make([]byte, rand.New(random).IntN(maxValue+1))
		_, _ = random.Read(value) // never fails
		must(t, bucket.Put(key, value))
	}
}

func TestWalkerAgreesWithBbolt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	rapid.Check(t, func(t *rapid.T) {
		must(t, os.RemoveAll(path))
		options := &bbolt.Options{
			PageSize:       rapid.SampledFrom([]int{512, 1024, 4096, 16384}).Draw(t, "page size"),
			NoFreelistSync: rapid.Bool().Draw(t, "no freelist"),
			NoSync:         true, NoGrowSync: true,
		}
		bolt, err := bbolt.Open(path, 0o600, options)
		must(t, err)
		defer bolt.Close()
		keySize := rapid.SampledFrom([]int{4, 17, 150}).Draw(t, "key size")
		for range rapid.IntRange(1, 6).Draw(t, "transactions") {
			must(t, bolt.Update(func(tx *bbolt.Tx) error {
				churn(t, tx, keySize)
				return nil
			}))
		}
		db, err := Open(path)
		must(t, err)
		defer db.Close()
		file, err := os.ReadFile(path)
		must(t, err)
		tx, err := bolt.Begin(false)
		must(t, err)
		defer func() { must(t, tx.Rollback()) }()

		equal(t, "txid", int(db.Meta.TxID), tx.ID())
		equal(t, "allocated", db.Allocated(), tx.Size())
		var usage []BucketUsage
		must(t, tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			from := fmt.Appendf(nil, "%0*d", keySize, rapid.IntRange(0, 700).Draw(t, "from"))
			usage = append(usage, checkBucket(t, db, file, Bucket(name), bucket, from))
			return nil
		}))
		result, _ := survey(t, db)
		equal(t, "damage", result.Damage, nil)
		equal(t, "usage", result.Buckets, usage)
		stats := bolt.Stats()
		equal(t, "used pages", result.UsedPages, int64(db.Meta.HighWater)-int64(stats.FreePageN+stats.PendingPageN))
		if !options.NoFreelistSync {
			equal(t, "freelist", result.Freelist, &Freelist{Page: db.Meta.Freelist})
		}
	})
}

func checkBucket(t *rapid.T, db *DB, file []byte, name Bucket, bucket *bbolt.Bucket, from []byte) BucketUsage {
	stats := bucket.Stats()
	usage := BucketUsage{Bucket: name, Pages: int64(stats.BranchPageN + stats.BranchOverflowN + stats.LeafPageN + stats.LeafOverflowN)}
	var all, tail []pair
	must(t, bucket.ForEach(func(key, value []byte) error {
		usage.Keys, usage.Bytes = usage.Keys+1, usage.Bytes+int64(len(key)+len(value))
		if all = append(all, pair{key, value}); bytes.Compare(key, from) >= 0 {
			tail = append(tail, pair{key, value})
		}
		return nil
	}))
	samePairs(t, "forward", scanPairs(t, db, file, Scan{Bucket: name}), all)
	samePairs(t, "from a key", scanPairs(t, db, file, Scan{Bucket: name, From: from}), tail)
	slices.Reverse(all)
	slices.Reverse(tail)
	samePairs(t, "backward", scanPairs(t, db, file, Scan{Bucket: name, Backward: true}), all)
	samePairs(t, "backward to a key", scanPairs(t, db, file, Scan{Bucket: name, From: from, Backward: true}), tail)

	value, err := db.Get(name, from)
	must(t, err)
	if want := bucket.Get(from); !bytes.Equal(value, want) || (value == nil) != (want == nil) {
		t.Fatalf("Get(%q) = %q, want %q", from, value, want)
	}
	return usage
}

func TestBranchWithMoreThanOneBatchOfChildren(t *testing.T) {
	want := rows{KeyBucket: numbered(24, batchBytes/8)}
	result, got := survey(t, openImage(t, image(t, want, false)))
	equal(t, "damage", result.Damage, nil)
	equal(t, "rows", got, want)
}

func TestNoAllocationPerItem(t *testing.T) {
	const count = 20_000
	db := openImage(t, imageOf(t, false, func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte(KeyBucket))
		for main := int64(1); main <= count && err == nil; main++ {
			err = bucket.Put(Revision{Main: main}.Key(), []byte("\x0a\x01k"))
		}
		return err
	}))
	var kv KeyValue
	allocations := testing.AllocsPerRun(1, func() { must(t, db.Scan(Scan{Bucket: KeyBucket}, kv.Decode)) })
	equal(t, "last revision", kv.Main, count)
	if allocations > count/10 {
		t.Errorf("%v allocations for %d items", allocations, count)
	}
}

func FuzzPages(f *testing.F) {
	small := rows{
		MetaBucket:    {ConsistentIndexKey: string(EncodeUint(7)), ConfStateKey: `{"voters":[1]}`, StorageVersionKey: "3.6.0"},
		MembersBucket: {"1": `{"id":1,"peerURLs":["http://a"]}`},
	}
	f.Add(image(f, small, false))
	small[KeyBucket] = numbered(12, 100)
	f.Add(image(f, small, true))
	f.Add(image(f, rows{KeyBucket: numbered(2, smallPage)}, false))

	f.Fuzz(func(t *testing.T, file []byte) {
		fuzzguard.Run(t, len(file), func() {
			db, err := newDB("memory", bytes.NewReader(file), int64(len(file)))
			if _, rejected := errors.AsType[*MetaError](err); rejected {
				return
			}
			must(t, err)
			checkAnyFile(t, db, file)
			if older := db.Older(); older != nil {
				checkAnyFile(t, older, file)
			}
		})
	})
}

// checkAnyFile checks what holds however damaged the pages are.
func checkAnyFile(t *testing.T, db *DB, file []byte) {
	result, _ := survey(t, db)
	_, err := db.ReadState()
	must(t, err)
	ignore := func(*PageError) {}
	forward := scanPairs(t, db, file, Scan{Bucket: KeyBucket, Damaged: ignore})
	backward := scanPairs(t, db, file, Scan{Bucket: KeyBucket, Damaged: ignore, Backward: true})
	scanPairs(t, db, file, Scan{Bucket: KeyBucket, Damaged: ignore, From: Revision{Main: 6}.Key()})
	if result.DamageCount == 0 {
		slices.Reverse(backward)
		samePairs(t, "backward, reversed", backward, forward)
		if !slices.IsSortedFunc(forward, func(a, b pair) int { return bytes.Compare(a.Key, b.Key) }) {
			t.Fatal("keys are out of order, but no damage was reported")
		}
	}
}
