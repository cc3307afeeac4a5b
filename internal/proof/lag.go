package proof

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// Rows are paired by revision, so a db whose rows are the first of a peer's looks like one that lags.
// It does lag only if the entries between the two make each revision that it lacks.
//
// Say the db is at revision 6 after entry 9, and a peer at 17 after entry 10. One entry makes no
// eleven revisions. They began their common log on other data, as after a restore from two backups.

// countsRevisionsApart reports a peer whose revision is further from the db's than the entries between them take it.
func (c *checker) countsRevisionsApart(s *Source) (bool, error) {
	low, high, log := c.DB, s.Backend, s.log
	if low.Revision > high.Revision {
		low, high, log = high, low, c.Member.Log
	}
	after, upTo := low.ConsistentIndex, high.ConsistentIndex
	areBothPlaced := (s.sharesLog || c.awaitsFirstStartBeside(s)) && s.Tree != nil && min(after, upTo) > 0 && !c.lacksRows
	switch {
	case !areBothPlaced || low.Revision == high.Revision:
		return false, nil
	case c.Past && high.Compacted() <= low.Revision: // the index of a moment need not be that of its last write
		return false, nil
	case uint64(high.Revision-low.Revision) > upTo-min(after, upTo):
		return true, nil
	case log.Reach(after) < upTo || high.DB == nil:
		return false, nil
	}
	isMade, err := makesRevisionsAfter(log, low, high)
	return !isMade, err
}

// awaitsFirstStartBeside reports a member that has not run since its restore, and so has no request in common with a peer yet.
func (c *checker) awaitsFirstStartBeside(s *Source) bool {
	isPeer := s.isOtherMember && !s.isOfOtherCluster && !s.hasOtherLog && slices.ContainsFunc(s.log.Snapshots, isOfRestore)
	return isPeer && !c.Newest && !c.Past && c.Member.JustRestored()
}

// makesRevisionsAfter reports whether the entries between two dbs can, in order, make each revision that only the later one has.
func makesRevisionsAfter(log *wal.Log, earlier, later *datadir.Backend) (bool, error) {
	rows, err := firstRowsAfter(later.DB, earlier.Revision)
	if err != nil {
		return false, err
	}
	reached := earlier.Revision
	err = model.EachEntry(log, earlier.ConsistentIndex, later.ConsistentIndex, func(e *entries.Entry) {
		if model.MayWrite(e.Kind) && mayMake(e, rows[reached+1]) {
			reached++
		}
	})
	return reached >= later.Revision, err
}

// firstRowsAfter returns one row of each revision after the given one, as far as the db still has them.
func firstRowsAfter(db *snapdb.DB, revision int64) (map[int64]*pages.Row, error) {
	rows := map[int64]*pages.Row{}
	scan := snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: revision + 1}.Key(), Damaged: func(*snapdb.PageError) {}}
	var kv snapdb.KeyValue
	return rows, db.Scan(scan, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil && rows[kv.Main] == nil {
			rows[kv.Main] = new(pages.NewRow(db, item, &kv))
		}
		return nil
	})
}

// mayMake reports whether an entry can have made a row, which is nil if it is gone. The row's key or its value may be damaged.
func mayMake(e *entries.Entry, row *pages.Row) bool {
	resembles := func(w model.Write) bool {
		if row == nil || row.Tombstone {
			return row == nil || w.Kind != model.Put
		}
		return w.Kind == model.Put && (w.Key == row.Key || w.Value == row.Value)
	}
	paths, isFollowed := model.Paths(e)
	return !isFollowed || slices.ContainsFunc(paths, func(p *model.Path) bool { return slices.ContainsFunc(p.Writes, resembles) })
}
