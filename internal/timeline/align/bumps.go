package align

import (
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
)

// Bumps is the revisions to which the store may have jumped with no log entry.
// OpenShift does that to restore quorum, as `etcdutl snapshot restore
// --bump-revision` does: it writes an empty row at the new revision, and schedules
// a compaction there. Counting back from such a revision says nothing about the
// entries before it, so the walk drops the count, and picks it up again at the
// next put whose revision the files give.
//
// While the empty row is there, it marks the jump exactly. A compaction removes
// it once there is a later one. The jump then shows as a gap in the compacted
// revisions that is too wide for entries to have made: each revision takes one,
// and the consistent index counts them all. At index 500, with rows at revisions
// 40 and 1,000,000,050, the jump went to a revision between 541 and 1,000,000,049.
// A smaller jump whose row is gone cannot be told from revisions of another log.
type Bumps struct{ model.Spans }

// addRow notes an empty row.
func (b *Bumps) addRow(backend *datadir.Backend, revision int64) {
	if revision <= backend.Compacted() {
		b.Spans = b.Add(model.Span{First: revision, Last: revision})
	}
}

// addGap notes that there are no rows above one revision and up to another.
func (b *Bumps) addGap(backend *datadir.Backend, below, last int64) {
	if width := last - below; width > 0 && uint64(width) > backend.ConsistentIndex {
		b.Spans = b.Add(model.Span{First: below + int64(backend.ConsistentIndex) + 1, Last: last})
	}
}
