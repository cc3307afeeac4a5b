package rebuild

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rebuiltFile returns the bytes of a rebuilt db, once bbolt has checked it.
func rebuiltFile(t *testing.T, m *datadir.Member) (*Result, []byte) {
	t.Helper()
	result, err := Run(m, Options{Limit: WholeLog})
	must(t, err)
	defer func() { must(t, result.Scratch.Remove()) }()
	content, err := os.ReadFile(result.Scratch.Path)
	must(t, err)
	db, err := bolt.Open(result.Scratch.Path, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	must(t, err)
	defer db.Close()
	must(t, db.View(func(tx *bolt.Tx) error { return <-tx.Check() }))
	return result, content
}

// offsetOf returns where the db's tree has a revision's row.
func offsetOf(t *testing.T, content []byte, revision int64) (offset int64) {
	t.Helper()
	must(t, openDB(t, content).DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: revision}.Key()}, func(item *snapdb.Item) error {
		offset = item.Offset
		return snapdb.ErrStop
	}))
	return offset
}

func requireNoTraceOfPatching(t *testing.T, content []byte) {
	t.Helper()
	db := openDB(t, content).DB
	must(t, db.Pages(func(page *snapdb.Page) error {
		for _, item := range page.Items {
			if _, err := snapdb.ParseRevision(item.Key); err == nil && len(item.Value) == 0 {
				t.Errorf("page %d still has a stand-in row", page.ID)
			}
		}
		return nil
	}))
	older, err := db.Older().Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	must(t, err)
	if older.DamageCount > 0 {
		t.Errorf("the older meta page leads to damage: %v", older.Damage[0])
	}
}

func TestBadLeavesArePatchedAndTheOthersStay(t *testing.T) {
	l, first := busyLife(t)
	untouched := l.modified["/made/10"]
	for _, keys := range [][]string{{"/made/50"}, {"/late/30"}, {"/late/59"}, {"/made/50", "/made/60", "/late/30"}} {
		t.Run(strings.Join(keys, ","), func(t *testing.T) {
			damaged := l.newest()
			for _, key := range keys {
				damaged = zeroRevision(t, damaged, l.modified[key])
			}
			result, patched := rebuiltFile(t, l.member(damaged, first))
			if result.Proof != Proved {
				t.Fatalf("%s: %q", result.Proof, result.Losses)
			}
			requireSame(t, readContents(t, openDB(t, l.newest())), readContents(t, openDB(t, patched)))
			if offsetOf(t, patched, untouched) != offsetOf(t, l.newest(), untouched) {
				t.Error("a sound leaf was written anew")
			}
			requireNoTraceOfPatching(t, patched)
			requireProved(t, l.newest(), l.member(zeroRevision(t, patched, l.modified[keys[0]]), first))
		})
	}
}

func TestLeafThatNothingFillsLeavesTheTree(t *testing.T) {
	l, _ := busyLife(t)
	want := readContents(t, openDB(t, l.newest()))
	for _, key := range []string{"/old/1", "/made/50"} {
		t.Run(key, func(t *testing.T) {
			result, patched := rebuiltFile(t, l.member(zeroRevision(t, l.newest(), l.modified[key]), l.last()-10))
			if result.Proof != Lossy {
				t.Errorf("the result is %s", result.Proof)
			}
			requireAdmitted(t, result, want, readContents(t, openDB(t, patched)))
			requireNoTraceOfPatching(t, patched)
		})
	}
}

func TestBadPageInsideAnotherRowIsNotWrittenOver(t *testing.T) {
	l := plainLife(t, "a")
	first := l.last() + 1
	for i := range 60 {
		l.update(fmt.Sprint("/made/", i), fmt.Sprint(i, padding))
	}
	l.update("/large", strings.Repeat("x", 4*pageSize))
	sound := l.commit()
	pageAt := func(revision int64) uint64 { return uint64(offsetOf(t, sound, revision)) / uint64(pageSize) }
	leaf, overflow := pageAt(l.modified["/made/20"]), pageAt(l.modified["/large"])+2

	damaged := zeroRevision(t, sound, l.modified["/made/20"])
	branch := pageOf(damaged, topOf(t, sound))
	const header, element, childField = 16, 16, 8
	for at := header + childField; at < header+element*int(binary.LittleEndian.Uint16(branch[10:])); at += element {
		if binary.LittleEndian.Uint64(branch[at:]) == leaf {
			binary.LittleEndian.PutUint64(branch[at:], overflow)
		}
	}
	if bytes.Equal(branch, pageOf(sound, topOf(t, sound))) {
		t.Fatal("the top of the tree does not lead to the leaf")
	}
	requireProved(t, sound, l.member(damaged, first))
}
