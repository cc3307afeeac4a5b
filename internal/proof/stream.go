package proof

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/etcdmend/etcdmend/internal/ahead"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// slot is one position of the key bucket: the db's row there, and all stored copies. Either may be absent.
type slot struct {
	pages.Position
	row    *pages.Row
	copies []*pages.Row
	// omittedBy are the claims that show the row to be compacted away.
	omittedBy []*pages.Claim
	// made is what the log says of the db's row.
	made making
	// isRefuted is set if the log gives another row in its place.
	isRefuted bool
}

// isStored reports whether some page has the db's row.
func (s *slot) isStored() bool { return s.row != nil && slices.ContainsFunc(s.copies, s.row.Same) }

// rowStream reads the db's rows and the stored ones side by side.
type rowStream struct {
	next  func() (*slot, error, bool)
	close func()
	// first is the slot that is yet to be taken, or nil at the end.
	first *slot
	// isDamaged is set, by the end, if the db has a page or a row that cannot be read.
	isDamaged bool
	err       error
}

// newRowStream takes the db's rows from the leaves of a tree, if that is not nil, and so reads them only once.
func newRowStream(db *snapdb.DB, tree *pages.Root, merge *pages.Merge, omissions *pages.Omissions) *rowStream {
	s := &rowStream{}
	if tree != nil {
		db = nil
	}
	s.next, s.close = iter.Pull2(ahead.Of(func(yield func(*slot, error) bool) {
		copies, err := merge.Next()
		// take yields the stored rows before a position, and then the slot of a row of the db there.
		take := func(at pages.Position, row *pages.Row) bool {
			for err == nil && len(copies) > 0 && !at.Before(copies[0].Position()) {
				taken := &slot{Position: copies[0].Position(), copies: copies, omittedBy: slices.Clone(omissions.Of(copies))}
				taken.row = copyIn(tree, copies)
				if taken.Position == at {
					taken.row, row = row, nil
				}
				if !yield(taken, nil) {
					return false
				}
				copies, err = merge.Next()
			}
			return err == nil && (row == nil || yield(&slot{Position: at, row: row}, nil))
		}
		goesOn := true
		scanErr := s.eachRow(db, func(row *pages.Row) bool {
			goesOn = take(row.Position(), row)
			return goesOn
		})
		if goesOn && scanErr == nil {
			take(pages.Position{Main: math.MaxInt64, Sub: math.MaxInt64}, nil)
		}
		if err := cmp.Or(scanErr, err); err != nil {
			yield(nil, err)
		}
	}))
	s.advance()
	return s
}

// copyIn returns the copy that lies in a tree, or nil. The tree may be nil.
func copyIn(tree *pages.Root, copies []*pages.Row) *pages.Row {
	for _, row := range copies {
		if tree != nil && tree.Has(row.Leaf) {
			return row
		}
	}
	return nil
}

func (s *rowStream) eachRow(db *snapdb.DB, visit func(*pages.Row) bool) error {
	if db == nil {
		return nil
	}
	var kv snapdb.KeyValue
	scan := snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { s.isDamaged = true }}
	return db.Scan(scan, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || !pages.IsPossible(&kv) {
			s.isDamaged = true
		} else if !visit(new(pages.NewRow(db, item, &kv))) {
			return snapdb.ErrStop
		}
		return nil
	})
}

func (s *rowStream) advance() { s.first, s.err, _ = s.next() }

// takeUpTo returns the next slot, or nil if that is above a revision.
func (s *rowStream) takeUpTo(revision int64) *slot {
	taken := s.first
	if taken == nil || taken.Main > revision {
		return nil
	}
	s.advance()
	return taken
}

// upTo takes the slots up to a revision.
func (s *rowStream) upTo(revision int64) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		for taken := s.takeUpTo(revision); taken != nil; taken = s.takeUpTo(revision) {
			if !yield(taken) {
				return
			}
		}
	}
}
