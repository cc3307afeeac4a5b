package rebuild

import (
	"testing"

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
