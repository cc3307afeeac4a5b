package proof

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// slot is one position of the key bucket: the db's row there, and all stored copies. Either may be absent.
type slot struct {
	pages.Position
	row    *pages.Row
	copies []*pages.Row
	// omittedBy are the claims that show the row to be compacted away.
	omittedBy []pages.Claim
}

// isStored reports whether some page has the db's row, byte for byte.
func (s *slot) isStored() bool { return s.row != nil && slices.ContainsFunc(s.copies, s.row.Same) }

// rowStream reads the db's rows and the stored ones side by side.
type rowStream struct {
	merge     *pages.Merge
	omissions *pages.Omissions
	nextRow   func() (*pages.Row, bool)
	close     func()

	// row and copies are the first of each side that were not yet taken.
	row    *pages.Row
	copies []*pages.Row
	// isDamaged is set if the db has a page or a row that cannot be read.
	isDamaged bool
	err       error
}

func newRowStream(db *snapdb.DB, files []*pages.File, claims []pages.Claim) *rowStream {
	s := &rowStream{merge: pages.NewMerge(files...), omissions: pages.NewOmissions(claims)}
	s.nextRow, s.close = iter.Pull(s.rowsOf(db))
	s.row, _ = s.nextRow()
	s.advanceCopies()
	return s
}

func (s *rowStream) rowsOf(db *snapdb.DB) iter.Seq[*pages.Row] {
	return func(yield func(*pages.Row) bool) {
		if db == nil {
			return
		}
		var kv snapdb.KeyValue
		scan := snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { s.isDamaged = true }}
		err := db.Scan(scan, func(item *snapdb.Item) error {
			if kv.Decode(item) != nil || !pages.IsPossible(&kv) {
				s.isDamaged = true
			} else if !yield(new(pages.NewRow(db, item, &kv))) {
				return snapdb.ErrStop
			}
			return nil
		})
		s.err = cmp.Or(s.err, err)
	}
}

func (s *rowStream) advanceCopies() {
	copies, err := s.merge.Next()
	s.copies, s.err = slices.Clone(copies), cmp.Or(s.err, err)
}

// upTo takes the slots up to a revision.
func (s *rowStream) upTo(revision int64) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		for {
			at := pages.StartOf(math.MaxInt64)
			if s.row != nil {
				at = s.row.Position()
			}
			if len(s.copies) > 0 && s.copies[0].Position().Before(at) {
				at = s.copies[0].Position()
			}
			if at.Main > revision || !yield(s.take(at)) {
				return
			}
		}
	}
}

func (s *rowStream) take(at pages.Position) *slot {
	taken := &slot{Position: at}
	if s.row != nil && s.row.Position() == at {
		taken.row = s.row
		s.row, _ = s.nextRow()
	}
	if len(s.copies) > 0 && s.copies[0].Position() == at {
		taken.copies = s.copies
		for _, claim := range s.omissions.Of(s.copies) {
			taken.omittedBy = append(taken.omittedBy, *claim)
		}
		s.advanceCopies()
	}
	return taken
}
