package verify

import (
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/internal/timeline/align"
)

// passRowsAhead moves a ledger on from the consistent index, if the backend's rows
// may be ahead of that. It returns the compactions that may be in the backend too.
func (c *deepChecker) passRowsAhead(ledger *timeline.Ledger) (compactions []align.Compaction, err error) {
	if !ledger.RowsRunAhead() {
		return nil, nil
	}
	var e entries.Entry
	for raw, err := range c.Log.Entries(c.applied+1, c.Log.Reach(c.applied)) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		ledger.PassDoubtful(&e)
		if e.Kind == entries.Compaction {
			compactions = append(compactions, align.Compaction{Index: e.Index, Revision: e.Request().GetCompaction().GetRevision(), Admitted: timeline.Maybe})
		}
	}
	return compactions, nil
}

// checkLedger holds the backend's leases and auth to what the log must have left.
func (c *deepChecker) checkLedger(ledger *timeline.Ledger) error {
	mismatches, err := ledger.Audit(c.backend)
	for _, m := range mismatches {
		switch {
		case m.Missing:
			c.rowDiffers(m.Index, "The db lacks %s, which the log set.", m.What)
		case m.Extra:
			c.rowDiffers(m.Index, "The db has %s, which by the log it should not.", m.What)
		default:
			c.rowDiffers(m.Index, "In the db, %s is not what the log set.", m.What)
		}
	}
	return err
}
