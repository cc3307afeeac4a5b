package rebuild

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/snapdb"
)

func requireProved(t *testing.T, want []byte, m *datadir.Member, from ...*datadir.Member) *Result {
	t.Helper()
	result, got := rebuilt(t, m, from...)
	if result.Proof() != proof.Proved {
		t.Fatalf("%s: %q", result.Proof(), result.Sentences())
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

func TestBackupOlderThanTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		// unlogged is what happens between the backup and the log's start.
		unlogged func(*life)
		want     proof.Proof
	}{
		"no compaction":             {func(l *life) { l.apply(waltest.Delete("/old/31", "")) }, proof.Proved},
		"a compaction it knows all": {func(l *life) { l.compact(l.revision() - 3) }, proof.Proved},
		"a delete that is compacted": {func(l *life) {
			l.apply(waltest.Delete("/old/31", ""))
			l.update("/other", "value")
			l.compact(l.revision())
		}, proof.Unproved},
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
			if alone, _ := rebuilt(t, m); alone.Proof() != proof.Lossy {
				t.Fatalf("%s without the backup", alone.Proof())
			}
			result, got := rebuilt(t, m, backupOf(t, backup))
			if result.Proof() != c.want || got.live["/old/30"].modified == 0 {
				t.Fatalf("%s, want %s with the lost key: %q", result.Proof(), c.want, result.Sentences())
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
	if result.Proof() != proof.Lossy || len(result.Unused) != 1 || strings.Contains(fmt.Sprint(got.rows), "bbbb") {
		t.Fatalf("%s, with %q", result.Proof(), result.Unused)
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
