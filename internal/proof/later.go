package proof

import (
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The db will catch up with a source that is further on. So it is not enough that some entry between
// the two names each row that differs. Those entries must make the source's rows out of the db's.
//
// Say the db is at auth revision 12, and the entries add a user. A source at 11 or 14 then
// contradicts it. So does one with a later key on a lease that the db lacks, and that no entry grants.

func (c *checker) checkLaterSources() error {
	if c.Past || c.DB.Partial || c.lacksRows || c.Has(StateLost, StateDiffers, StateCopiesDiffer, StateUnknown) {
		return nil
	}
	for _, s := range c.Sources {
		between, rows, err := c.entriesUpTo(s)
		if err == nil && between != nil {
			err = c.checkCatchUp(s, between, rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// entriesUpTo returns a log that leads from the db to a later source, or nil, and the source's rows.
func (c *checker) entriesUpTo(s *Source) (between *Logged, rows model.Rows, err error) {
	isComparable := s.Standing == Confirmed && !s.PredatesRestore && s.Backend.DB != nil && !s.Backend.Partial
	if !isComparable || s.Backend.ConsistentIndex <= c.DB.ConsistentIndex {
		return nil, rows, nil
	}
	rows = model.RowsAtIndex(s.Backend)
	runsAhead := model.RowsRunAhead(c.Member, s.Backend)
	switch {
	case c.isBridgedBy(s):
		if runsAhead {
			rows.Last = WholeLog
		}
		between, err = s.logged()
	case c.joins(rows.Last) && !runsAhead:
		between = c.Logged
	}
	return between, rows, err
}

func (c *checker) checkCatchUp(s *Source, between *Logged, rows model.Rows) error {
	own := c.DB.ConsistentIndex
	ledger, err := between.Changes.Follow(c.Member.WithBackend(c.DB), c.rowsOfDB(), own, rows)
	if err != nil {
		return err
	}
	mismatches, err := ledger.Audit(s.Backend)
	if err != nil {
		return err
	}
	for _, m := range mismatches {
		// The other rows are compared as they are, and each member may raise a TTL its own way.
		if m.Index > own && m.Bucket != snapdb.LeaseBucket {
			detail := fmt.Sprintf("After entry %d, %s would not be as in %s", m.Index, m.What, s.Name)
			c.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Index: m.Index, Detail: detail})
		}
	}
	return c.checkLaterLeases(s, between)
}

// checkLaterLeases requires those that the source's later rows have, and that no entry grants in between.
func (c *checker) checkLaterLeases(s *Source, between *Logged) error {
	isGrant := func(change model.Change) bool { return change.Request.GetLeaseGrant() != nil }
	isSeen := map[int64]bool{0: true}
	scan := snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: c.DB.Revision + 1}.Key(), Damaged: func(*snapdb.PageError) {}}
	var kv snapdb.KeyValue
	return s.Backend.DB.Scan(scan, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || isSeen[kv.Lease] {
			return nil
		}
		isSeen[kv.Lease] = true
		name := pages.LeaseName(kv.Lease)
		stored, err := c.DB.DB.Get(name.Bucket, []byte(name.Key))
		if stored == nil && err == nil && !slices.ContainsFunc(between.ChangesOf(name).Between(c.DB.ConsistentIndex, WholeLog), isGrant) {
			detail := fmt.Sprintf("The db lacks lease %x, which revision %d has in %s, and no entry grants", uint64(kv.Lease), kv.Main, s.Name)
			c.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: detail})
		}
		return err
	})
}
