package rebuild

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

func requireProved(t *testing.T, want []byte, m *datadir.Member, from ...*datadir.Member) *Result {
	t.Helper()
	result, got := rebuilt(t, m, from...)
	if result.Proof != Proved {
		t.Fatalf("%s: %q", result.Proof, result.Losses)
	}
	requireSame(t, readContents(t, openDB(t, want)), got)
	return result
}

var padding = strings.Repeat(".", 200)

// busyLife has old keys, and then a log that creates 100 more, rewrites a few,
// deletes every tenth old one and compacts. It returns the log's first entry.
func busyLife(t *testing.T) (l *life, first uint64) {
	l = plainLife(t, "a")
	first = l.last() + 1
	for i := range 100 {
		l.update(fmt.Sprint("/made/", i), fmt.Sprint(i, padding))
		l.update(fmt.Sprint("/hot/", i%3), fmt.Sprint(i))
		if key := fmt.Sprint("/old/", i); i%10 == 0 && i < oldKeys {
			l.apply(guarded(key, l.modified[key], deleteOp(key)))
			l.apply(guarded("/hot/0", 2, deleteOp("/hot/0"))) // a rival that loses
		}
	}
	l.commit()
	l.compact(l.revision())
	l.commit()
	for i := range 60 {
		l.update(fmt.Sprint("/late/", i), fmt.Sprint(i, padding))
	}
	l.commit()
	return l, first
}

func (l *life) newest() []byte { return l.commits[len(l.commits)-1] }

func TestLeafThatTheLogCovers(t *testing.T) {
	l, first := busyLife(t)
	for _, key := range []string{"/made/50", "/late/30", "/late/59"} {
		t.Run(key, func(t *testing.T) {
			result := requireProved(t, l.newest(), l.member(zeroRevision(t, l.newest(), l.modified[key]), first))
			if !strings.Contains(fmt.Sprint(result.Notes), "Taken from the log") && result.Replayed == 0 {
				t.Errorf("nothing came from the log: %+v", result)
			}
		})
	}
}

func topOf(t *testing.T, content []byte) snapdb.PageID {
	id, err := openDB(t, content).DB.RootOf(snapdb.KeyBucket)
	must(t, err)
	return id
}

func TestLostOrStaleTopOfTheTree(t *testing.T) {
	l, first := busyLife(t)
	oldLeaf := bytes.Clone(pageOf(l.commits[0], 0))
	must(t, openDB(t, l.commits[0]).DB.Pages(func(page *snapdb.Page) error {
		if _, err := snapdb.ParseRevision(firstKeyOf(page)); err == nil && len(page.Items) > 0 {
			copy(oldLeaf, pageOf(l.commits[0], page.ID))
		}
		return nil
	}))
	for name, spoil := range map[string]func(page []byte){
		"zeroed":      func(page []byte) { clear(page) },
		"an old leaf": func(page []byte) { copy(page[8:], oldLeaf[8:]) },
	} {
		t.Run(name, func(t *testing.T) {
			db := bytes.Clone(l.newest())
			spoil(pageOf(db, topOf(t, db)))
			clear(pageOf(db, openDB(t, db).DB.Other.ID))
			requireProved(t, l.newest(), l.member(db, first))
		})
	}
}

func TestLostLastRowsOfUndatedKeysAreLeftToTheApplier(t *testing.T) {
	l := plainLife(t, "a")
	l.compact(l.revision())
	first := l.last() + 1
	for i := range 30 {
		l.update(fmt.Sprint("/made/", i), fmt.Sprint(i, padding))
	}
	for i := range 20 {
		l.update(fmt.Sprint("/old/", i), fmt.Sprint(i, padding))
	}
	db := bytes.Clone(l.commit())
	// With no branch left, nothing shows that the old keys were live when these txns compared them.
	sound := openDB(t, l.newest()).DB
	must(t, sound.Pages(func(page *snapdb.Page) error {
		revision, err := snapdb.ParseRevision(firstKeyOf(page))
		isOlderRoot := err != nil && page.ID != sound.Meta.Root
		if isOlderRoot || len(page.Children) > 0 || revision.Main > l.modified["/made/20"] {
			clear(pageOf(db, page.ID))
		}
		return nil
	}))
	result, got := rebuilt(t, l.member(db, first))
	if result.Proof == Proved {
		t.Error("keys from undated pages were proved")
	}
	requireSame(t, readContents(t, openDB(t, l.newest())), got)
}

func TestLossIsGivenOnceWithTheNamesThatTheLogHas(t *testing.T) {
	l := plainLife(t, "a")
	first := l.last() + 1
	l.apply(guarded("/old/30", l.modified["/old/30"], putOp(&etcdserverpb.PutRequest{Key: []byte("/seen"), Value: []byte("value")})))
	l.apply(waltest.Put("/last", "value"))
	result, got := rebuilt(t, l.member(zeroRevision(t, l.commit(), l.modified["/old/30"]), first))
	if result.Proof != Lossy || len(result.Losses) != 1 || !slices.Equal(result.LostKeys, []string{"/old/30"}) {
		t.Fatalf("%s, with the losses %q and the keys %q", result.Proof, result.Losses, result.LostKeys)
	}
	want := readContents(t, openDB(t, l.newest()))
	if requireAdmitted(t, result, want, got); len(got.live) < len(want.live)-20 {
		t.Errorf("one leaf cost %d keys", len(want.live)-len(got.live))
	}
}

func TestBackupOlderThanTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		// unlogged is what happens between the backup and the log's start.
		unlogged func(*life)
		want     Proof
	}{
		"no compaction":             {func(l *life) { l.apply(waltest.Delete("/old/31", "")) }, Proved},
		"a compaction it knows all": {func(l *life) { l.compact(l.revision() - 3) }, Proved},
		"a delete that is compacted": {func(l *life) {
			l.apply(waltest.Delete("/old/31", ""))
			l.update("/other", "value")
			l.compact(l.revision())
		}, Unproved},
	} {
		t.Run(name, func(t *testing.T) {
			l := plainLife(t, "a")
			backup := l.newest()
			c.unlogged(l)
			l.update("/purged", "value")
			l.commit()
			first := l.last() + 1
			l.update("/logged", "value")
			m := l.member(zeroRevision(t, l.commit(), l.modified["/old/30"]), first)
			if alone, _ := rebuilt(t, m); alone.Proof != Lossy {
				t.Fatalf("%s without the backup", alone.Proof)
			}
			result, got := rebuilt(t, m, backupOf(t, backup))
			if result.Proof != c.want || got.live["/old/30"].modified == 0 {
				t.Fatalf("%s, want %s with the lost key: %q", result.Proof, c.want, result.Losses)
			}
			requireAdmitted(t, result, readContents(t, openDB(t, l.newest())), got)
		})
	}
}

func TestBackupBeforeTheLogsFirstWriteIsProvedByTheDB(t *testing.T) {
	l := plainLife(t, "a")
	damaged := zeroRevision(t, l.newest(), l.modified["/old/30"])
	requireProved(t, l.newest(), l.member(damaged, oldKeys+1), backupOf(t, l.commits[0]))
}

func TestLaterBackupExplainsWhatAnOldDBStillHas(t *testing.T) {
	l := plainLife(t, "a")
	l.apply(&request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: 7, TTL: 100}})
	old := l.commit()
	// No log has these two, and only the backup shows them.
	l.apply(&request{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: 7}})
	l.apply(waltest.Delete("/old/31", ""))
	first := l.last() + 1
	l.update("/logged", "value")
	backup := l.commit()
	l.compact(l.revision())
	l.update("/last", "value")
	requireProved(t, l.commit(), l.member(old, first), backupOf(t, backup))
}

func TestTwinsBackupIsNotUsed(t *testing.T) {
	l, twin := plainLife(t, "a"), plainLife(t, "b")
	result, got := rebuilt(t, l.member(zeroRevision(t, l.newest(), 30), oldKeys+1), backupOf(t, twin.newest()))
	if result.Proof != Lossy || len(result.Unused) != 1 || strings.Contains(fmt.Sprint(got.rows), "bbbb") {
		t.Fatalf("%s, with %q", result.Proof, result.Unused)
	}
}

// Some patches of 3.5 leave such a db if they crash while they defragment.
func TestDataAheadOfItsIndexIsNotAppliedTwice(t *testing.T) {
	l := plainLife(t, "a")
	behind := bytes.ReplaceAll(l.newest(), append([]byte(snapdb.ConsistentIndexKey), snapdb.EncodeUint(l.last())...),
		append([]byte(snapdb.ConsistentIndexKey), snapdb.EncodeUint(l.last()-4)...))
	if bytes.Equal(behind, l.newest()) {
		t.Fatal("the consistent index was not found")
	}
	requireProved(t, l.newest(), l.member(behind, oldKeys+1))
}

func TestLostLeasePageComesFromAnOlderCopyAndTheLog(t *testing.T) {
	leasePage := func(db []byte) snapdb.PageID {
		page, err := openDB(t, db).DB.RootOf(snapdb.LeaseBucket)
		if must(t, err); page == 0 {
			t.Fatal("the leases have no page of their own")
		}
		return page
	}
	// bbolt writes buckets in random order, and now and then reuses the older copy at once.
	for range 20 {
		l := plainLife(t, "a")
		grant := func(id int64) { l.apply(&request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: id, TTL: 100 + id}}) }
		for id := range int64(50) {
			grant(id + 1)
		}
		first := l.last() + 1
		grant(51)
		older := l.commit()
		grant(52)
		l.apply(&request{LeaseRevoke: &etcdserverpb.LeaseRevokeRequest{ID: 7}})
		l.update("/last", "value")
		db := bytes.Clone(l.commit())
		if olderCopy := leasePage(older); bytes.Equal(pageOf(older, olderCopy), pageOf(db, olderCopy)) {
			clear(pageOf(db, leasePage(db)))
			requireProved(t, l.newest(), l.member(db, first))
			return
		}
	}
	t.Fatal("the older copy was reused each time")
}

func TestPutOnALostLeaseStillRuns(t *testing.T) {
	l := plainLife(t, "a")
	for id := range int64(50) {
		l.apply(&request{LeaseGrant: &etcdserverpb.LeaseGrantRequest{ID: id + 1, TTL: 100 + id}})
	}
	first := l.last() + 1
	l.update("/logged", "value")
	db := bytes.Clone(l.commit())
	must(t, openDB(t, l.newest()).DB.Pages(func(page *snapdb.Page) error {
		if len(firstKeyOf(page)) == leaseKeySize {
			clear(pageOf(db, page.ID))
		}
		return nil
	}))
	l.apply(&request{Put: &etcdserverpb.PutRequest{Key: []byte("/event"), Value: []byte("value"), Lease: 7}})
	l.update("/last", "value")
	want := readContents(t, openDB(t, l.commit()))

	result, got := rebuilt(t, l.member(db, first))
	if result.Proof != Lossy || !maps.Equal(want.live, got.live) {
		t.Errorf("%s, with /event at revision %d, want a loss of leases and %d", result.Proof, got.live["/event"].modified, want.live["/event"].modified)
	}
}

func TestWritesAfterATxnOnALostKeyAreInDoubt(t *testing.T) {
	l := plainLife(t, "a")
	base := zeroRevision(t, l.newest(), l.modified["/old/30"])
	l.update("/old/30", "fails without the lost row")
	l.update("/bystander", "gets a lower revision")
	want := readContents(t, openDB(t, l.commit()))

	result, got := rebuilt(t, l.member(base, oldKeys+1))
	if got.live["/bystander"].modified != want.live["/bystander"].modified-1 {
		t.Fatalf("the bystander is at revision %d, and was at %d", got.live["/bystander"].modified, want.live["/bystander"].modified)
	}
	named := slices.Concat(result.LostKeys, result.DoubtfulKeys)
	if !slices.Contains(named, "/old/30") || !slices.Contains(named, "/bystander") || slices.Contains(named, "/new/1") {
		t.Errorf("the keys named are %q", named)
	}
}

func TestPutOnALostKeyIsInDoubtThoughLaterWritesAreConfirmed(t *testing.T) {
	l := plainLife(t, "a")
	l.apply(waltest.Put("/old/30", "its version counts on from the lost row"))
	l.apply(waltest.Put("/last", "value"))
	base := &defects{holes: timeline.Spans{{First: 32, Last: 32}}}
	unsure := newUnsureReplay(base)
	var entry entries.Entry
	for raw, err := range l.member(l.commit(), l.last()-1).Log.Entries(l.last()-1, l.last()) {
		must(t, err)
		entry.Decode(raw)
		unsure.add(&entry, raw.Index == l.last())
	}
	if unsure.recordLoss(); len(base.lateLosses) > 0 || !slices.Equal(base.miscounted, []string{"/old/30"}) {
		t.Errorf("the losses are %v, and the versions of %q are in doubt", base.lateLosses, base.miscounted)
	}
}

func TestKeyWhoseRowsSkipAVersionIsInDoubt(t *testing.T) {
	l := newLife(t)
	var second int64
	for version := 1; version <= 3; version++ {
		l.apply(waltest.Put("/counted", fmt.Sprint(version)))
		if version == 2 {
			second = l.revision()
		}
		for i := range oldKeys {
			l.update(fmt.Sprint("/filler/", version, "/", i), padding)
		}
	}
	base, first := zeroRevision(t, l.commit(), second), l.last()+1
	// The compaction removes the rows that show the skip.
	l.compact(l.revision())

	result, _ := rebuilt(t, l.member(base, first))
	if result.Proof != Lossy || !slices.Contains(result.DoubtfulKeys, "/counted") {
		t.Errorf("%s, with %q in doubt", result.Proof, result.DoubtfulKeys)
	}
}
