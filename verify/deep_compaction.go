package verify

import (
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/align"
)

// compaction is a logged request to compact.
type compaction struct {
	index    uint64
	revision int64
	mayFail  bool
}

// compactionCheck bounds the backend's compaction mark, from the revisions that
// the alignment finds around each request.
type compactionCheck struct {
	logged []compaction
	// ahead are those that the alignment, which runs backward, has yet to pass.
	ahead []compaction
	// surest is the highest that cannot have asked for a future revision.
	surest compaction
	// oldestRevision is at least the store's when the log began.
	oldestRevision int64
}

func newCompactionCheck(logged []compaction) *compactionCheck {
	return &compactionCheck{logged: logged, ahead: logged, oldestRevision: math.MaxInt64}
}

func (k *compactionCheck) observe(o *align.Outcome) {
	if o.Revision == 0 {
		return
	}
	k.oldestRevision = o.Revision
	for ; len(k.ahead) > 0 && k.ahead[len(k.ahead)-1].index > o.Index; k.ahead = k.ahead[:len(k.ahead)-1] {
		if next := k.ahead[len(k.ahead)-1]; !next.mayFail && next.revision <= o.Revision && next.revision > k.surest.revision {
			k.surest = next
		}
	}
}

func (c *deepChecker) checkCompactionMark(k *compactionCheck) {
	mark := c.backend.Compacted()
	isLogged := slices.ContainsFunc(k.logged, func(logged compaction) bool { return logged.revision == mark })
	switch {
	case mark < k.surest.revision:
		c.rowDiffers(k.surest.index, "Entry %d compacted to revision %d, but the db's mark is at %d.", k.surest.index, k.surest.revision, mark)
	case mark > 0 && !isLogged && (c.whole || mark > k.oldestRevision):
		c.rowDiffers(0, "The db is marked as compacted to revision %d, which no entry asked for.", mark)
	}
}
