package rebuild

import (
	"fmt"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// assembly is a key bucket put together from pages and the log, compacted to one mark.
type assembly struct {
	*evidence
	*timeline.Joined
	sources []*source
	mark    int64
	// copies are the stored rows of the join, by their Number.
	copies    []*row
	contested map[*row]bool
	// bumps are the empty rows that raised the revision, which the join knows nothing of.
	bumps []*row
	// highest is the last revision that is stored.
	highest int64
	// open are the revisions that no page shows to have no more rows.
	open timeline.Spans
}

// assemble joins the rows of the member's db and some sources with the log. The
// root, which may be nil, says what could have rejected a write.
func (e *evidence) assemble(r *root, mark int64, sources []*source) (*assembly, error) {
	a := &assembly{evidence: e, sources: sources, mark: mark}
	files := []*file{e.own}
	claims := slices.Clone(e.ownClaims)
	for _, s := range sources {
		files = append(files, s.file)
		claims = append(claims, s.claims()...)
	}
	// A page from after a later compaction lacks rows that were there at the mark.
	claims = slices.DeleteFunc(claims, func(c claim) bool { return c.by.compactedTo > mark })
	lost := e.own.lostRows(mark)

	rows, contested, err := e.merge(files...)
	if err != nil {
		return nil, err
	}
	a.copies, a.contested = rows, contested
	e.markOmitted(rows, claims)
	claims = withoutRefutedTops(claims, rows)
	bucket := &timeline.Bucket{Seed: e.seed, Mark: mark, Backend: datadir.NewBackend("")}
	bucket.Holes, a.open = findHoles(rows, cover(claims, lost, mark), lost.all, mark)
	if !e.own.mayLackLeaf() {
		a.open = nil
	}
	dateRows(rows, bucket.Holes)
	for i, r := range rows {
		if r.inDB || len(e.rows) == 0 {
			a.highest = r.Main
		}
		r.Number = i
		if r.isBump {
			a.addBump(r)
		} else {
			bucket.Rows = append(bucket.Rows, &r.Row)
		}
	}
	if r != nil {
		bucket.Backend = r.Backend
		bucket.RevisionKnown = r.showsRevision() && r.Revision >= a.highest
	}
	a.Joined, err = timeline.Join(e.member, bucket, e.joinedUpTo())
	return a, err
}

// stored returns the copy behind a row of the join, or nil if the log gave that.
func (a *assembly) stored(r *timeline.Row) *row {
	if r.Logged != nil {
		return nil
	}
	return a.copies[r.Number]
}

// addBump keeps bumps as etcd does, which takes them for puts of a key with no name.
func (a *assembly) addBump(r *row) {
	if r.Main <= a.mark {
		a.bumps = nil
	}
	if !r.Omitted {
		a.bumps = append(a.bumps, r)
	}
}

// withBumps puts the bumps up to a revision in their places among rows.
func (a *assembly) withBumps(rows []*timeline.Row, upTo int64) []*timeline.Row {
	for _, bump := range a.bumps {
		if bump.Main <= upTo {
			i := sort.Search(len(rows), func(i int) bool { return rows[i].Main >= bump.Main })
			rows = slices.Insert(rows, i, &bump.Row)
		}
	}
	return rows
}

// showsRevision reports whether the way to the root's last row can be read.
func (r *root) showsRevision() bool {
	return r.top != nil && r.top.shape.lastLeaf != nil && !r.RevisionHidden
}

// joinedUpTo returns the end of the stretch of the log that the db was last in.
func (e *evidence) joinedUpTo() uint64 {
	log := e.member.Log
	if log == nil {
		return 0
	}
	end := log.Last()
	if reach := log.Reach(e.applied()); reach > e.applied() || log.UnbrokenFrom(reach) < reach {
		end = reach
	}
	if e.replacedFrom != 0 {
		end = min(end, e.replacedFrom-1)
	}
	return end
}

// candidate writes the db as of a checkpoint.
func (a *assembly) candidate(at checkpoint) (*candidate, error) {
	c := &candidate{base: "the readable pages of the db", index: at.index, sources: a.sources, members: datadir.NewBackend(""), assembled: true}
	for _, s := range a.sources {
		c.base += " and of " + s.name
	}
	if at.root != nil {
		c.otherHistory = a.otherHistory(at.root.Backend)
	}
	rows := a.Rows[:len(a.Rows):len(a.Rows)]
	for len(rows) > 0 && rows[len(rows)-1].Main > at.revision {
		rows = rows[:len(rows)-1]
	}
	rows = a.mend(rows)
	a.noteDefects(c, at, rows)
	small, err := a.smallRows(c, at, rows)
	if err != nil {
		return nil, err
	}
	c.scratch, err = a.write(&c.defects, small, a.withBumps(rows, at.revision))
	return c, err
}

func (a *assembly) size() (size int64) {
	if a.own.db != nil {
		size = a.own.db.Size
	}
	for _, s := range a.sources {
		size = max(size, s.backend.Size)
	}
	return size + a.logSize()
}

// mend puts the log's version in place of each stored row that differs from it.
// The proof then judges whether that row was damaged.
func (a *assembly) mend(rows []*timeline.Row) []*timeline.Row {
	keepsTombstones := a.member.LastRelease().Minor > 5 // later patches of 3.4 and 3.5 do too, and need none
	mended := make([]*timeline.Row, 0, len(rows))
	for _, r := range rows {
		if logged := a.Differing[r]; logged != nil && isNearCopy(r, logged) {
			r = logged
		}
		isLiveAtMark := r.Logged == nil && a.stored(r).liveAt >= a.mark
		isOldTombstone := r.Tombstone && r.Main <= a.mark
		if !isOldTombstone || keepsTombstones || isLiveAtMark {
			mended = append(mended, r)
		}
	}
	return mended
}

// isNearCopy reports whether two rows can be one write, since they share the key or the value.
func isNearCopy(a, b *timeline.Row) bool {
	sameKeyLength := a.Tombstone && len(a.Key) == len(b.Key) // a tombstone has no value to go by
	return a.Tombstone == b.Tombstone && (a.Key == b.Key || a.Value == b.Value || sameKeyLength)
}

// noteDefects notes what the rows up to a checkpoint may lack, or have wrong.
func (a *assembly) noteDefects(c *candidate, at checkpoint, rows []*timeline.Row) {
	for _, hole := range a.Unfilled {
		if hole.First <= at.revision {
			c.holes = c.holes.Add(timeline.Span{First: hole.First, Last: min(hole.Last, at.revision)})
		}
	}
	// The proof holds those that the log has against their entries.
	for _, span := range a.open {
		span.Last = min(span.Last, at.revision, a.LastUnlogged())
		c.open = c.open.Add(span)
	}
	if at.guessed {
		c.holes = c.holes.Add(timeline.Span{First: at.revision + 1, Last: timeline.Endless})
	}
	if a.MarkRefuted {
		c.lose("It is not known whether the compaction to revision %d ran.", a.mark)
	}
	for _, doubt := range a.Doubts {
		if doubt.Revision <= at.revision || at.guessed {
			c.doubts = append(c.doubts, doubt)
		}
	}
	fromLog := 0
	newest := map[string]*timeline.Row{}
	for _, r := range rows {
		if before := newest[r.Key]; before != nil && !before.Tombstone && r.Version > before.Version+1 {
			c.miscounted = append(c.miscounted, r.Key)
		}
		newest[r.Key] = r
		if stored := a.stored(r); stored == nil {
			fromLog++
		} else if stored.suspect || a.contested[stored] {
			c.unsure = append(c.unsure, r.Key)
		}
	}
	for place, key := range a.own.unsoundKeys {
		isRewritten := newest[key] != nil && newest[key].Main >= place.main
		if c.holes.Has(place.main) && !isRewritten {
			c.doubts = append(c.doubts, timeline.Doubt{Key: key, Reason: timeline.Lost, Revision: place.main})
		}
	}
	if fromLog > 0 {
		c.notes = append(c.notes, fmt.Sprintf("Taken from the log: %s of the key bucket.", text.Count(fromLog, "row")))
	}
}

func markRows(mark int64) []smallRow {
	if mark == 0 {
		return nil
	}
	value := snapdb.Revision{Main: mark}.Key()
	return []smallRow{
		{rowName{snapdb.MetaBucket, snapdb.ScheduledCompactKey}, value},
		{rowName{snapdb.MetaBucket, snapdb.FinishedCompactKey}, value},
	}
}
