package proof

import (
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/wal"
)

// checkCutSegments reads the copy that etcd keeps when it cuts its log at a damaged record. That is
// harmless for a write that never finished. If whole records follow the damage, they had been
// written, and the entries among them are lost unless the log has got them back from a leader.
func (c *checker) checkCutSegments() error {
	for _, path := range c.Member.Leftovers {
		if !strings.HasSuffix(path, ".wal.broken") || c.Member.Log == nil {
			continue
		}
		segment, err := wal.Stat(path)
		if err != nil {
			return err
		}
		cut, err := wal.ReadContext(c.Member.Context(), []wal.Segment{segment}, nil)
		if err != nil {
			return err
		}
		if err := c.checkCut(path, cut); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkCut(path string, cut *wal.Log) error {
	log := c.Member.Log
	i := slices.IndexFunc(cut.Faults, func(f wal.Fault) bool { return f.Kind == wal.Unreadable && f.Followed })
	if i < 0 || (cut.Metadata != nil && cut.Identity != log.Identity) {
		return nil
	}
	first, last := cut.Faults[i].Before+1, max(cut.Last(), cut.HighestState.Commit)
	isSoleVoter := c.Member.WithBackend(c.DB).SoleVoter()
	if !isSoleVoter { // a leader may replace what was not committed
		last = cut.HighestState.Commit
	}
	term, isInLog := log.TermOrSnapshot(last)
	isBack := isInLog && term == cut.HighestState.Term
	mayHaveCaughtUp := !isSoleVoter && (!isInLog || term <= cut.HighestState.Term)
	isAfterMoment := c.Past && c.DB.ConsistentIndex < first
	if last < first || isBack || mayHaveCaughtUp || isAfterMoment {
		return nil
	}
	keys, err := KeysWritten(cut, first-1, last)
	c.Add(Loss{Kind: EntriesCut, Index: first, LastIndex: last, File: path, Keys: keys})
	if c.UpTo > 0 { // later writes have taken their revisions
		c.Add(Loss{Kind: RowsLost, Revisions: revisions(c.revisionAt(first-1)+1, model.Endless)})
	}
	return err
}
