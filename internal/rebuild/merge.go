package rebuild

import (
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/timeline"
)

// row is the most credible copy of a row of the key bucket.
type row struct {
	timeline.Row
	copy *pages.Row
	// inDB is set if some copy is in the member's own db.
	inDB bool
}

func (r *row) position() pages.Position { return r.copy.Position() }

// merge returns the rows of some files in order, and notes those that the claims show to be compacted away.
func (e *search) merge(claims pages.Claims, mark int64, files []*pages.File, predatesLog map[*pages.File]bool) (merged []*row, err error) {
	omissions := pages.NewOmissions(claims, mark, files...)
	err = pages.NewMerge(files...).Each(func(copies []*pages.Row) error {
		best, err := e.mostCredible(copies)
		r := &row{copy: best, Row: *timeline.NewRow(best)}
		r.KnownTo = pages.KnownTo(copies)
		inTree := false
		for _, c := range copies {
			r.inDB = r.inDB || c.Leaf.File == e.Own
			r.PredatesLog = r.PredatesLog || predatesLog[c.Leaf.File]
			inTree = inTree || (c.Leaf.File == e.Own && c.Leaf.IsNewest && mark <= e.Own.Newest().Mark())
		}
		r.Omitted = slices.ContainsFunc(omissions.Of(copies), func(c *pages.Claim) bool { return !inTree || c.By.File == e.Own })
		merged = append(merged, r)
		return err
	})
	return merged, err
}

func (e *search) mostCredible(copies []*pages.Row) (*pages.Row, error) {
	best := copies[0]
	for _, c := range copies[1:] {
		bestLostSectors, bestErr := best.LostSectorsOf(c)
		lostSectors, err := c.LostSectorsOf(best)
		if err := errors.Join(bestErr, err); err != nil {
			return best, err
		}
		if bestLostSectors || (!lostSectors && slices.Compare(e.faultsOf(c), e.faultsOf(best)) < 0) {
			best = c
		}
	}
	return best, nil
}

// faultsOf ranks a copy of a row. Each fault outweighs all after it.
func (e *search) faultsOf(r *pages.Row) []model.Answer {
	return []model.Answer{
		model.AnswerOf(!e.Logged.Wrote(r)), model.AnswerOf(r.HasZeros),
		model.AnswerOf(r.Leaf.File != e.Own || !r.Leaf.IsNewest), model.AnswerOf(!r.Leaf.IsRooted),
	}
}
