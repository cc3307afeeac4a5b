package rebuild

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// rebuiltFile returns the bytes of a rebuilt db, once bbolt has checked it.
func rebuiltFile(t *testing.T, m *datadir.Member) (*Result, []byte) {
	t.Helper()
	result, err := Run(m, Options{Goal: proof.Goal{UpTo: proof.WholeLog}})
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
	if older.DamageCount > 0 || older.Uneven {
		t.Errorf("the older meta page leads to damage: %+v", older)
	}
}

func TestBadLeavesArePatchedAndTheOthersStay(t *testing.T) {
	l, first := busyLife(t)
	untouched := l.modified["/made/10"]
	for _, keys := range [][]string{{"/made/50"}, {"/late/30"}, {"/made/50", "/made/60", "/late/30"}} {
		t.Run(strings.Join(keys, ","), func(t *testing.T) {
			damaged := l.newest()
			for _, key := range keys {
				damaged = zeroRevision(t, damaged, l.modified[key])
			}
			result, patched := rebuiltFile(t, l.member(damaged, first))
			if result.Proof() != proof.Proved {
				t.Fatalf("%s: %q", result.Proof(), result.Sentences())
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

func TestResultWithALossKeepsNoFreePageOfTheOldDB(t *testing.T) {
	l, _ := busyLife(t)
	unused := bytes.Repeat([]byte("?"), pageSize)
	damaged := append(zeroRevision(t, l.newest(), l.modified["/made/50"]), unused...)
	result, content := rebuiltFile(t, l.member(damaged, l.last()-10))
	if result.Proof() != proof.Lossy {
		t.Errorf("the result is %s", result.Proof())
	}
	requireAdmitted(t, result, readContents(t, openDB(t, l.newest())), readContents(t, openDB(t, content)))
	if bytes.Contains(content, unused) {
		t.Error("it has a page that the old db did not use")
	}
}

// The layout of a page's header, and of a branch's elements.
const headerSize, overflowField, elementSize, childField = 16, 12, 16, 8

var le = binary.LittleEndian

func elementOf(branch []byte, i int) []byte { return branch[headerSize+i*elementSize:] }

func childAt(branch []byte, i int) snapdb.PageID {
	return snapdb.PageID(le.Uint64(elementOf(branch, i)[childField:]))
}

func childCount(branch []byte) int { return int(le.Uint16(branch[10:])) }

func TestBadPageThatWasNoLeafOfItsOwnIsNotPatched(t *testing.T) {
	l := plainLife(t, "a")
	first := l.last() + 1
	for i := range 600 {
		l.update(fmt.Sprint("/made/", i), fmt.Sprint(i, strings.Repeat("x", pageSize/3)))
	}
	l.update("/large", strings.Repeat("x", 4*pageSize))
	sound := l.commit()
	top := pageOf(sound, topOf(t, sound))
	middle, other := childAt(top, 1), childAt(top, 2)
	for name, spoil := range map[string]func(db []byte){
		"a part of another row": func(db []byte) {
			overflow := uint64(offsetOf(t, sound, l.modified["/large"]))/uint64(pageSize) + 2
			le.PutUint64(elementOf(pageOf(db, middle), 3)[childField:], overflow)
		},
		"a zeroed branch": func(db []byte) { clear(pageOf(db, middle)) },
		"a branch that runs over its neighbour": func(db []byte) {
			clear(pageOf(db, childAt(pageOf(db, middle), 0)))
			le.PutUint32(pageOf(db, middle)[overflowField:], 1)
		},
		"a branch out of order, with a bad first leaf": func(db []byte) {
			branch := pageOf(db, middle)
			clear(pageOf(db, childAt(branch, 0)))
			last := elementOf(branch, childCount(branch)-1)
			last[le.Uint32(last)+5] ^= 1
		},
		"an old branch in a leaf's place": func(db []byte) {
			leaf := pageOf(db, childAt(pageOf(db, middle), 3))
			copy(leaf[8:], pageOf(db, other)[8:])
		},
	} {
		t.Run(name, func(t *testing.T) {
			damaged := bytes.Clone(sound)
			spoil(damaged)
			result, content := rebuiltFile(t, l.member(damaged, first))
			if result.Proof() != proof.Proved {
				t.Fatalf("%s: %q", result.Proof(), result.Sentences())
			}
			requireSame(t, readContents(t, openDB(t, sound)), readContents(t, openDB(t, content)))
			requireNoTraceOfPatching(t, content)
		})
	}
}

// Any page may keep what it held a commit earlier: a branch, too, whose children are free by now.
func TestEveryLostWriteOfOnePage(t *testing.T) {
	l, random := newLife(t), rand.New(rand.NewPCG(10, 0))
	keys := 10 + random.IntN(40)
	for range 4 {
		for range 5 + random.IntN(40) {
			l.update(fmt.Sprint("/k/", random.IntN(keys)), fmt.Sprint(l.last(), padding))
		}
		if random.IntN(2) == 0 {
			l.compact(l.revision())
		}
		l.commit()
	}
	before := l.commits[len(l.commits)-2]
	for id := snapdb.PageID(2); int(id) < len(before)/pageSize; id++ {
		if damaged := bytes.Clone(l.newest()); !bytes.Equal(pageOf(damaged, id), pageOf(before, id)) {
			copy(pageOf(damaged, id), pageOf(before, id))
			requireProved(t, l.newest(), l.member(damaged, 2))
		}
	}
}
