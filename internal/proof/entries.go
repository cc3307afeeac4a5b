package proof

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
)

// The check goes forward through the log with the keys as far as they are known. Above the
// mark the db has every row, so each key is known, and so is what each entry must do. Below
// it, a key is known once a row of the db or a logged write has shown it.
//
// An entry is placed if the revision before it and after it are known, from the witness or by
// counting. It must then have made exactly the db's rows of its revision. An entry that is not
// placed still changes the keys, and those are held against the db at the next placed one. That
// is enough only below the mark.

// replay is the state of that walk.
type replay struct {
	keys *model.Keys
	// at bounds the store's revision.
	at model.Span
	// absorbed is the revision up to which the rows have been taken in.
	absorbed int64
	// opening is the revision before the first placed entry, or 0.
	opening int64
	// mayPrecedeOpening counts the entries before that one which may have made a revision.
	mayPrecedeOpening int64
	// lastUnlogged is the last revision up to there that has a row which no entry made.
	lastUnlogged int64
	// loggedAfter is a revision after which every write is in the log, or 0 until that is known.
	// It follows from the sure writes since the walk lost track, which was at lostTrackAt.
	loggedAfter, lostTrackAt int64
	// unsettled has the keys that an entry has written since the last placed one, and that entry.
	unsettled map[*model.Key]uint64
	unplaced  []unplaced
	// unplacedWrite is the last of those entries that must have made a revision, or 0.
	unplacedWrite uint64
	// hasUnplacedChoice is set if one of them may have, or not.
	hasUnplacedChoice bool
	// hasTrack is set while no entry since the last placed one is missing, or cannot be followed.
	hasTrack bool
	// hasPassedMark is set once the keys have been held against the db's at the mark.
	hasPassedMark bool
	// isBeforeGap is set while a later entry is lost, which may have changed a lease.
	isBeforeGap bool
	// request is the entry at hand, which has that index.
	request *model.Request
	index   uint64
	// surestMark is the highest revision to which an entry must have compacted.
	surestMark NamedRevision

	steps
	refusals
}

func (c *checker) followLog() (err error) {
	m, last := c.Member, c.DB.ConsistentIndex
	c.keys, c.unsettled = model.NewKeys(false), map[*model.Key]uint64{}
	c.keys.ValueOf = func(key *model.Key) []byte {
		value, _ := c.lastRowOf(key)
		return value
	}
	c.at = model.Span{First: 1, Last: model.Endless}
	c.lostTrackAt = 1
	c.findPins()
	if m.Log != nil && m.Log.First() != 0 && m.Log.First() <= last {
		if err := c.followEntries(m.Log.First()-1, last); err != nil {
			return err
		}
	}
	c.arriveAt(c.DB.Revision)
	c.passPins(last + 1)
	for s := range c.rows.upTo(model.Endless) {
		c.checkSlot(s)
	}
	if c.rows.isDamaged {
		c.Add(Loss{Kind: HistoryBroken, Detail: "a page or a row of the key bucket cannot be read"})
	}
	return nil
}

func (c *checker) followEntries(after, last uint64) error {
	if after == 0 && model.StartsAtBirth(c.Member) && !c.mayHideRestore() {
		c.arriveAt(1)
		c.keys.SetComplete(true)
		c.addPin()
	}
	c.index = after
	if unbroken := c.Member.Log.UnbrokenFrom(last); unbroken > after {
		c.isBeforeGap = true
		if err := c.followStretch(after, unbroken); err != nil {
			return err
		}
		c.passGap(unbroken + 1)
		c.isBeforeGap, c.index, after = false, unbroken, unbroken
	}
	return c.followStretch(after, last)
}

// followStretch follows the entries with after < index <= upTo.
func (c *checker) followStretch(after, upTo uint64) error {
	ledger, err := c.Logged.Changes.OpenLedger(c.Member.WithBackend(c.DB), c.rowsOfDB(), after)
	if err != nil {
		return err
	}
	if base := c.base; c.hasLoggedBase() && c.isJoined(base.source) && base.source.Standing == Confirmed && after <= base.source.Index {
		ledger.LearnAuthRevision(base.source.Index, base.AuthRevision)
	}
	for c.request, err = range ledger.Follow(c.Member.Log, after, upTo) {
		if err != nil {
			return err
		}
		c.arriveAtSources()
		if c.request.Index != c.index+1 {
			c.passGap(c.request.Index)
		}
		c.index = c.request.Index
		said := c.follow(c.nextOutcome())
		c.checkSavedRevision()
		if c.Placed != nil && c.request.MayWrite() && c.isPlaced() {
			c.Placed(Outcome{c.index, c.at.First, said.Wrote})
		}
	}
	if c.index < upTo {
		c.passGap(upTo + 1)
	}
	return nil
}

// arriveAtSources takes the revision from each source that is the state after the last entry, and of which the db or the base has every row.
func (c *checker) arriveAtSources() {
	for i := range c.trees {
		t := &c.trees[i]
		isHere := t.source != nil && t.source.Index == c.index && !t.source.PredatesRestore && c.leadsIntoLog(*t)
		isInDB := c.mark <= t.Revision && t.Revision <= c.DB.Revision
		if isHere && (t == c.base || (isInDB && t.source.Standing == Confirmed)) {
			c.arriveAt(t.Revision)
		}
	}
}

// hasLoggedBase reports whether the base is a source at an entry of this log. It then gives the revision there.
func (c *checker) hasLoggedBase() bool {
	return c.base != nil && c.base.source != nil && !c.base.source.PredatesRestore
}

// nextOutcome returns what the witness says of the entry at hand.
func (c *checker) nextOutcome() Outcome {
	for len(c.Outcomes) > 0 && c.Outcomes[0].Index < c.index {
		c.Outcomes = c.Outcomes[1:]
	}
	if len(c.Outcomes) > 0 && c.Outcomes[0].Index == c.index {
		return c.Outcomes[0]
	}
	return Outcome{Index: c.index, Wrote: model.Maybe}
}

// mayHideRestore reports whether the start of the log is damaged, which is where a restore from a backup would show.
func (e *Evidence) mayHideRestore() bool {
	log := e.Member.Log
	return len(log.Faults) > 0 && log.Faults[0].Before <= log.Terms()[0].Last && log.Faults[0].Before < log.Last()
}

// BeginsEmpty reports whether the log begins with the cluster's birth, and so has every write.
func (e *Evidence) BeginsEmpty() bool {
	return model.StartsAtBirth(e.Member) && e.Member.Log.First() == 1 && !e.mayHideRestore()
}

// passGap is for lost entries before the one at an index.
func (c *checker) passGap(next uint64) {
	if c.hasTrack && c.at.IsExact() {
		c.arriveAt(c.at.First)
	}
	c.dropPins(next - 1)
	c.at.Last = model.Endless
	c.loseTrack()
}

func (c *checker) loseTrack() {
	c.keys.Forget()
	clear(c.unsettled)
	c.unplaced = nil
	c.hasTrack, c.trackedSince, c.lastUnplaced, c.unplacedWrite = false, c.index, c.index, 0
	c.loggedAfter, c.lostTrackAt = 0, c.at.First
	c.breakRun()
}

// follow returns what the witness said, with what the count adds to that.
func (c *checker) follow(said Outcome) Outcome {
	if c.isPlaced() && c.at.First >= c.mark {
		c.request.Narrow(c.keys)
	}
	if isPutOrDelete := c.request.MayWrite() && !c.request.IsRevoke(); !isPutOrDelete {
		c.ruleOutRefusal()
	}
	switch r := c.request; {
	case r.IsOpaque:
		c.dropPins(r.Index)
		c.allowForWrite()
		c.loseTrack()
		c.hasUnplacedChoice = true
		if said.Revision != 0 {
			c.arriveAt(said.Revision)
		}
	case len(r.Paths) > 0:
		said.Wrote = c.followWrite(said)
	case r.Admitted == model.Yes && r.CompactsTo <= c.at.First && r.CompactsTo > c.surestMark.Revision:
		c.surestMark = NamedRevision{c.index, r.CompactsTo}
	}
	return said
}

// forecast is what the state before an entry leaves it free to do.
type forecast struct {
	// paths are those on which it would write.
	paths []*model.Path
	// writes says whether it makes a revision, and byKeys the same if it is let through.
	writes, byKeys model.Answer
	// isForked is set if more than one path is open, even one without writes.
	isForked bool
	// swap is a path that writes a key whenever it finds that at one revision, as a Kubernetes update does.
	swap *model.Path
}

func (c *checker) forecast() (f forecast) {
	// Even a sure refusal may rest on a damaged row of the db, so it only leaves the outcome open.
	admitted := max(c.request.Admitted, model.Maybe)
	writes, byKeys := make([]model.Answer, 0, 2), make([]model.Answer, 0, 2)
	for _, path := range c.request.Paths {
		if c.keys.Takes(path) == model.No {
			continue
		}
		changes, accepted := c.changes(path), path.Accepted(c.hasLease, c.keys)
		if c.isBeforeGap {
			accepted = max(accepted, model.Maybe)
		}
		if _, _, isSwap := path.Swap(); isSwap && min(accepted, admitted) == model.Yes {
			f.swap = path
		}
		byKeys = append(byKeys, changes)
		writes = append(writes, min(changes, accepted, admitted))
		if min(changes, accepted) != model.No {
			f.paths = append(f.paths, path)
		}
	}
	f.writes, f.byKeys, f.isForked = model.Agreed(writes), model.Agreed(byKeys), len(writes) > 1
	return f
}

// hasLease says whether the next entry finds a lease. One lasts as long as any of its keys.
func (c *checker) hasLease(id int64) model.Answer {
	answer := c.request.HasLease(id)
	if answer == model.Maybe && model.SurvivesRestart(id) == model.Yes {
		for _, key := range slices.Backward(c.keys.OnceLeased(id)) {
			if key.Exists == model.Yes && key.Lease == id {
				return model.Yes
			}
		}
	}
	return answer
}

// changes says whether a path would make a revision. All keys of a lease are known if the log has its grant.
func (c *checker) changes(path *model.Path) model.Answer {
	changes := c.keys.Changes(path)
	if path.IsRevoke() && changes == model.Maybe {
		if victims, _ := c.keys.Victims(&path.Writes[0]); len(victims) == 0 && c.sawGrant(path.Writes[0].Lease) {
			return model.No
		}
	}
	return changes
}

func (c *checker) followWrite(said Outcome) (wrote model.Answer) {
	if said.Revision != 0 && said.Wrote == model.Maybe && c.isPlaced() {
		said.Wrote = model.AnswerOf(said.Revision > c.at.First)
	}
	if said.Revision == 0 && c.request.Provisos != nil {
		said = c.shownByRows()
	}
	isPlaced := said.Revision != 0 && said.Wrote != model.Maybe
	if isPlaced && said.Wrote == model.Yes {
		c.arriveAt(said.Revision - 1)
	} else if isPlaced {
		c.arriveAt(said.Revision)
	}
	if isPlaced && said.Wrote == model.No && !c.request.IsRevoke() {
		c.ruleOutRefusal()
	}
	f := c.forecast()
	// Below the mark, the revision may have been raised with no entry.
	showsRaise := c.Own.HasBump || c.mark > int64(c.DB.ConsistentIndex)+1
	canCount := c.at.First >= c.mark || (c.buildsOnOwnTree() && !showsRaise && (c.opening == 1 || (c.hasLoggedBase() && c.keys.Complete())))
	if !isPlaced && c.isPlaced() && canCount && f.writes != model.Maybe {
		said.Wrote, isPlaced = f.writes, true
	}
	if !isPlaced {
		c.passUnplaced(f)
		if said.Revision != 0 {
			c.arriveAt(said.Revision)
		}
		return said.Wrote
	}
	c.passPins(c.index)
	isByApplier := c.Replayed != 0 && c.index >= c.Replayed && f.byKeys != model.Maybe
	if isRefusedByLog := c.request.Admitted == model.No; isRefusedByLog && said.Wrote == model.Yes {
		isByApplier = false
	}
	c.addStep(said.Wrote == model.Yes, f.writes == model.Maybe && !isByApplier)
	switch {
	case said.Wrote == model.Yes:
		c.checkWrite(f)
	case f.writes == model.Yes:
		c.Add(Loss{Kind: WriteMissing, Index: c.index})
		c.astrayFrom(c.index)
	default:
		c.noteIdle(f)
	}
	return said.Wrote
}

// isPlaced reports whether the revision is known, and the rows up to it have been taken in.
func (c *checker) isPlaced() bool {
	return c.hasTrack && c.at.IsExact() && c.absorbed == c.at.First && !c.isAdrift
}

// passUnplaced changes the keys as an entry may have.
func (c *checker) passUnplaced(f forecast) {
	c.dropPins(c.index)
	c.breakRun()
	c.lastUnplaced = c.index
	c.noteUnplaced(f)
	if f.writes == model.Yes {
		c.at.First++
		c.unplacedWrite = c.index
	}
	c.hasUnplacedChoice = c.hasUnplacedChoice || f.writes == model.Maybe
	if f.writes != model.No {
		c.allowForWrite()
	}
	if f.swap != nil {
		name, modified, _ := f.swap.Swap()
		l := c.lifeOf(name).editDoubts()
		l.swapped = append(l.swapped, modified)
	}
	for _, path := range f.paths {
		isSure := !f.isForked && (f.writes == model.Yes || (f.byKeys == model.Maybe && c.request.IsUnrestricted))
		for i := range path.Writes {
			for _, key := range c.keys.Apply(&path.Writes[i], 0, isSure) {
				c.unsettle(key)
			}
		}
	}
}

func (c *checker) allowForWrite() {
	c.at.Last = min(c.at.Last+1, model.Endless)
	if c.opening == 0 {
		c.mayPrecedeOpening++
	}
}

func (c *checker) unsettle(key *model.Key) {
	c.unsettled[key] = c.index
	l := c.lifeOf(key.Name)
	l.editDoubts().writtenAt = model.Endless
	l.editDoubts().firstPutAt = 0
	l.madeBy(0)
}
