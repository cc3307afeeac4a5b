package proof

import (
	"cmp"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// A witness that fits is not yet the only one that does. Where a key's state is unknown, a txn
// on it is a choice: it may have written or not. The log then fills a hole only if no other set
// of choices is possible.
//
// A pin is a point whose revision some file gives. Between two pins the number of writes is
// known. Say that entries 50 and 54 are pinned to revisions 10 and 14, and 51 to 53 are choices.
// It takes all three to make three revisions, so they are firm. Had 54 made revision 13, one of
// them would have failed, and nothing says which: revisions 11 and 12 are then open.

// step is a placed entry, or a pin between two.
type step struct {
	index uint64
	// before is the store's revision before it.
	before int64
	wrote  bool
	// isChoice is set if the state before it allows the other outcome too.
	isChoice bool
	// isPin is set if some file gives its revision.
	isPin bool
	// isOpen is set if it wrote, but what it wrote is not fully known.
	isOpen bool
	// opensRun is set if the entry before it is not placed.
	opensRun bool
}

func (s step) after() int64 {
	if s.wrote {
		return s.before + 1
	}
	return s.before
}

// pin is a commit's word on the revision after an entry.
type pin struct {
	NamedRevision
	// isOnTrust is set for a backup from before a restore, which may have raised the revision.
	isOnTrust bool
}

// steps are numbered from 1, so that 0 is none.
type steps struct {
	all []step
	// pins are those that the walk has yet to pass, in order.
	pins []pin
	// isAdrift is set if the next step does not follow directly on the last.
	isAdrift bool
	// runIsBroken is set until the first step after a break.
	runIsBroken bool
	// isAnchored is set once a file of this log's own time has given a revision.
	isAnchored bool
	// unseen are the revisions that txns have named since the last pin, and that the store had yet to reach.
	unseen map[int64]bool
	// hasNamedUnseen is set once there has been any.
	hasNamedUnseen bool
	// raised are the revisions that a raise may have skipped.
	raised model.Spans
	// firm are the revisions whose writes the steps give beyond doubt, once all are taken.
	firm model.Spans
	// lastUnplaced is the last entry that may have written, and has no step.
	lastUnplaced uint64
	// trackedSince is the entry from which on every write has been followed.
	trackedSince uint64
}

// findPins takes the index and revision of each commit that shows both.
func (c *checker) findPins() {
	for _, r := range c.Own.Roots {
		if r.ShowsRevision() && !c.PredatesRestore {
			c.pins = append(c.pins, pin{NamedRevision: NamedRevision{r.ConsistentIndex, r.Revision}})
		}
	}
	for _, t := range c.trees {
		if s := t.source; s != nil && (c.leadsIntoLog(t) || s.Index == c.DB.ConsistentIndex) {
			c.pins = append(c.pins, pin{NamedRevision{s.Index, t.Revision}, s.PredatesRestore})
		}
	}
	slices.SortFunc(c.pins, func(a, b pin) int { return cmp.Compare(a.Index, b.Index) })
	if log := c.Member.Log; log != nil && log.First() != 0 {
		c.dropPins(min(log.First()-1, c.DB.ConsistentIndex))
	} else {
		c.dropPins(c.DB.ConsistentIndex)
	}
}

// dropPins forgets those before an entry.
func (c *checker) dropPins(index uint64) {
	for len(c.pins) > 0 && c.pins[0].Index < index {
		c.pins = c.pins[1:]
	}
}

// passPins uses those before an entry. One that differs may be of a stale page, and its rows are compared in any case.
func (c *checker) passPins(index uint64) {
	for ; len(c.pins) > 0 && c.pins[0].Index < index; c.pins = c.pins[1:] {
		if p := c.pins[0]; p.Revision == c.at.First {
			c.addPin()
			c.isAnchored = c.isAnchored || !p.isOnTrust
		}
	}
}

func (c *checker) addPin() {
	c.addStep(false, false)
	c.lastStep().isPin = true
}

func (c *checker) addStep(wrote, isChoice bool) {
	c.all = append(c.all, step{index: c.index, before: c.at.First, wrote: wrote, isChoice: isChoice, opensRun: c.runIsBroken})
	c.runIsBroken = false
}

func (c *checker) breakRun() { c.runIsBroken, c.isAdrift = true, true }

func (c *checker) lastStep() *step { return &c.all[len(c.all)-1] }

func (c *checker) stepNumber() int32 { return int32(len(c.all)) }

// pinStep notes that a stored row, or a compare, gives the revision that a step made.
func (c *checker) pinStep(number int32) {
	if number > 0 {
		c.all[number-1].isPin, c.all[number-1].isChoice = true, false
		c.isAnchored = true
		c.unseen = nil
	}
}

// excuse notes steps that cannot have written, as their key was later found unchanged.
func (c *checker) excuse(numbers []int32) {
	for _, number := range numbers {
		c.all[number-1].isChoice = false
	}
}

func (c *checker) indexOf(number int32) uint64 {
	if number == 0 {
		return 0
	}
	return c.all[number-1].index
}

// revisionAt returns a revision that the store had reached by an entry.
func (c *checker) revisionAt(index uint64) int64 {
	if i := sort.Search(len(c.all), func(i int) bool { return c.all[i].index > index }); i > 0 {
		return c.all[i-1].after()
	}
	return 1
}

// sawGrant reports whether a lease is younger than the first entry that was followed.
func (c *checker) sawGrant(id int64) bool {
	changes := c.Logged.ChangesOf(pages.LeaseName(id)).Between(0, c.index)
	return len(changes) > 0 && changes[0].Index > c.trackedSince && changes[0].Request.GetLeaseGrant() != nil && model.ServerChoseID(changes[0].Request)
}

func (c *checker) noteNamed(revision int64) {
	if revision > c.at.First {
		if c.unseen == nil {
			c.unseen = map[int64]bool{}
		}
		c.unseen[revision], c.hasNamedUnseen = true, true
	}
}

// firmRevisions returns the revisions whose writes the steps give beyond doubt, and those that they give at all.
func (c *checker) firmRevisions() (firm, placed model.Spans) {
	var open model.Spans
	for rest := c.all; len(rest) > 0; {
		length := 1
		for length < len(rest) && !rest[length].opensRun {
			length++
		}
		run := rest[:length]
		rest = rest[length:]
		placed = append(placed, model.Span{First: run[0].before + 1, Last: run[length-1].after()})
		open = append(open, openRevisions(run)...)
	}
	placed = placed.Union(nil)
	return placed.Without(open.Union(nil)), placed
}

// openRevisions returns those of a run of steps that another set of choices would change, in no order.
func openRevisions(run []step) (open model.Spans) {
	start, end := run[0].before, run[len(run)-1].after()
	isPinned := false
	var choices []step
	for _, s := range run {
		if s.isOpen {
			open = append(open, model.Span{First: s.after(), Last: s.after()})
		}
		if s.isChoice {
			choices = append(choices, s)
		}
		if !s.isPin {
			continue
		}
		isMixed := slices.ContainsFunc(choices, func(other step) bool { return other.wrote != choices[0].wrote })
		switch {
		case len(choices) > 0 && !isPinned:
			open = append(open, model.Span{First: start + 1, Last: choices[len(choices)-1].after()})
		case isMixed:
			open = append(open, model.Span{First: choices[0].before + 1, Last: choices[len(choices)-1].after()})
		}
		isPinned, choices = true, choices[:0]
	}
	switch {
	case !isPinned:
		open = append(open, model.Span{First: start + 1, Last: end})
	case len(choices) > 0:
		open = append(open, model.Span{First: choices[0].before + 1, Last: end})
	}
	return open
}

// restsOnChoices reports whether another reading of the log might remove each loss that this one has led to.
func (c *checker) restsOnChoices() bool {
	if c.Has(WriteMissing, WriteUnfounded, WritesUnlogged) {
		return true
	}
	isOpen := func(number int32) bool {
		s := c.all[number-1]
		return !c.firm.Has(s.after()) || (!s.wrote && !c.firm.Has(s.before+1))
	}
	isRefuted := false
	for _, loss := range c.Losses {
		if !slices.Contains([]Kind{RowDiffers, KeyMissing, KeyBack}, loss.Kind) {
			continue
		}
		if !slices.ContainsFunc(c.lifeOf(loss.Keys[0]).steps, isOpen) {
			return false
		}
		isRefuted = true
	}
	return isRefuted
}

// openEnd returns the first step from which on the db's last revision is open, if it is.
func (c *checker) openEnd() (first step, isOpen bool) {
	first = step{index: c.index, before: c.DB.Revision}
	if c.runIsBroken {
		return first, true
	}
	for _, s := range slices.Backward(c.all) {
		if s.isChoice || (s.opensRun && !s.isPin) {
			first, isOpen = s, true
		}
		if s.isPin || s.opensRun {
			break
		}
	}
	return first, isOpen
}
