package inspect_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/snapdb"
)

func listed(t *testing.T, store *inspect.Store, prefix string, revision int64) string {
	t.Helper()
	keys, err := store.Keys([]byte(prefix), revision)
	must(t, err)
	var pairs []string
	for _, key := range keys {
		value, err := store.Read(key)
		must(t, err)
		pairs = append(pairs, key.Name+"="+string(value))
	}
	return strings.Join(pairs, " ")
}

func TestKeysAndGetAgreeAtEachRevision(t *testing.T) {
	bump := record(snapdb.Revision{Main: 9}, &mvccpb.KeyValue{})
	store := storeOf(t, put(2, "b", "1"), put(3, "a", "2"), deletion(4, "b"), put(5, "b", "3"), put(6, "a", ""), bump)
	for revision, want := range map[int64]string{1: "", 2: "b=1", 3: "a=2 b=1", 4: "a=2", 5: "a=2 b=3", inspect.Latest: "a= b=3"} {
		equal(t, fmt.Sprint("keys at ", revision), listed(t, store, "", revision), want)
		var pairs []string
		for _, key := range []string{"", "a", "b"} {
			kv, err := store.Get([]byte(key), revision)
			if must(t, err); kv != nil {
				pairs = append(pairs, key+"="+string(kv.Value))
			}
		}
		equal(t, fmt.Sprint("gets at ", revision), strings.Join(pairs, " "), want)
	}
	equal(t, "keys with a prefix", listed(t, store, "b", inspect.Latest), "b=3")
}

func TestRevisionsOutOfReach(t *testing.T) {
	store := storeOf(t, put(2, "a", "1"), put(3, "a", "2"), put(4, "a", "3"), compaction(snapdb.ScheduledCompactKey, 3))
	_, err := store.Keys(nil, 2)
	compacted, _ := errors.AsType[*inspect.CompactedError](err)
	equal(t, "below the compaction", compacted, &inspect.CompactedError{Wanted: 2, Oldest: 3})
	_, err = store.Get([]byte("a"), 5)
	future, _ := errors.AsType[*inspect.FutureError](err)
	equal(t, "above the newest", future, &inspect.FutureError{Wanted: 5, Newest: 4})
	equal(t, "at the compaction", listed(t, store, "", 3), "a=2")
}

func TestBadRecordIsSkippedAndReportedOnce(t *testing.T) {
	bad := row{snapdb.KeyBucket, snapdb.Revision{Main: 3}.Key(), []byte{0xff}}
	store := storeOf(t, put(2, "a", "1"), bad, put(4, "b", "2"))
	for range 2 {
		equal(t, "keys", listed(t, store, "", inspect.Latest), "a=1 b=2")
	}
	equal(t, "places skipped", len(store.Skipped.Places), 1)
}

func TestHashOfInterruptedCompactionIsThatOfTheFinishedOne(t *testing.T) {
	for name, later := range map[string]row{"a key remains": put(5, "b", "4"), "no key remains": deletion(5, "a")} {
		scheduled := compaction(snapdb.ScheduledCompactKey, 4)
		got, err := storeOf(t, put(2, "a", "1"), put(3, "a", "2"), put(4, "a", "3"), later, scheduled).Hash(inspect.Latest)
		must(t, err)
		want, err := storeOf(t, put(4, "a", "3"), later, scheduled, compaction(snapdb.FinishedCompactKey, 4)).Hash(inspect.Latest)
		must(t, err)
		equal(t, name, got, want)
	}
}

func TestPassesDoNotAllocateForEachRecord(t *testing.T) {
	const records = 20_000
	var rows []row
	for i := range int64(records) {
		rows = append(rows, put(i+2, fmt.Sprint("/a/key/whose/name/is/too/long/for/the/stack/", i%10), "value"))
	}
	store := storeOf(t, rows...)
	allocations := testing.AllocsPerRun(1, func() {
		_, hashErr := store.Hash(inspect.Latest)
		_, keysErr := store.Keys(nil, inspect.Latest)
		_, statsErr := store.Stats(10)
		must(t, errors.Join(hashErr, keysErr, statsErr))
	})
	if allocations > records/10 {
		t.Errorf("%v allocations for %d records", allocations, records)
	}
}

func TestDiff(t *testing.T) {
	a := storeOf(t, put(2, "gone", "1"), put(3, "rotten", "1"), put(4, "same", "1"), put(5, "touched", "1"))
	b := storeOf(t, put(3, "rotten", "2"), put(4, "same", "1"), put(6, "touched", "1"), put(7, "new", "1"),
		put(8, "gone", "1"), deletion(9, "gone"), put(10, "brief", "1"), deletion(11, "brief"))
	var got []string
	must(t, inspect.Diff(inspect.Side{Store: a}, inspect.Side{Store: b}, nil, func(d *inspect.Difference) error {
		got = append(got, fmt.Sprintf("%s %s %s", d.Change, d.Name, d.Fields))
		return nil
	}))
	equal(t, "differences", got, []string{"removed gone []", "added new []", "changed rotten [value]", "changed touched [mod_revision]"})
}

func TestStatsGroupsAndRanks(t *testing.T) {
	const pod, node = "/registry/pods/shop/web", "/registry/minions/one"
	stats, err := storeOf(t,
		put(2, pod, strings.Repeat("x", 900)), put(3, node, "1"), put(4, node, "2"), put(5, node, "3"),
		deletion(6, pod), put(7, "plain", "1"), put(8, "app/\xff/x", strings.Repeat("x", 500)),
	).Stats(4)
	must(t, err)
	summary := func(groups []inspect.Group) (lines []string) {
		for _, g := range groups {
			lines = append(lines, fmt.Sprintf("%s %d/%d", g.Name, g.Keys, g.Revisions))
		}
		return lines
	}
	equal(t, "prefixes", summary(stats.Prefixes), []string{"/registry/pods/ 0/2", "app/\xff/ 1/1", "/registry/minions/ 1/3", " 1/1"})
	equal(t, "resources", summary(stats.Resources), []string{"pods 0/2", "nodes 1/3"})
	equal(t, "namespaces", summary(stats.Namespaces), []string{"shop 0/2"})
	equal(t, "most rewritten", summary(stats.MostRewritten), []string{node + " 1/3", pod + " 0/2"})
	equal(t, "live bytes of a deleted key", stats.LargestKeys[0].LiveBytes, 0)

	encoded, err := json.Marshal(stats.Prefixes[1])
	if must(t, err); !strings.Contains(string(encoded), `"name_base64":"YXBwL/8v"`) {
		t.Errorf("a name that is not UTF-8 became %s", encoded)
	}
}

func TestRowsOfBucketsThatNoFixtureFills(t *testing.T) {
	store := storeOf(t,
		row{snapdb.AlarmBucket, []byte{0x08, 0x2a, 0x10, 0x01}, nil},
		row{snapdb.MembersRemovedBucket, []byte("2a"), []byte("removed")},
		row{snapdb.ClusterBucket, []byte(snapdb.DowngradeKey), []byte(`{"target-version":"3.5.0","enabled":true}`)},
		row{snapdb.AuthUsersBucket, []byte("bad"), []byte("$2a$10$hash")},
	)
	var got []string
	for _, bucket := range snapdb.EtcdBuckets() {
		must(t, store.Rows(bucket, func(object []byte) error {
			got = append(got, string(object))
			return nil
		}))
	}
	equal(t, "rows", got, []string{
		`{"member_id":"2a","type":"NOSPACE"}`,
		`{"key":"downgrade","value":{"enabled":true,"target_version":"3.5.0"}}`,
		`{"id":"2a"}`,
	})
	equal(t, "places skipped", len(store.Skipped.Places), 1)
}
