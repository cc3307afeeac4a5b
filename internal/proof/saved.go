package proof

import (
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
)

// A repo's db is made by running its log on a base, so the two always fit. But the base may be of a damaged
// member, or someone may have edited the db since. Only the revisions that the savers saw can show that.

// checkSavedRevision holds the revision after the entry at hand against what a saver saw there.
func (c *checker) checkSavedRevision() {
	if c.Member.Saved != nil {
		c.requireWithinSaved(c.index, c.at)
	}
}

// checkSavedRevisions does the same with the db's revision, which bounds that of every other entry on one side.
func (c *checker) checkSavedRevisions() {
	saved, own := c.Member.Saved, c.DB.ConsistentIndex
	if saved == nil || own == 0 {
		return
	}
	for _, index := range slices.Sorted(maps.Keys(saved.AtLeast)) {
		if index <= own {
			c.requireWithinSaved(index, model.Span{Last: c.DB.Revision})
		}
	}
	for _, index := range slices.Sorted(maps.Keys(saved.AtMost)) {
		if index >= own {
			c.requireWithinSaved(index, model.Span{First: c.DB.Revision, Last: model.Endless})
		}
	}
}

func (c *checker) requireWithinSaved(index uint64, revision model.Span) {
	const detail = "had %s revision %d after entry %d, but the replay makes %s"
	loss := Loss{Kind: RevisionDiffers, Index: index}
	if least := c.Member.Saved.AtLeast[index]; revision.Last < least {
		loss.Detail = fmt.Sprintf(detail, "reached", least, index, "fewer")
	} else if most, isKnown := c.Member.Saved.AtMost[index]; isKnown && revision.First > most {
		loss.Detail = fmt.Sprintf(detail, "not passed", most, index, "more")
	}
	if loss.Detail != "" {
		c.Add(loss)
	}
}
