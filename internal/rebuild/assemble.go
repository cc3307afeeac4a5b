package rebuild

import (
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

const readablePages = "the readable pages of the db"

// assembly is a key bucket put together from pages and the log, compacted to one mark.
type assembly struct {
	*search
	*timeline.Joined
	sources []*proof.Source
	mark    int64
	// copies are the stored rows of the join, by their Number.
	copies []*row
	// bumps are the empty rows that raised the revision, which the join knows nothing of.
	bumps []*row
	// lastStored is the last revision that is stored.
	lastStored int64
}

// assemble joins the rows of the member's db and some sources with the log. The
// root, which may be nil, says what could have rejected a write.
func (e *search) assemble(r *pages.Root, mark int64, sources []*proof.Source) (*assembly, error) {
	a := &assembly{search: e, sources: sources, mark: mark}
	after, upTo := uint64(0), e.joinedUpTo()
	if e.Member.Log != nil {
		after = e.Member.Log.UnbrokenFrom(upTo)
	}
	files, claims := []*pages.File{e.Own}, pages.Claims{e.Own.Claims}
	predatesLog := map[*pages.File]bool{}
	for _, s := range sources {
		files, claims = append(files, s.File), append(claims, s.AllClaims())
		predatesLog[s.File] = s.Index != 0 && s.Index <= after
	}
	lost := e.Own.LostRows(mark)
	whole := pages.WholeRevisions(claims, lost)
	rows, err := e.merge(claims, mark, files, predatesLog)
	if err != nil {
		return nil, err
	}
	a.copies = rows
	first := slices.IndexFunc(rows, func(r *row) bool { return !r.Omitted })
	isUnrefuted := func(c *pages.Claim) bool { return first < 0 || !c.IsTopAfter(rows[first].position()) }
	bucket := &timeline.Bucket{Mark: mark, Backend: datadir.NewBackend(""), Holes: findHoles(rows, pages.Cover(claims, isUnrefuted, lost, mark), lost, mark)}
	if e.Logged.PutsAlone() {
		var lone pages.LonePuts
		for _, r := range rows {
			lone.Add(r.copy)
		}
		whole = whole.Union(lone.Revisions())
	}
	for i, r := range rows {
		if r.inDB || e.highest == 0 {
			a.lastStored = r.Main
		}
		r.Number, r.KnownTo = i, whole.Reach(r.KnownTo)
		if r.copy.IsBump {
			a.addBump(r)
		} else {
			bucket.Rows = append(bucket.Rows, &r.Row)
		}
	}
	if r != nil {
		bucket.Backend = r.Backend
		bucket.RevisionKnown = r.ShowsRevision() && r.Revision >= a.lastStored
	}
	a.Joined, err = timeline.Join(e.Member, e.Logged, bucket, after, upTo)
	return a, err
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

// joinedUpTo returns the end of the stretch of the log that the db was last in.
func (e *search) joinedUpTo() uint64 {
	log := e.Member.Log
	if log == nil {
		return 0
	}
	end := log.Last()
	if reach := log.Reach(e.Applied()); reach > e.Applied() || log.UnbrokenFrom(reach) < reach {
		end = reach
	}
	if e.ReplacedFrom != 0 {
		end = min(end, e.ReplacedFrom-1)
	}
	return end
}

// candidate writes the db as of a checkpoint.
func (a *assembly) candidate(at checkpoint) (*candidate, error) {
	c := &candidate{base: readablePages, index: at.index, members: datadir.NewBackend(""), assembled: true}
	c.Witness = proof.Witness{DrawsOn: a.sources, Outcomes: a.Outcomes(at.index)}
	for _, s := range a.sources {
		c.base += " and of " + s.Name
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
	c.scratch, err = scratch.Build(a.Member.Context(), a.size(), func(b *scratch.Builder) error {
		for _, r := range small {
			if err := b.Put(r.Bucket, []byte(r.Key), r.Value); err != nil {
				return err
			}
		}
		return a.writeRows(b, a.withBumps(rows, at.revision), a.copies)
	})
	return c, err
}

func (a *assembly) size() (size int64) {
	if a.Own.DB != nil {
		size = a.Own.DB.Size
	}
	for _, s := range a.sources {
		size = max(size, s.Backend.Size)
	}
	return size + a.logSize()
}

// mend puts the log's version in place of each stored row that differs from it.
// The proof then judges whether that row was damaged.
func (a *assembly) mend(rows []*timeline.Row) []*timeline.Row {
	keepsTombstones := a.Member.LastRelease().AtLeast(release.V(6, 0)) // later patches of 3.4 and 3.5 do too, and need none
	mended := make([]*timeline.Row, 0, len(rows))
	for _, r := range rows {
		if logged := a.Differing[r]; logged != nil && isNearCopy(r, logged) {
			r = logged
		}
		isLiveAtMark := r.Logged == nil && a.copies[r.Number].copy.Leaf.LiveAt >= a.mark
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
			c.holes = c.holes.Add(model.Span{First: hole.First, Last: min(hole.Last, at.revision)})
		}
	}
	if at.guessed {
		c.holes = c.holes.Add(model.Span{First: at.revision + 1, Last: model.Endless})
	}
	if a.MarkRefuted {
		c.lose("It is not known whether the compaction to revision %d ran", a.mark)
	}
	for _, doubt := range a.Doubts {
		if doubt.Revision <= at.revision || at.guessed {
			c.doubts = append(c.doubts, doubt)
		}
	}
	c.miscounted = slices.Clone(a.Unversioned)
	fromLog := 0
	newest := map[string]*timeline.Row{}
	for _, r := range rows {
		if before := newest[r.Key]; before != nil && !before.Tombstone && r.Version > before.Version+1 {
			c.miscounted = append(c.miscounted, r.Key)
		}
		newest[r.Key] = r
		if r.Logged != nil {
			fromLog++
		}
	}
	for place, key := range a.Own.UnsoundKeys {
		isRewritten := newest[key] != nil && newest[key].Main >= place.Main
		if c.holes.Has(place.Main) && !isRewritten {
			c.doubts = append(c.doubts, timeline.Doubt{Key: key, Reason: timeline.Lost, Revision: place.Main})
		}
	}
	c.noteRowsFromLog(fromLog)
}

func markRows(mark int64) []pages.SmallRow {
	if mark == 0 {
		return nil
	}
	value := snapdb.Revision{Main: mark}.Key()
	return []pages.SmallRow{
		{RowName: pages.RowName{Bucket: snapdb.MetaBucket, Key: snapdb.ScheduledCompactKey}, Value: value},
		{RowName: pages.RowName{Bucket: snapdb.MetaBucket, Key: snapdb.FinishedCompactKey}, Value: value},
	}
}
