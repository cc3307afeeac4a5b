package timeline

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// place is a row's revision, whether it is a put or a delete.
type place struct{ main, sub int64 }

func placeOf(revision snapdb.Revision) place { return place{revision.Main, revision.Sub} }

// CompareRows orders rows as the key bucket does.
func CompareRows(a, b *Row) int { return a.Compare(b.Revision) }

// collector gathers the result of a finished walk.
type collector struct {
	*walk
	*Joined
	taken map[place]*Row
	// newest is the revision of each key's last row in the result.
	newest map[string]int64
}

func (w *walk) result() *Joined {
	c := &collector{walk: w, taken: make(map[place]*Row, len(w.Rows)), newest: make(map[string]int64, w.traces.Len())}
	c.Joined = &Joined{Unfilled: w.unfilled(), Differing: map[*Row]*Row{}, MarkRefuted: w.markRefuted, after: w.after}
	if w.points[0].Last != model.Endless {
		c.entries, c.points = w.entries, w.points
	}
	for _, row := range w.Rows {
		c.taken[placeOf(row.Revision)] = row
		if row.Main > w.Mark {
			c.add(row)
		}
	}
	var guesses []*Row
	addOrGuess := func(row *Row) {
		if !c.addExact(row) {
			guesses = append(guesses, row)
		}
	}
	var loggedAtMark []*Row
	for _, row := range w.atMark {
		if row.Logged == nil {
			c.add(row)
		} else {
			loggedAtMark = append(loggedAtMark, row)
		}
	}
	// Guesses take their places in turn, and must do so alike in every run.
	slices.SortFunc(loggedAtMark, func(a, b *Row) int {
		return cmp.Or(cmp.Compare(a.Logged.Index, b.Logged.Index), cmp.Compare(a.Key, b.Key))
	})
	for _, row := range loggedAtMark {
		addOrGuess(row)
	}
	for _, row := range w.logged {
		c.compare(row)
		if row.Logged.revisions.First > w.Mark && w.mayLieInHole(row, c.Unfilled) {
			addOrGuess(row)
		}
	}
	for _, row := range slices.Backward(guesses) {
		c.addGuess(row)
	}
	c.nameLostKeys()
	c.Doubts = append(c.Doubts, w.doubts...)
	slices.SortFunc(c.Rows, CompareRows)
	return c.Joined
}

func (c *collector) add(row *Row) {
	c.Rows = append(c.Rows, row)
	c.taken[placeOf(row.Revision)] = row
	c.newest[row.Key] = max(c.newest[row.Key], row.Main)
}

// complete gives a logged row its create revision and version, and reports
// whether all of it is then known.
func (row *Row) complete() bool {
	logged := row.Logged
	if !row.Tombstone {
		row.Created, row.Version = logged.life.numbers(logged.puts)
	}
	return logged.certain && logged.revisions.IsExact() && (row.Tombstone || row.Version > 0)
}

// compare notes a stored row that is not what its entry wrote.
func (c *collector) compare(row *Row) {
	stored := c.taken[placeOf(row.Revision)]
	if stored == nil || stored.Logged != nil || !row.complete() {
		return
	}
	sameKey := stored.Key == row.Key && stored.Tombstone == row.Tombstone
	samePut := stored.Value == row.Value && stored.Lease == row.Lease && stored.Created == row.Created && stored.Version == row.Version
	same := sameKey && (row.Tombstone || samePut)
	if !same {
		c.Differing[stored] = row
	}
}

// addExact adds a logged row unless that is stored, and reports false if it is not known in full.
func (c *collector) addExact(row *Row) bool {
	isComplete := row.complete()
	stored := c.taken[placeOf(row.Revision)]
	if lacksOnlyVersion := !isComplete && row.Logged.certain && row.Logged.revisions.IsExact(); lacksOnlyVersion && stored == nil {
		row.Created, row.Version = row.Logged.life.guess(row.Main, row.Logged.puts)
		c.Unversioned = append(c.Unversioned, row.Key)
	} else if !isComplete {
		return false
	}
	if stored == nil {
		c.add(row)
		return true
	}
	return c.newest[stored.Key] >= stored.Main // or its place is taken by a row that is left out
}

// addGuess adds a logged write that may belong in a hole, so that a result with a
// loss still has the values that the log holds.
func (c *collector) addGuess(row *Row) {
	if stored := c.taken[placeOf(row.Revision)]; stored != nil && stored.Key == row.Key && row.Logged.revisions.First == row.Main {
		return
	}
	hole, inHole := c.Unfilled.Meet(row.Logged.revisions)
	if !inHole {
		hole = row.Logged.revisions
	}
	c.Doubts = append(c.Doubts, Doubt{row.Key, Unplaced, row.Logged.revisions.First})
	overtaken := c.newest[row.Key] >= row.Logged.revisions.First
	isDoubtfulDelete := row.Tombstone && !row.Logged.certain && (!row.Logged.deletes || c.newest[row.Key] == 0)
	if overtaken || hole.Last == model.Endless || isDoubtfulDelete {
		return
	}
	row.Main = hole.Last
	for c.taken[placeOf(row.Revision)] != nil {
		row.Sub++
	}
	if !row.Tombstone && (row.Version < 1 || row.Created >= row.Main) {
		row.Created, row.Version = row.Main, 1
	}
	c.add(row)
}

// nameLostKeys finds the keys that a compare shows to have been written in an unfilled hole.
func (c *collector) nameLostKeys() {
	for _, e := range c.walk.entries {
		for _, path := range e.Paths {
			path.ModifiedAt(func(name string, modified int64) {
				deleted := c.keys.State(name).Exists == model.No
				if c.Unfilled.Has(modified) && c.newest[name] < modified && !deleted {
					c.Doubts = append(c.Doubts, Doubt{name, Lost, modified})
				}
			})
		}
	}
}
