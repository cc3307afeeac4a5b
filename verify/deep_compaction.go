package verify

import (
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
)

// compactionCheck bounds the backend's compaction mark, from the revisions that
// the alignment finds around each request.
type compactionCheck struct {
	logged []align.Compaction
	// ahead are those that the alignment, which runs backward, has yet to pass.
	ahead []align.Compaction
	// surest is the highest that cannot have asked for a future revision.
	surest align.Compaction
	// oldestRevision is at least the store's when the log began.
	oldestRevision int64
}

func newCompactionCheck(logged []align.Compaction) *compactionCheck {
	return &compactionCheck{logged: logged, ahead: logged, oldestRevision: math.MaxInt64}
}

func (k *compactionCheck) observe(o *align.Outcome) {
	if o.Revision == 0 {
		return
	}
	k.oldestRevision = o.Revision
	for ; len(k.ahead) > 0 && k.ahead[len(k.ahead)-1].Index > o.Index; k.ahead = k.ahead[:len(k.ahead)-1] {
		next := k.ahead[len(k.ahead)-1]
		mustHaveRun := next.Admitted == timeline.Yes && next.Revision <= o.Revision
		if mustHaveRun && next.Revision > k.surest.Revision {
			k.surest = next
		}
	}
}

func (c *deepChecker) checkCompactionMark(k *compactionCheck) {
	mark := c.backend.Compacted()
	isLogged := slices.ContainsFunc(k.logged, func(logged align.Compaction) bool { return logged.Revision == mark })
	switch {
	case mark < k.surest.Revision:
		c.rowDiffers(k.surest.Index, "Entry %d compacted to revision %d, but the db's mark is at %d.", k.surest.Index, k.surest.Revision, mark)
	case isLogged, c.bumps.Has(mark):
	case mark > 0 && (c.whole || mark > k.oldestRevision):
		c.rowDiffers(0, "The db is marked as compacted to revision %d, which no entry asked for.", mark)
	}
}
