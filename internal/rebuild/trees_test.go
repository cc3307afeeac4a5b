package rebuild

import (
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (f *file) leafOf(id snapdb.PageID, revisions ...int64) *node {
	n := f.newNode()
	for _, revision := range revisions {
		r := &row{leaf: n}
		r.Main = revision
		n.rows = append(n.rows, r)
	}
	n.first, n.closed, f.nodes[id] = n.rows[0].position(), true, n
	return n
}

func TestOldBranchIsNotDatedByAPageThatWasUsedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		hasNewerLeaf bool
		want         int64
	}{
		"all of one time":                  {false, 91},
		"its first leaf was thinned since": {true, 0},
	} {
		f := &file{nodes: map[snapdb.PageID]*node{}}
		old, last := f.leafOf(3, 2, 3, 4), f.leafOf(4, 90, 92)
		branch := f.newNode()
		branch.first, branch.children, f.nodes[5] = old.first, []child{{old.first, 3}, {last.first, 4}}, branch
		if c.hasNewerLeaf {
			f.leafOf(6, 2, 4)
		}
		f.date(100)
		if old.liveAt != c.want {
			t.Errorf("%s: the leaf is dated %d, want %d", name, old.liveAt, c.want)
		}
	}
}

func TestBranchIsNoTopIfSomethingLayBeforeIt(t *testing.T) {
	for name, c := range map[string]struct {
		add  func(*file) []*row
		want bool
	}{
		"nothing else is left": {func(*file) []*row { return nil }, true},
		"its parent is left, with no child": {func(f *file) []*row {
			parent := f.newNode()
			parent.first, parent.children, f.nodes[7] = position{2, 0}, []child{{position{2, 0}, 98}, {position{50, 0}, 99}}, parent
			return nil
		}, false},
		"an earlier leaf is left": {func(f *file) []*row { return f.leafOf(7, 10, 11).rows }, false},
	} {
		f := &file{nodes: map[snapdb.PageID]*node{}}
		left, right := f.leafOf(3, 50, 51), f.leafOf(4, 52, 53)
		left.closed, right.closed = false, false
		branch := f.newNode()
		branch.first, branch.children, f.nodes[5] = left.first, []child{{left.first, 3}, {right.first, 4}}, branch
		rows := slices.Concat(c.add(f), left.rows, right.rows)
		f.date(100)
		if got := cover(withoutRefutedTops(f.claims(), rows), lostRows{}, 0).has(stretch{position{20, 0}, position{50, 0}}); got != c.want {
			t.Errorf("%s: revisions 20 to 49 count as known: %t", name, got)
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
		f := &file{nodes: map[snapdb.PageID]*node{}}
		left, right := f.leafOf(3, 2), f.leafOf(4, 200)
		left.runs, right.runs = []stretch{{left.first, left.first.next()}}, []stretch{{right.first, right.first.next()}}
		addTree := func(id snapdb.PageID, finished int64, children ...child) {
			top := f.newNode()
			top.first, top.children, f.nodes[id] = left.first, children, top
			state := &snapdb.State{ScheduledCompaction: mark, FinishedCompaction: finished}
			f.roots = append(f.roots, &root{Backend: &datadir.Backend{State: state}, top: top})
		}
		addTree(5, c.newerFinished, child{left.first, 3}, child{right.first, 4})
		addTree(6, c.olderFinished, child{left.first, 3}, child{position{50, 0}, 99}, child{right.first, 4})
		f.date(mark)
		isKnown := cover(f.claims(), f.lostRows(mark), mark).has(stretch{position{50, 0}, position{51, 0}})
		if isKnown == c.wantHole {
			t.Errorf("%s: revision 50 counts as known: %t", name, isKnown)
		}
	}
}
