package timeline

import (
	"cmp"
	"slices"
)

// life is a key from its creation to its deletion, or the part of that which the
// walk has followed without a doubt. The log has neither create revisions nor
// versions, so its puts take them from the stored rows of the same life: if the
// third put is stored with version 7, the second had version 6.
type life struct {
	// born is set if it begins with the creation, and created is that revision if known.
	born    bool
	created int64
	votes   []vote
}

// vote is what some stored rows say of a life.
type vote struct {
	created int64
	// earlierPuts are those before the part that was followed.
	earlierPuts int64
	rows        int
}

// count counts a stored row, which is the life's given put.
func (l *life) count(row *Row, puts int64) {
	for i := range l.votes {
		if v := &l.votes[i]; v.created == row.Created && v.earlierPuts == row.Version-puts {
			v.rows++
			return
		}
	}
	if len(l.votes) < maxMakers {
		l.votes = append(l.votes, vote{row.Created, row.Version - puts, 1})
	}
}

// numbers returns the create revision and version of one of the life's puts, or
// zeros. A damaged row is outvoted.
func (l *life) numbers(puts int64) (created, version int64) {
	if l.born && l.created != 0 {
		return l.created, puts
	}
	slices.SortFunc(l.votes, func(a, b vote) int { return cmp.Compare(b.rows, a.rows) })
	isTied := len(l.votes) > 1 && l.votes[0].rows == l.votes[1].rows
	if len(l.votes) == 0 || isTied {
		return 0, 0
	}
	return l.votes[0].created, l.votes[0].earlierPuts + puts
}

// guess is numbers for a life of which no row is stored. It takes the first put that it is asked about for the creation.
func (l *life) guess(revision, puts int64) (created, version int64) {
	l.votes = []vote{{created: revision, earlierPuts: 1 - puts}}
	return l.numbers(puts)
}
