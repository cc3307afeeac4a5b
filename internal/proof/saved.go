package proof

import (
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/model"
)

// A repo's db is made by running its log on a base, so the two always fit. But the base may be of a damaged
// member, or someone may have edited the db since. Only the revisions that the savers saw can show that.

// checkSavedRevision holds the revision after the entry at hand against what a saver saw there.
func (c *checker) checkSavedRevision() {
	if loss, differs := c.differsFromSaved(c.index, c.at); differs {
		c.Add(loss)
	}
}

// checkSavedFromDB does the same for the db, and for what the entries after a past moment make of it.
func (c *checker) checkSavedFromDB() error {
	m, after := c.Member, c.DB.ConsistentIndex
	if m.Saved == nil || m.Log == nil || after == 0 {
		return nil
	}
	reached := model.Span{First: c.DB.Revision, Last: c.DB.Revision}
	if loss, differs := c.differsFromSaved(after, reached); differs {
		c.Add(loss)
	}
	if !c.Past || c.KeysOnly || c.Proof() != Proved {
		return nil
	}
	ledger, ledgerErr := c.Logged.Changes.OpenLedger(m, model.RowsAtIndex(c.DB), after)
	keys, _, keysErr := keysIn(c.DB, func(name string, lease int64) bool { return c.Logged.Concerns(name, lease, after) })
	if err := errors.Join(ledgerErr, keysErr); err != nil {
		return err
	}
	for request, err := range ledger.Follow(m.Log, after, m.Log.Reach(after)) {
		if err != nil {
			return err
		}
		reached = keys.Run(request, reached)
		if loss, differs := c.differsFromSaved(request.Index, reached); differs {
			c.Add(Loss{Kind: SequelContradicted, Detail: loss.String()})
			break
		}
	}
	return nil
}

func (c *checker) differsFromSaved(index uint64, revision model.Span) (loss Loss, differs bool) {
	const detail = "had %s revision %d after entry %d, but the replay makes %s"
	saved := c.Member.Saved
	if saved == nil {
		return loss, false
	}
	loss = Loss{Kind: RevisionDiffers, Index: index}
	if least := saved.AtLeast[index]; revision.Last < least {
		loss.Detail = fmt.Sprintf(detail, "reached", least, index, "fewer")
	} else if most, isKnown := saved.AtMost[index]; isKnown && revision.First > most {
		loss.Detail = fmt.Sprintf(detail, "not passed", most, index, "more")
	}
	return loss, loss.Detail != ""
}
