package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/release"
)

// A lease or a user from before the log has no entry to be held to. If the db has lost it, each put that needs it looks refused,
// and a witness can place nothing until after those. So the rows that it passes over are counted here.
//
// Say entries 10 and 13 surely made the rows at revisions 26 and 29. Then 11 and 12 both wrote, and a lease that 11 needs was there.

// unplaced is an entry since the last placed one.
type unplaced struct {
	index uint64
	// possible counts those up to it that can have written.
	possible int64
	// lastDenial is the last of them that would have, but for its lease or its rights.
	lastDenial denial
	// isSure is set if a row that only it can have made is its own. revision is that of the row, or 0.
	isSure   bool
	revision int64
}

type denial struct {
	index uint64
	// lease is 0 for a put that auth forbids.
	lease int64
}

func (c *checker) noteUnplaced(f forecast) {
	var e unplaced
	if n := len(c.unplaced); n > 0 {
		e = c.unplaced[n-1]
	}
	e.index, e.isSure = c.index, f.writes == model.Yes || f.swap != nil
	switch {
	case f.byKeys == model.No:
	case c.isForbidden():
		e.isSure, e.lastDenial = false, denial{index: c.index}
	case f.writes != model.No:
		e.possible++
	default:
		if lease := c.missingLease(); lease != 0 {
			e.lastDenial = denial{c.index, lease}
		}
	}
	c.unplaced = append(c.unplaced, e)
}

// isForbidden reports a put that the db's users and roles surely refuse. Before 3.6, a replay may have let it through.
func (c *checker) isForbidden() bool {
	if c.request.Admitted != model.No || c.request.Passage == (model.Passage{}) {
		return false
	}
	mayBeAlarmed := len(c.DB.Alarms) > 0 || len(c.Logged.Alarms) > 0
	return !mayBeAlarmed && c.Member.ClusterAt(c.index).Version.AtLeast(release.V(6, 0))
}

// reportDenial yields to any loss that names the row.
func (c *checker) reportDenial() {
	d := c.refuted
	if d.index == 0 || c.Has(StateDiffers) {
		return
	}
	detail := fmt.Sprintf("The revisions show that a put ran which the db's users and roles forbid, such as entry %d", d.index)
	if d.lease != 0 {
		detail = fmt.Sprintf("The revisions show that a put ran whose lease the db lacks, such as entry %d on lease %x", d.index, uint64(d.lease))
	}
	c.Add(Loss{Kind: StateDiffers, Index: d.index, Detail: detail})
}

// missingLease returns one that a put of the entry at hand needs in vain, or 0.
func (c *checker) missingLease() int64 {
	for _, path := range c.request.Paths {
		for _, w := range path.Writes {
			if w.Kind == model.Put && w.Lease != 0 && c.hasLease(w.Lease) == model.No {
				return w.Lease
			}
		}
	}
	return 0
}

func (c *checker) hasDenial() bool {
	return len(c.unplaced) > 0 && c.unplaced[len(c.unplaced)-1].lastDenial.index != 0
}

// pinUnplaced takes the rows in order. Of two like rows the later is the entry's, as a compaction removes the earlier first.
func (c *checker) pinUnplaced(row *pages.Row) {
	if row == nil || !c.hasDenial() {
		return
	}
	byIndex := func(e unplaced, index uint64) int { return cmp.Compare(e.index, index) }
	if i, isFound := slices.BinarySearchFunc(c.unplaced, c.Logged.SoleMaker(row), byIndex); isFound && c.unplaced[i].isSure {
		c.unplaced[i].revision = row.Main
	}
}

// checkDenials is for the end of the unplaced entries, which is at a revision.
func (c *checker) checkDenials(revision int64) {
	if !c.hasDenial() {
		return
	}
	c.unplaced[len(c.unplaced)-1].revision = revision
	var pin unplaced
	for _, next := range c.unplaced {
		if next.revision == 0 {
			continue
		}
		made, denied := next.revision-pin.revision, next.lastDenial
		mayBeRaised := made > int64(next.index-pin.index)
		if pin.revision != 0 && denied.index > pin.index && made > next.possible-pin.possible && !mayBeRaised {
			c.refuted = cmp.Or(c.refuted, denied)
		}
		pin = next
	}
}
