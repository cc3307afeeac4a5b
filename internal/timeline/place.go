package timeline

import (
	"cmp"
	"iter"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// A whole db is joined with its log one window at a time, so that memory does not grow with
// either. A window ends above the mark, at a row that only one entry can have made. It has the
// rows of its own revisions, and the last earlier row of each key that its entries concern.

// NoPath is the Path of an outcome that does not show one.
const NoPath = -1

// Outcome is what an entry that can write did. Its Revision is 0 if that is not known.
type Outcome struct {
	proof.Outcome
	// Path is the place among the request's [model.Paths] of the one that wrote, or NoPath.
	Path int8
	// hasOwnRow is set if the db has a put at its revision that no other entry asks for.
	hasOwnRow bool
}

// Placement is a db lined up with the entries that it has applied.
type Placement struct {
	// Outcomes are oldest first, and begin after the entry After.
	Outcomes []Outcome
	After    uint64
	// Opening is the store's revision at After, or 0 if that is not known.
	Opening int64
	// IsContradicted is set if the db and the log cannot both be right.
	IsContradicted bool
}

const (
	rowsPerWindow = 4096
	// pinsToEndWindow is how many revisions in a row must each have a sole maker. One may be chance.
	pinsToEndWindow = 3
)

// job is what a placer does with the windows.
type job int

const (
	placeAll job = iota
	// placeByCount trusts the count of the entries more than a row that looks like one's.
	placeByCount
	placeFirst
	fillHoles
)

type placer struct {
	Placement
	member      *datadir.Member
	db          *datadir.Backend
	logged      *proof.Logged
	job         job
	nextRequest func() (*model.Request, error, bool)

	// window is the join that is being filled, and earlier has each key's last row before it.
	window  *joiner
	earlier packed.Table[*Row]
	// beforeLog is a revision that no entry of the log can have made.
	beforeLog int64
	// reached is the last revision read, and isAfterDamage is set if rows may be missing after it.
	reached       int64
	isAfterDamage bool
	holes         model.Spans
	// raise is the revisions that the store may have jumped to with no entry, or zero.
	raise model.Span
	// lastPin is the last row with a sole maker, and pins counts those that came in a row.
	lastPin proof.NamedRevision
	pins    int
	// soleMade has the revision of each such row in the first window, which reaches past the mark, by its maker.
	soleMade map[uint64]int64

	// filled are the rows of the holes so far, and hasOpenHole is set if the log did not give them all.
	filled      []*Row
	hasOpenHole bool
}

// Place lines up a db with the entries that it has applied. It passes over bad pages.
func Place(m *datadir.Member, db *datadir.Backend, logged *proof.Logged) (*Placement, error) {
	return (&placer{member: m, db: db, logged: logged, job: placeAll}).run()
}

func (p *placer) run() (*Placement, error) {
	log, applied := p.member.Log, p.db.ConsistentIndex
	if log == nil || p.db.DB == nil {
		return &Placement{}, nil
	}
	p.After = min(max(p.After, log.UnbrokenFrom(applied)), applied)
	ledger, err := OpenLedger(p.member, p.logged, p.db, p.After)
	if err != nil || p.After == applied {
		return &p.Placement, err
	}
	next, stop := iter.Pull2(ledger.Follow(log, p.After, applied))
	defer stop()
	p.nextRequest, p.soleMade = next, map[uint64]int64{}
	p.openWindow(p.After)
	p.beforeLog, p.reached = p.db.Revision-int64(applied-p.After), 1
	if p.db.RevisionHidden {
		p.beforeLog = 0
	}
	isDone, err := p.readRows()
	if isDone || err != nil {
		return &p.Placement, err
	}
	// No row shows that the store got past this gap, and one mark alone may be damaged.
	p.noteGap(min(p.db.FinishedCompaction, p.db.ScheduledCompaction) + 1)
	end := proof.NamedRevision{Index: applied, Revision: p.db.Revision}
	return &p.Placement, p.closeWindow(end, !p.db.RevisionHidden)
}

func (p *placer) openWindow(after uint64) {
	p.window = newJoiner(p.member, &Bucket{Mark: p.db.Compacted(), Backend: p.db, IsWhole: true}, after)
	p.window.countsFirst = p.job == placeByCount
}

func (p *placer) readRows() (isDone bool, err error) {
	scan := snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { p.isAfterDamage = true }}
	if p.job == placeFirst && p.beforeLog > max(p.db.Compacted(), 1) { // the rows of the log's own revisions will do
		scan.From, p.isAfterDamage = snapdb.Revision{Main: p.beforeLog}.Key(), true
	}
	var kv snapdb.KeyValue
	err = p.db.DB.Scan(scan, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			p.isAfterDamage = true
			return nil
		}
		if kv.Main > p.reached && p.endsWindow() {
			if err := p.closeWindow(p.lastPin, true); err != nil || p.job == placeFirst {
				isDone = true
				return cmp.Or(err, snapdb.ErrStop)
			}
		}
		if isOfNoEntry := kv.Main <= p.beforeLog && !kv.IsBump() && !p.isConcerned(string(kv.Key), kv.Lease, p.After); isOfNoEntry {
			p.noteGap(kv.Main)
		} else {
			p.add(new(pages.NewRow(p.db.DB, item, &kv)))
		}
		return nil
	})
	return isDone, err
}

func (p *placer) add(stored *pages.Row) {
	p.noteGap(stored.Main)
	if stored.IsBump {
		p.raise = model.Span{First: stored.Main, Last: stored.Main}
		return
	}
	row := NewRow(stored)
	if row.Main <= p.beforeLog {
		p.remember(row, p.After)
		return
	}
	p.window.Rows = append(p.window.Rows, row)
	index := p.logged.SoleMaker(stored)
	if isInFirstWindow := p.window.after == p.After; index != 0 && isInFirstWindow {
		p.soleMade[index] = row.Main
	}
	if index <= p.window.after || index > p.db.ConsistentIndex || row.Main == p.lastPin.Revision {
		return
	}
	if row.Main != p.lastPin.Revision+1 || index <= p.lastPin.Index {
		p.pins = 0
	}
	p.pins++
	p.lastPin = proof.NamedRevision{Index: index, Revision: row.Main}
}

// noteGap takes in the revisions before that of the next row. Each takes an entry, so only a raise can skip more than there are.
func (p *placer) noteGap(next int64) {
	if p.isAfterDamage {
		p.holes = p.holes.Add(model.Span{First: p.reached, Last: next})
	} else if lastGone := min(next-1, p.db.Compacted()); lastGone-p.reached > int64(p.db.ConsistentIndex) {
		p.raise = model.Span{First: p.reached + int64(p.db.ConsistentIndex) + 1, Last: lastGone}
	}
	p.reached, p.isAfterDamage = max(p.reached, next), false
}

// isConcerned reports whether a row of a key matters to the entries after an index.
func (p *placer) isConcerned(key string, lease int64, after uint64) bool {
	return p.logged.Concerns(key, lease, after) || p.earlier.Find(model.HashKey(key)) != nil
}

func (p *placer) remember(row *Row, after uint64) {
	if p.isConcerned(row.Key, row.Lease, after) {
		number, _ := p.earlier.Add(model.HashKey(row.Key))
		*p.earlier.At(number) = row
	}
}

func (p *placer) endsWindow() bool {
	isAtPin := p.pins >= pinsToEndWindow && p.lastPin.Revision == p.reached && p.reached > p.db.Compacted()
	// Some windows search all earlier keys.
	return isAtPin && (p.job == placeFirst || len(p.window.Rows) >= max(rowsPerWindow, p.earlier.Len()/16))
}

// closeWindow joins the entries up to one, which leaves the store at a revision if isKnown is set.
func (p *placer) closeWindow(end proof.NamedRevision, isKnown bool) error {
	j := p.window
	for index := j.after; index < end.Index; index++ {
		request, err, _ := p.nextRequest()
		if request == nil {
			return cmp.Or(err, wal.ErrChanged)
		}
		j.add(request)
	}
	own := j.Rows
	if isKnown {
		j.end = end
	}
	switch {
	case p.job != fillHoles:
		p.complete(j, end.Revision)
		p.placeEntries(j)
	case len(p.holes) > 0 && !p.hasOpenHole:
		p.complete(j, end.Revision)
		own = p.fill(j, own)
	}
	for _, row := range own {
		p.remember(row, end.Index)
	}
	p.openWindow(end.Index)
	p.window.opening, p.pins = end.Revision, 0
	return nil
}

// complete gives a window what it needs from outside of it.
func (p *placer) complete(j *joiner, lastRevision int64) {
	j.Rows = append(p.earlierRows(j.entries), j.Rows...)
	j.Holes = slices.Clone(p.holes).Add(model.Span{First: lastRevision + 1, Last: model.Endless})
	intact := model.Spans{{First: 1, Last: model.Endless}}.Without(j.Holes)
	for _, row := range j.Rows {
		row.KnownTo = intact.Reach(row.Main)
	}
	j.findRaise(p.logged)
}

func (p *placer) placeEntries(j *joiner) {
	after := j.after
	isFirst := after == p.After
	ceiling := int64(model.Endless)
	// A restore raises the revision before it begins the log.
	if mayBeInLog := p.raise.Last > p.beforeLog && (p.After > 0 || !p.member.Restored()); isFirst && mayBeInLog {
		j.dropUpToRaise(p.raise.Last)
		ceiling = p.raise.First - 1
	}
	outcomes, opening := j.place(after, ceiling)
	for i, o := range outcomes {
		outcomes[i].hasOwnRow = o.Wrote == model.Yes && p.soleMade[o.Index] == o.Revision
	}
	if isFirst {
		p.Opening = opening
	}
	p.Outcomes = append(p.Outcomes, outcomes...)
	p.IsContradicted = p.IsContradicted || j.isContradicted
}

// earlierRows returns the last row of each key that some entries concern, in order.
func (p *placer) earlierRows(entries []*joinEntry) (rows []*Row) {
	var ranges model.Ranges
	revoked := map[int64]bool{}
	add := func(keys model.Range) {
		if keys.End != "" {
			ranges = append(ranges, keys)
		} else if row := p.earlier.Find(model.HashKey(keys.Key)); row != nil {
			rows = append(rows, *row)
		}
	}
	for _, e := range entries {
		for _, path := range e.Paths {
			path.EachRange(add)
			if path.IsRevoke() {
				revoked[path.Writes[0].Lease] = true
			}
		}
	}
	if len(ranges)+len(revoked) > 0 {
		ranges = ranges.Merged()
		for row := range p.earlier.All() {
			if ranges.Contain((*row).Key) || revoked[(*row).Lease] {
				rows = append(rows, *row)
			}
		}
	}
	slices.SortFunc(rows, CompareRows)
	return slices.Compact(rows)
}

// place returns the outcome of every entry, and the revision before the first or 0. Entries that
// a raise or a contradiction cuts off are joined on their own, with the rows from before that, up to a ceiling.
func (j *joiner) place(after uint64, ceiling int64) (outcomes []Outcome, opening int64) {
	j.solve()
	if len(j.dropped) > 0 {
		outcomes, opening = j.placeDropped(after, min(ceiling, j.points[0].Last))
	} else if j.points[0].IsExact() {
		opening = j.points[0].First
	}
	for i, e := range j.entries {
		outcomes = append(outcomes, e.outcome(j.points[i+1]))
	}
	return outcomes, opening
}

func (j *joiner) placeDropped(after uint64, last int64) (outcomes []Outcome, opening int64) {
	if canSplit := last != model.Endless && j.depth < maxCuts; canSplit {
		bucket := *j.Bucket
		bucket.Rows = slices.DeleteFunc(slices.Clone(j.Rows), func(row *Row) bool { return row.Main > last })
		bucket.Holes = j.Holes.Union(model.Spans{{First: last + 1, Last: model.Endless}})
		outcomes, opening = (&joiner{Bucket: &bucket, entries: j.dropped, after: after, granted: j.granted, depth: j.depth + 1}).place(after, last)
	}
	// After the last pin, nothing shows on which side of the break an entry lies.
	for len(outcomes) > 0 && j.dropped[len(outcomes)-1].pin == 0 {
		outcomes = outcomes[:len(outcomes)-1]
	}
	for _, e := range j.dropped[len(outcomes):] {
		e.forgetOutcome()
		outcomes = append(outcomes, e.outcome(model.Span{Last: model.Endless}))
	}
	return outcomes, opening
}

func (e *joinEntry) outcome(after model.Span) Outcome {
	o := Outcome{Outcome: proof.Outcome{Index: e.Index, Wrote: e.wrote}, Path: int8(slices.Index(e.Paths, e.path))}
	if after.IsExact() {
		o.Revision = after.First
	}
	return o
}
