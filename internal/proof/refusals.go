package proof

import (
	"cmp"
	"iter"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A write that is lost from the end of the tree leaves no hole: it looks like a request that etcd
// refused. So does a lost grant or revoke. Where the ledger cannot tell, the walk may know enough
// to rule a refusal out: the keys of a lease, the store's revision, or a like put that ran just before.

// refusals is what the walk has learnt of that.
type refusals struct {
	// precedent is that of a put which surely ran, and covers most of those after it.
	precedent model.Passage
	// lastPut is that of the last such put, which has the index lastPutAt.
	lastPut   model.Passage
	lastPutAt uint64
	// passed are the first of those puts after each change of auth or an alarm, and anonymous the first that name no user.
	passed, anonymous []uint64
	// refuted is the first denial that the rows contradict.
	refuted denial
	// letThrough are the entries that were found to be, in order.
	letThrough []uint64
	// settled are the log's changes with that taken in, once the walk is over.
	settled model.Changes
}

// ruleOutRefusal settles the entry at hand if its provisos hold. Below the mark the keys may rest on a guess.
func (c *checker) ruleOutRefusal() {
	p := c.request.Provisos
	if p == nil || !c.isPlaced() || c.at.First < c.mark {
		return
	}
	isUnreadable := func(revision int64) bool { return revision < c.mark || revision > c.at.First }
	hasForbiddenKey := func(lease int64) bool {
		keys, all := c.keys.Victims(&model.Write{Kind: model.Revoke, Lease: lease})
		return !all || slices.ContainsFunc(keys, func(key *model.Key) bool {
			return !slices.ContainsFunc(p.Writable, func(r model.Range) bool { return r.Contains(key.Name) })
		})
	}
	lacksPrecedent := p.Precedent != nil && !c.precedent.Covers(*p.Precedent)
	if lacksPrecedent || slices.ContainsFunc(p.Reads, isUnreadable) || slices.ContainsFunc(p.Leases, hasForbiddenKey) {
		return
	}
	c.request.Admitted = model.Yes
	c.letThrough = append(c.letThrough, c.index)
}

// shownByRows places an entry that the witness leaves out, if the db's next row does. Silence would otherwise hide a lost write.
func (c *checker) shownByRows() Outcome {
	next := c.rows.first
	isAtEnd := next == nil || next.Main > c.DB.Revision
	var maker uint64
	if !isAtEnd && next.row != nil && next.Main == c.at.First+1 {
		maker = c.Logged.SoleMaker(next.row)
	}
	switch {
	case !c.isPlaced() || c.at.First < c.mark || c.lacksRows:
	case isAtEnd, maker > c.index:
		return Outcome{c.index, c.at.First, model.No}
	case maker == c.index:
		return Outcome{c.index, next.Main, model.Yes}
	}
	return Outcome{Index: c.index, Wrote: model.Maybe}
}

// notePrecedent is for an entry that alone can have made a stored row. The first such row may
// yet be older than the log, and its entry a client's vain repeat.
func (c *checker) notePrecedent() {
	if c.lastPutAt == c.index {
		return
	}
	passage, isFirst := c.request.Passage, c.lastPutAt == 0
	c.lastPut, c.lastPutAt = passage, c.index
	if passage == (model.Passage{}) {
		return
	}
	if !isFirst && c.isForbidden() {
		c.refuted = cmp.Or(c.refuted, denial{index: c.index})
	}
	if !c.precedent.Covers(passage) && !c.mayBeUnderOldAlarm(isFirst) {
		c.precedent, c.passed = passage, append(c.passed, c.index)
		if passage.NeedsAuthOff() {
			c.anonymous = append(c.anonymous, c.index)
		}
	}
}

// mayBeUnderOldAlarm reports an entry before the log's first word on an alarm that it may have begun with. etcd raises one again and again.
func (c *checker) mayBeUnderOldAlarm(isFirstPut bool) bool {
	alarms := c.Logged.Alarms
	if len(alarms) == 0 {
		return len(c.DB.Alarms) > 0
	}
	return c.index < alarms[0].Index && (isFirstPut || !alarms[0].Raises)
}

func (c *checker) settleChanges() {
	c.settled = slices.Clone(c.Logged.Changes)
	for i := range c.settled {
		_, c.settled[i].IsLetThrough = slices.BinarySearch(c.letThrough, c.settled[i].Index)
	}
	for change := range c.changesAround(c.passed, model.Change.MaySwitchAlarm) {
		change.IsAlarmFree = true
	}
	for change := range c.changesAround(c.anonymous, model.Change.MaySwitchAuth) {
		change.IsAuthOff = true
	}
}

// changesAround yields the changes that met the same state as one of some puts, since neither a switch nor a gap in the log lies between.
func (c *checker) changesAround(puts []uint64, isSwitch func(model.Change) bool) iter.Seq[*model.Change] {
	return func(yield func(*model.Change) bool) {
		for rest, after := c.settled, uint64(0); len(rest) > 0 && len(puts) > 0; {
			stretch, upTo := rest, uint64(WholeLog)
			if i := slices.IndexFunc(rest, isSwitch); i >= 0 {
				stretch, upTo = rest[:i+1], rest[i].Index
			}
			first, _ := slices.BinarySearch(puts, after)
			for i := range stretch {
				if first < len(puts) && puts[first] < upTo && c.LogJoins(puts[first], stretch[i].Index) && !yield(&stretch[i]) {
					return
				}
			}
			rest, after = rest[len(stretch):], upTo
		}
	}
}

// lastRowOf returns the value of a key's last row and where that lies, or nil and 0 if it cannot be read.
func (c *checker) lastRowOf(key *model.Key) (value []byte, offset int64) {
	if c.DB.DB == nil {
		return nil, 0
	}
	var kv snapdb.KeyValue
	_ = c.DB.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: snapdb.Revision{Main: key.Modified}.Key()}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || kv.Main > key.Modified {
			return snapdb.ErrStop
		}
		if string(kv.Key) == key.Name {
			value, offset = slices.Clone(kv.Value), item.Offset
		}
		return nil
	})
	return value, offset
}
