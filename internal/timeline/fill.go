package timeline

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Fill returns the rows that the log gives in place of a db's bad pages, or none if it leaves a doubt. The first of those
// begins at a revision. Unlike [Join] it takes the other pages as they are, and joins only the windows that have a hole.
func Fill(m *datadir.Member, db *datadir.Backend, logged *proof.Logged, firstHole int64) (_ []*Row, err error) {
	p := &placer{member: m, db: db, logged: logged, job: fillHoles}
	if p.After, err = p.entryBefore(firstHole); err != nil {
		return nil, err
	}
	if _, err := p.run(); err != nil || p.hasOpenHole {
		return nil, err
	}
	return p.filled, nil
}

// entryBefore returns the sole maker of a row that lies about two windows before a revision, and above the mark, or 0.
func (p *placer) entryBefore(revision int64) (index uint64, err error) {
	from := snapdb.Revision{Main: revision - 2*rowsPerWindow}
	if from.Main <= p.db.Compacted() {
		return 0, nil
	}
	var kv snapdb.KeyValue
	err = p.db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: from.Key(), Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil {
			index = p.logged.SoleMaker(new(pages.NewRow(p.db.DB, item, &kv)))
		}
		if index != 0 || kv.Main > from.Main+rowsPerWindow {
			return snapdb.ErrStop
		}
		return nil
	})
	return index, err
}

// fill returns the window's own rows, with those of its holes.
func (p *placer) fill(j *joiner, own []*Row) []*Row {
	j.IsWhole = false
	joined := j.solve().result()
	p.hasOpenHole = len(joined.Unfilled.Within(p.holes))+len(joined.Doubts)+len(joined.Unversioned) > 0
	for _, row := range joined.Rows {
		if row.Logged != nil && p.holes.Has(row.Main) {
			p.filled, own = append(p.filled, row), append(own, row)
		}
	}
	p.holes = nil
	slices.SortFunc(own, CompareRows)
	return own
}
