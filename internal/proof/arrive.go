package proof

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// arriveAt moves on to a point where the witness, or the db itself, gives the revision. It takes
// in the rows that no placed entry made, and holds the keys against them.
func (c *checker) arriveAt(revision int64) {
	if c.isPlaced() && c.at.First == revision {
		return
	}
	expected, from := c.at, c.absorbed
	isOpening := c.opening == 0
	c.opening = cmp.Or(c.opening, revision)
	c.loggedAfter = cmp.Or(c.loggedAfter, revision-(expected.First-c.lostTrackAt))
	c.breakRun()
	hasRow := map[*model.Key]bool{}
	for s := range c.rows.upTo(revision) {
		if isInLog := revision <= expected.Last && s.Main > c.loggedAfter && len(c.bumps) == 0; isInLog {
			c.requireLogged(s)
		}
		c.checkSlot(s)
		c.pinUnplaced(s.row)
		if isOpening && s.row != nil && s.row.IsPut() && !c.Logged.mayHaveWritten(s.row) {
			c.lastUnlogged = s.Main
			c.dropOutdatedBase()
		}
		c.absorb(s, revision, isOpening, hasRow)
	}
	c.absorbed = max(from, revision)
	c.checkCount(expected, revision)
	c.requirePlaced(revision)
	c.checkDenials(revision)
	c.unplaced = nil
	c.at = model.Span{First: revision, Last: revision}
	c.settle(isOpening, hasRow)
	c.hasTrack, c.isAdrift = true, false
}

// requireLogged is for a row that some entry made, though it is not known which.
func (c *checker) requireLogged(s *slot) {
	if s.row == nil || s.row.IsBump {
		return
	}
	if part := c.Logged.unloggedPart(s.row, c.keyBefore(s.row), c.index); part != "" {
		c.differs(s.row, c.unsettled[c.keys.Find(s.row.Key)], part)
		s.isRefuted = true
	}
}

// keyBefore returns the key of a logged row as the rows so far leave it, if the log has each of its writes since.
func (c *checker) keyBefore(row *pages.Row) *model.Key {
	key := c.lifeBy(row.KeyHash, row.Key).held()
	isPredecessor := key.Created == row.Created && key.Version == row.Version-1
	if isPredecessor || key.Modified > c.loggedAfter || (c.hasLoggedBase() && row.Main > c.base.Revision) {
		return &key
	}
	return nil
}

// dropOutdatedBase is for a row that shows the cluster to be restored from a later backup than the base.
func (c *checker) dropOutdatedBase() {
	if c.base == nil || c.base.source == nil || !c.base.source.PredatesRestore || c.lastUnlogged <= c.base.Revision {
		return
	}
	c.base = nil
	c.keys.Forget()
	for l := range c.lives.All() {
		l.leaveBase()
	}
}

// absorb gives a key the state of a row that no placed entry made.
func (c *checker) absorb(s *slot, revision int64, isOpening bool, hasRow map[*model.Key]bool) {
	if c.Member.Log == nil {
		return
	}
	row := s.row
	if row == nil {
		row = s.copies[0]
	}
	isHeld := s.row != nil || c.isInBase(s)
	if row.IsBump || (!isHeld && (!isOpening || c.buildsOnOwnTree() || s.Main > c.mark)) {
		return
	}
	isLeftToSettle := isOpening && revision >= c.mark && c.buildsOnOwnTree() // which takes in each key once, not each row
	if (isLeftToSettle || c.isOfNoEntry(row.Key, row.Lease)) && c.keys.Find(row.Key) == nil {
		return
	}
	l := c.lifeBy(row.KeyHash, row.Key)
	key := c.keys.State(l.stored.Name)
	switch _, isUnsettled := c.unsettled[key]; {
	case isUnsettled:
		hasRow[key] = hasRow[key] || isHeld
	case isHeld:
		c.keys.Set(key, l.held())
	case l.rival == nil:
	case c.whole.Reach(l.rival.knownTo) >= revision:
		c.keys.Set(key, l.rival.key)
	default:
		c.keys.Set(key, model.Key{Exists: model.Maybe, Lease: row.Lease})
	}
}

// checkCount holds a revision against the number of writes that can lead to it.
func (c *checker) checkCount(expected model.Span, revision int64) {
	// Each revision takes an entry, so only a raise can skip more than there are.
	isFarJump := expected.Last < c.mark && revision-expected.Last > int64(c.DB.ConsistentIndex)
	isRaised := isFarJump || slices.ContainsFunc(c.bumps, func(bump int64) bool { return expected.First < bump && bump <= c.mark })
	switch {
	case revision < expected.First:
		first := slices.Min(append(slices.Collect(maps.Values(c.unsettled)), c.index))
		c.Add(Loss{Kind: WriteMissing, Index: first})
		c.astrayFrom(first)
	case revision > expected.Last && isRaised:
		c.raised = c.raised.Add(model.Span{First: expected.First + 1, Last: revision})
	case revision > expected.Last:
		c.Add(Loss{Kind: WritesUnlogged, Revisions: revisions(expected.Last+1, revision), Index: c.index})
	}
}

// requirePlaced refuses a witness that passes over a write above the mark, where its rows are there to compare.
// Only beside an entry whose outcome is open may its revision be open too.
func (c *checker) requirePlaced(revision int64) {
	if c.unplacedWrite != 0 && !c.hasUnplacedChoice && revision > c.mark && !slices.Contains(c.bumps, revision) {
		c.Add(Loss{Kind: WriteMissing, Index: c.unplacedWrite})
		c.astrayFrom(c.unplacedWrite)
	}
	// A source that the db is built on has its rows from its own mark on.
	isInSource := c.hasLoggedBase() && c.drawsOn(c.base.source) && revision > c.base.Compacted()
	c.HasUnplaced = c.HasUnplaced || (c.hasUnplacedChoice && revision > c.mark) || (isInSource && (c.hasUnplacedChoice || c.unplacedWrite != 0))
	c.unplacedWrite, c.hasUnplacedChoice = 0, false
}

// settle holds the keys that unplaced entries wrote against the rows, where those are all there.
func (c *checker) settle(isOpening bool, hasRow map[*model.Key]bool) {
	revision := c.at.First
	isInBase := c.base != nil && revision >= c.base.Compacted() && (revision <= c.base.Revision || (isOpening && c.base.source != nil && c.base.source.PredatesRestore))
	hasAllRows := revision >= c.mark || isInBase
	if revision >= c.mark && !c.hasPassedMark {
		c.passMark()
	}
	var settled []*model.Key
	for key := range c.unsettled {
		if hasAllRows || hasRow[key] {
			settled = append(settled, key)
		}
	}
	c.compareKeys(settled)
	if c.Member.Log == nil || (c.hasTrack && (c.keys.Complete() || !hasAllRows)) || (isOpening && !hasAllRows) {
		return
	}
	for l := range c.lives.All() {
		state, name := c.stateOf(l), l.stored.Name
		if state.Exists == model.Yes && !c.isOfNoEntry(name, state.Lease) && c.keys.Find(name) == nil {
			c.keys.Set(c.keys.State(name), state)
		}
	}
	if hasAllRows {
		for key := range c.keys.Named() {
			c.keys.Set(key, c.stateOf(c.lifeOf(key.Name)))
		}
		c.keys.SetComplete(true)
	}
}

// isOfNoEntry reports a key that the walk can do without. One from a base is still held against the db at the mark.
func (c *checker) isOfNoEntry(key string, lease int64) bool {
	return c.base == nil && !c.Logged.Concerns(key, lease, 0)
}

// passMark holds every key against the db, which from here on has all of them.
func (c *checker) passMark() {
	c.hasPassedMark = true
	if c.opening < c.mark || len(c.unsettled) > 0 {
		c.compareKeys(slices.Collect(c.keys.Named()))
	}
}

// stateOf returns a key as the rows so far give it.
func (c *checker) stateOf(l *life) model.Key {
	if c.hasPassedMark {
		return l.stored
	}
	return l.held()
}

// compareKeys holds keys as the log left them against the rows, and then takes the rows' word.
func (c *checker) compareKeys(keys []*model.Key) {
	var losses []Loss
	for _, key := range keys {
		l := c.lifeOf(key.Name)
		got := c.stateOf(l)
		var loss Loss
		isOtherWrite := key.Modified != 0 && key.Modified != got.Modified
		switch {
		case key.Exists == model.Maybe:
			if got.Modified <= c.mark {
				l.editDoubts().isUnsure = true
			}
		case key.Exists == model.Yes && got.Exists != model.Yes:
			loss.Kind, loss.Detail = KeyMissing, "the log has it live at the last compaction"
		case key.Exists == model.No && got.Exists == model.Yes:
			loss.Kind, loss.Detail = KeyBack, "the log deletes it"
		case key.Exists == model.Yes && isOtherWrite:
			loss.Kind, loss.Detail = KeyBack, fmt.Sprintf("the log has its last write at revision %d", key.Modified)
		case key.Exists == model.Yes && key.Value != 0 && key.Value != got.Value:
			loss.Kind, loss.Detail = RowDiffers, "value"
		}
		if loss.Detail != "" {
			loss.Keys, loss.Revisions = []string{key.Name}, revisions(got.Modified, got.Modified)
			loss.Index = cmp.Or(c.unsettled[key], c.indexOf(l.maker))
			losses = append(losses, loss)
		}
		c.keys.Set(key, got)
		delete(c.unsettled, key)
	}
	slices.SortFunc(losses, func(a, b Loss) int { return cmp.Compare(a.Keys[0], b.Keys[0]) })
	for _, loss := range losses {
		c.Add(loss)
	}
}
