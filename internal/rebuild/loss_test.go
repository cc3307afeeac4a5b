package rebuild

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/testutil/waltest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These are results that cannot be proved: they must keep what is left, and admit the rest.

func TestLossIsGivenOnceWithTheNamesThatTheLogHas(t *testing.T) {
	l := plainLife(t, "a")
	first := l.last() + 1
	l.apply(guarded("/old/30", l.modified["/old/30"], putOp(&etcdserverpb.PutRequest{Key: []byte("/seen"), Value: []byte("value")})))
	l.apply(waltest.Put("/last", "value"))
	result, got := rebuilt(t, l.member(zeroRevision(t, l.commit(), l.modified["/old/30"]), first))
	var kinds []proof.Kind
	for _, loss := range result.Losses {
		kinds = append(kinds, loss.Kind)
	}
	if result.Proof() != proof.Lossy || !slices.Equal(kinds, []proof.Kind{proof.RowsLost, proof.KeyLost}) || !slices.Equal(result.LostKeys, []string{"/old/30"}) {
		t.Fatalf("%s, with the losses %q and the keys %q", result.Proof(), result.Sentences(), result.LostKeys)
	}
	want := readContents(t, openDB(t, l.newest()))
	if requireAdmitted(t, result, want, got); len(got.live) < len(want.live)-20 {
		t.Errorf("one leaf cost %d keys", len(want.live)-len(got.live))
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
	if result.Proof() == proof.Proved {
		t.Error("keys from undated pages were proved")
	}
	requireSame(t, readContents(t, openDB(t, l.newest())), got)
}

func TestOldBackupsRowIsNotTakenForALoggedPutOfTheSameValue(t *testing.T) {
	l := newLife(t)
	l.apply(waltest.Put("/same", "again"))
	for i := range oldKeys {
		l.apply(waltest.Put(fmt.Sprint("/old/", i), padding))
	}
	backup := backupOf(t, l.commit())
	l.apply(waltest.Put("/unlogged", padding))
	first := l.last() + 1
	l.apply(waltest.Put("/same", "again"))
	repeated := l.revision()
	for i := range 60 {
		l.apply(waltest.Put(fmt.Sprint("/made/", i), padding))
	}
	l.compact(l.revision())

	_, got := rebuilt(t, l.member(zeroRevision(t, l.commit(), repeated), first), backup)

	if got := got.live["/same"].modified; got != repeated {
		t.Errorf("/same has revision %d, want %d", got, repeated)
	}
}

func TestOlderCommitOfADBWithNoLogIsALoss(t *testing.T) {
	l := plainLife(t, "a")
	l.update("/last", "value")
	db := zeroRevision(t, l.commit(), l.revision())
	result, _ := rebuilt(t, backupOf(t, db), backupOf(t, l.commits[1]))
	if result.Proof() != proof.Lossy {
		t.Errorf("%s at index %d of %d", result.Proof(), result.Index, l.last())
	}
}

// lifeWithALostKey goes on from a db that lacks /old/30, which is older than the log.
func lifeWithALostKey(t *testing.T, logged func(*life)) (l *life, db []byte, first uint64) {
	l = plainLife(t, "a")
	first = l.last() + 1
	lost := l.modified["/old/30"]
	logged(l)
	for i := range 40 {
		l.update(fmt.Sprint("/late/", i), fmt.Sprint(i, padding))
	}
	return l, zeroRevision(t, l.commit(), lost), first
}

func TestLoggedRangeDeleteHoldsThoughItsRowsAreLost(t *testing.T) {
	var deleted int64
	l, db, first := lifeWithALostKey(t, func(l *life) {
		l.apply(waltest.Delete("/new/", "/new0"))
		deleted = l.revision()
	})
	// With a key unknown, so are the places of the others among the delete's rows.
	result, got := rebuilt(t, l.member(withOneRoot(t, zeroRevision(t, db, deleted), l.newest()), first))
	if _, isBack := got.live["/new/3"]; isBack || result.Proof() != proof.Lossy {
		t.Errorf("%s, and the deleted key is back: %t", result.Proof(), isBack)
	}
}

func TestStoredRowsAfterAnOldCommitSurviveALoss(t *testing.T) {
	l, db, first := lifeWithALostKey(t, func(l *life) { l.update("/old/30", "fails without the lost row") })
	db = withOneRoot(t, db, l.commits[1])
	if bytes.Equal(db, withOneRoot(t, db, l.newest())) {
		t.Fatal("no older root is left")
	}
	result, got := rebuilt(t, l.member(db, first))
	if want := readContents(t, openDB(t, l.newest())); got.revision != want.revision || got.live["/late/39"] != want.live["/late/39"] {
		t.Errorf("revision %d, want %d: %q", got.revision, want.revision, result.Sentences())
	}
}

// withOneRoot clears every list of buckets but that of one commit.
func withOneRoot(t *testing.T, db, commit []byte) []byte {
	db = bytes.Clone(db)
	kept := openDB(t, commit).DB.Meta.Root
	must(t, openDB(t, db).DB.Pages(func(page *snapdb.Page) error {
		if snapdb.Bucket(firstKeyOf(page)) == snapdb.AlarmBucket && page.ID != kept {
			clear(pageOf(db, page.ID))
		}
		return nil
	}))
	return db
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
		if len(firstKeyOf(page)) == len(pages.LeaseName(1).Key) {
			clear(pageOf(db, page.ID))
		}
		return nil
	}))
	l.apply(&request{Put: &etcdserverpb.PutRequest{Key: []byte("/event"), Value: []byte("value"), Lease: 7}})
	l.update("/last", "value")
	want := readContents(t, openDB(t, l.commit()))

	result, got := rebuilt(t, l.member(db, first))
	if result.Proof() != proof.Lossy || !maps.Equal(want.live, got.live) {
		t.Errorf("%s, with /event at revision %d, want a loss of leases and %d", result.Proof(), got.live["/event"].modified, want.live["/event"].modified)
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
	base := &defects{holes: model.Spans{{First: 32, Last: 32}}}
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

func TestKeyWhoseRowsSkipAVersionIsRightOrInDoubt(t *testing.T) {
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
	l.apply(waltest.Put("/counted", "4"))

	result, got := rebuilt(t, l.member(base, first))
	want := readContents(t, openDB(t, l.newest()))
	requireAdmitted(t, result, want, got)
	if got.live["/counted"] != want.live["/counted"] && !slices.Contains(result.DoubtfulKeys, "/counted") {
		t.Errorf("the key is %v, want %v, and is not in doubt", got.live["/counted"], want.live["/counted"])
	}
}
