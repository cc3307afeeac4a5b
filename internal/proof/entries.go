package proof

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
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
	keys   *model.Keys
	ledger *model.Ledger
	// at bounds the store's revision.
	at model.Span
	// absorbed is the revision up to which the rows have been taken in.
	absorbed int64
	// opening is the revision before the first placed entry, or 0.
	opening int64
	// lastUnlogged is the last revision up to there that has a row which no entry made.
	lastUnlogged int64
	// loggedAfter is a revision after which every write is in the log, or 0 until that is known.
	// It follows from the sure writes since the walk lost track, which was at lostTrackAt.
	loggedAfter, lostTrackAt int64
	// unsettled has the keys that an entry has written since the last placed one, and that entry.
	unsettled map[*model.Key]uint64
	// unplacedWrite is the last of those entries that must have made a revision, or 0.
	unplacedWrite uint64
	// hasTrack is set while no entry since the last placed one is missing, or cannot be followed.
	hasTrack bool
	// hasPassedMark is set once the keys have been held against the db's at the mark.
	hasPassedMark bool
	// isBeforeGap is set while a later entry is lost, which may have changed a lease.
	isBeforeGap bool
	// index is the entry at hand.
	index uint64
	// surestMark is the highest revision to which an entry must have compacted.
	surestMark NamedRevision

	steps
}

func (c *checker) followLog() (err error) {
	m, last := c.Member, c.DB.ConsistentIndex
	c.keys, c.unsettled = model.NewKeys(false), map[*model.Key]uint64{}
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
		c.checkSlot(s, notByEntry)
	}
	if c.rows.isDamaged {
		c.Add(Loss{Kind: HistoryBroken, Detail: "a page or a row of the key bucket cannot be read"})
	}
	return nil
}

func (c *checker) followEntries(after, last uint64) (err error) {
	log := c.Member.Log
	unbroken := log.UnbrokenFrom(last)
	member := c.Member.WithBackend(c.DB)
	if c.ledger, err = c.Logged.Changes.OpenLedger(member, c.DB, after); err != nil {
		return err
	}
	if after == 0 && model.StartsAtBirth(c.Member) && !c.mayHideRestore() {
		c.arriveAt(1)
		c.keys.SetComplete(true)
		c.addPin()
	}
	c.index = after
	outcomes := c.Outcomes
	c.isBeforeGap = unbroken > after
	readErr := model.EachEntry(log, after, last, func(e *entries.Entry) {
		if e.Index != c.index+1 || (c.isBeforeGap && e.Index == unbroken+1) {
			c.passGap(e.Index)
		}
		if c.isBeforeGap && e.Index == unbroken+1 && err == nil {
			c.isBeforeGap = false
			c.ledger, err = c.Logged.Changes.OpenLedger(member, c.DB, unbroken)
		}
		c.index = e.Index
		for len(outcomes) > 0 && outcomes[0].Index < e.Index {
			outcomes = outcomes[1:]
		}
		said := Outcome{Index: e.Index, Wrote: model.Maybe}
		if len(outcomes) > 0 && outcomes[0].Index == e.Index {
			said = outcomes[0]
		}
		if err == nil {
			c.follow(e, said)
			c.ledger.PassEntry(e)
		}
	})
	if c.index < last {
		c.passGap(last + 1)
	}
	return cmp.Or(err, readErr)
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
	c.hasTrack, c.trackedSince, c.unplacedWrite = false, c.index, 0
	c.loggedAfter, c.lostTrackAt = 0, c.at.First
	c.breakRun()
}

func (c *checker) follow(e *entries.Entry, said Outcome) {
	if e.Kind == entries.Compaction {
		c.followCompaction(e.Request())
	}
	if !model.MayWrite(e.Kind) {
		return
	}
	request := e.Request()
	paths, isFollowed := model.Paths(request)
	switch {
	case request == nil || !isFollowed:
		c.dropPins(e.Index)
		c.at.Last = min(c.at.Last+1, model.Endless)
		c.loseTrack()
		if said.Revision != 0 {
			c.arriveAt(said.Revision)
		}
	case len(paths) > 0:
		c.followWrite(request, paths, said)
	}
}

func (c *checker) followCompaction(request *etcdserverpb.InternalRaftRequest) {
	revision := request.GetCompaction().GetRevision()
	if c.ledger.Admits(request) == model.Yes && revision <= c.at.First && revision > c.surestMark.Revision {
		c.surestMark = NamedRevision{c.index, revision}
	}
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

func (c *checker) forecastOf(request *etcdserverpb.InternalRaftRequest, paths []*model.Path) (f forecast) {
	// Even a sure refusal may rest on a damaged row of the db, so it only leaves the outcome open.
	admitted := max(c.ledger.Admits(request), model.Maybe)
	var writes, byKeys []model.Answer
	for _, path := range paths {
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
	answer := c.ledger.HasLease(id)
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
	if len(path.Writes) == 1 && path.Writes[0].IsRevoke() && changes == model.Maybe {
		if victims, _ := c.keys.Victims(path.Writes[0]); len(victims) == 0 && c.sawGrant(path.Writes[0].Revoke) {
			return model.No
		}
	}
	return changes
}

func (c *checker) followWrite(request *etcdserverpb.InternalRaftRequest, paths []*model.Path, said Outcome) {
	if said.Revision != 0 && said.Wrote == model.Maybe && c.isPlaced() {
		said.Wrote = model.AnswerOf(said.Revision > c.at.First)
	}
	isPlaced := said.Revision != 0 && said.Wrote != model.Maybe
	if isPlaced && said.Wrote == model.Yes {
		c.arriveAt(said.Revision - 1)
	} else if isPlaced {
		c.arriveAt(said.Revision)
	}
	f := c.forecastOf(request, paths)
	// Below the mark, the revision may have been raised with no entry.
	canCount := c.at.First >= c.mark || (c.buildsOnOwnTree() && !c.Own.HasBump && c.opening == 1)
	if !isPlaced && c.isPlaced() && canCount && f.writes != model.Maybe {
		said.Wrote, isPlaced = f.writes, true
	}
	if !isPlaced {
		c.passUnplaced(f)
		if said.Revision != 0 {
			c.arriveAt(said.Revision)
		}
		return
	}
	c.passPins(c.index)
	isByApplier := c.Replayed != 0 && c.index >= c.Replayed && f.byKeys != model.Maybe
	c.addStep(said.Wrote == model.Yes, f.writes == model.Maybe && !isByApplier)
	switch {
	case said.Wrote == model.Yes:
		c.checkWrite(f)
	case f.writes == model.Yes:
		c.Add(Loss{Kind: WriteMissing, Index: c.index})
		c.astrayFrom(c.index)
	default:
		c.noteIdle(f, paths)
	}
}

// isPlaced reports whether the revision is known, and the rows up to it have been taken in.
func (c *checker) isPlaced() bool {
	return c.hasTrack && c.at.IsExact() && c.absorbed == c.at.First && !c.isAdrift
}

// passUnplaced changes the keys as an entry may have.
func (c *checker) passUnplaced(f forecast) {
	c.dropPins(c.index)
	c.breakRun()
	if f.writes == model.Yes {
		c.at.First++
		c.unplacedWrite = c.index
	}
	if f.writes != model.No {
		c.at.Last = min(c.at.Last+1, model.Endless)
	}
	if f.swap != nil {
		name, modified, _ := f.swap.Swap()
		l := c.lifeOf(string(name))
		l.swapped = append(l.swapped, modified)
	}
	for _, path := range f.paths {
		isSure := !f.isForked && (f.writes == model.Yes || (f.byKeys == model.Maybe && c.ledger.Unrestricted()))
		for _, w := range path.Writes {
			if w.Put != nil {
				key := c.keys.State(w.Put.GetKey())
				c.keys.Set(key, c.keys.AfterPut(key, w.Put, 0, isSure))
				c.unsettle(key)
				continue
			}
			victims, _ := c.keys.Victims(w)
			for _, key := range victims {
				key.Delete(w, isSure)
				c.unsettle(key)
			}
		}
	}
}

func (c *checker) unsettle(key *model.Key) {
	c.unsettled[key] = c.index
	l := c.lifeOf(key.Name)
	l.writtenAt, l.maker, l.idled = model.Endless, 0, nil
}
