package pages

import (
	"fmt"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

func newFile() *File {
	return &File{DB: &snapdb.DB{Meta: snapdb.MetaPage{PageSize: 4096}}, byID: make([]*Page, 10)}
}

// leafOf adds a leaf in which each revision makes a key of its own.
func (f *File) leafOf(id snapdb.PageID, revisions ...int64) *Page {
	page := &snapdb.Page{ID: id, Regular: true}
	for _, revision := range revisions {
		value, _ := proto.Marshal(&mvccpb.KeyValue{Key: fmt.Append(nil, revision), CreateRevision: revision, ModRevision: revision, Version: 1})
		page.Items = append(page.Items, snapdb.Item{Key: snapdb.Revision{Main: revision}.Key(), Value: value})
	}
	leaf := f.addLeaf(page)
	leaf.odd = &oddLeaf{inline: page, runs: slices.Collect(leaf.runs)}
	return leaf
}

func (f *File) branchOf(id snapdb.PageID, children ...child) *Page {
	f.byID[id] = f.newPage(&snapdb.Page{ID: id})
	f.byID[id].First, f.byID[id].branch = children[0].first, &branch{children: children}
	return f.byID[id]
}

func all(*Claim) bool { return true }

func (f *File) dateTo(t *testing.T, mark int64) {
	f.list()
	f.measure()
	if err := f.Date(History{LatestMark: mark}); err != nil {
		t.Fatal(err)
	}
}

func TestOldBranchIsNotDatedByAPageThatWasUsedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		hasNewerLeaf bool
		want         int64
	}{
		"all of one time":                  {false, 91},
		"its first leaf was thinned since": {true, 0},
	} {
		f := newFile()
		old, last := f.leafOf(3, 2, 3, 4), f.leafOf(4, 90, 92)
		f.branchOf(5, child{old.First, 3}, child{last.First, 4})
		if c.hasNewerLeaf {
			f.leafOf(6, 2, 4)
		}
		f.dateTo(t, 100)
		if old.LiveAt != c.want {
			t.Errorf("%s: the leaf is dated %d, want %d", name, old.LiveAt, c.want)
		}
	}
}

func TestBranchIsNoTopIfSomethingLayBeforeIt(t *testing.T) {
	for name, c := range map[string]struct {
		first int64
		add   func(*File)
		want  bool
	}{
		"nothing else is left":  {20, func(*File) {}, true},
		"a sibling may be lost": {50, func(*File) {}, false},
		"its parent is left, with no child": {20, func(f *File) {
			f.branchOf(7, child{Position{2, 0}, 98}, child{Position{20, 0}, 99})
		}, false},
		"an earlier leaf is left": {20, func(f *File) { f.leafOf(7, 10, 11) }, false},
	} {
		f := newFile()
		left, right := f.leafOf(3, c.first, 51), f.leafOf(4, 52, 53)
		left.closed, right.closed = false, false
		f.branchOf(5, child{left.First, 3}, child{right.First, 4})
		c.add(f)
		f.dateTo(t, 100)
		if got := Cover(Claims{f.Claims}, all, LostRows{}, 100).Has(Range{Position{15, 0}, left.First}); got != c.want {
			t.Errorf("%s: the revisions before it count as known: %t", name, got)
		}
	}
}

func TestRowThatACompactionMayHaveRemovedIsNoHole(t *testing.T) {
	const mark = 100
	for name, c := range map[string]struct {
		// The older tree names a lost leaf between two others. The newer one does not.
		olderFinished, newerFinished int64
		wantHole                     bool
	}{
		"the compaction ended in between": {1, mark, false},
		"it had ended before":             {mark, mark, true},
		"it has not ended":                {1, 1, true},
	} {
		f := newFile()
		left, right := f.leafOf(3, 2), f.leafOf(4, 200)
		addTree := func(id snapdb.PageID, finished int64, children ...child) {
			top := f.branchOf(id, children...)
			state := &snapdb.State{ScheduledCompaction: mark, FinishedCompaction: finished}
			f.Roots = append(f.Roots, &Root{Backend: &datadir.Backend{State: state}, top: top})
		}
		addTree(5, c.newerFinished, child{left.First, 3}, child{right.First, 4})
		addTree(6, c.olderFinished, child{left.First, 3}, child{Position{50, 0}, 99}, child{right.First, 4})
		f.dateTo(t, mark)
		isKnown := Cover(Claims{f.Claims}, all, f.LostRows(mark), mark).Has(Range{Position{50, 0}, Position{51, 0}})
		if isKnown == c.wantHole {
			t.Errorf("%s: revision 50 counts as known: %t", name, isKnown)
		}
	}
}

func TestLeafInThePlaceOfAnOldTopIsNoTop(t *testing.T) {
	const mark = 200
	for hasLaterLeaf, want := range map[bool]bool{false: true, true: false} {
		f := newFile()
		leaf := f.leafOf(3, 35, 48)
		if hasLaterLeaf {
			f.leafOf(4, 50, 62)
		}
		state := &snapdb.State{ScheduledCompaction: mark, FinishedCompaction: mark}
		f.Roots = []*Root{{Backend: &datadir.Backend{State: state}, top: leaf}}
		f.dateTo(t, mark)
		if got := Cover(Claims{f.Claims}, all, LostRows{}, mark).Has(Range{Position{7, 0}, leaf.First}); got != want {
			t.Errorf("with a later leaf (%t), the revisions before it count as known: %t", hasLaterLeaf, got)
		}
	}
}

func TestGapWithNoDateCountsAgainstTheRowOfAnOlderBackup(t *testing.T) {
	const mark = 100
	for leafLooksOld, wantOmitted := range map[bool]bool{false: true, true: false} {
		own := newFile()
		left, middle, right := own.leafOf(3, 2, 3, 4), own.leafOf(4, 20, 21, 22), own.leafOf(5, 90, 92)
		own.branchOf(6, child{left.First, 3}, child{middle.First, 4}, child{right.First, 5})
		// A newer copy of one of its leaves takes the branch's date away.
		if leafLooksOld {
			own.leafOf(7, 2, 4)
		} else {
			own.leafOf(7, 20, 22)
		}
		own.dateTo(t, mark)
		inBackup := &Row{Revision: snapdb.Revision{Main: 10}, Leaf: &Page{File: newFile(), Date: Date{LiveAt: 15}}}
		if got := len(NewOmissions(Claims{own.Claims}, mark, own).Of([]*Row{inBackup})) > 0; got != wantOmitted {
			t.Errorf("the leaf before it looks old (%t), and the row counts as compacted away: %t", leafLooksOld, got)
		}
	}
}
