package timeline

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/proof"
)

// Fill returns the rows that the log gives in place of a db's bad pages, or none if it leaves a doubt.
// Unlike [Join] it takes the other pages as they are, and joins only the windows that have a hole.
func Fill(m *datadir.Member, db *datadir.Backend, logged *proof.Logged) ([]*Row, error) {
	p := &placer{member: m, db: db, logged: logged, job: fillHoles}
	if _, err := p.run(); err != nil || p.hasOpenHole {
		return nil, err
	}
	return p.filled, nil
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
