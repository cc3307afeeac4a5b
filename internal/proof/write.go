package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// revisionCheck holds one path of an entry against the rows of its revision.
type revisionCheck struct {
	*checker
	revision int64
	slots    []*slot
	// unmatched are the slots with a row of the db that no write has made so far.
	unmatched []*slot
	// sub is the number of rows that the writes so far have made, if hasSub is set.
	sub    int64
	hasSub bool
	// touched are the keys that it has changed.
	touched []*model.Key
	isWrong bool
}

// checkWrite is for a placed entry that made the next revision.
func (c *checker) checkWrite(f forecast) {
	r := &revisionCheck{checker: c, revision: c.at.First + 1, hasSub: true}
	for s := range c.rows.upTo(r.revision) {
		r.slots = append(r.slots, s)
		if s.row != nil {
			r.unmatched = append(r.unmatched, s)
		}
	}
	paths := f.paths
	if len(paths) > 1 && slices.ContainsFunc(paths, r.fits) {
		paths = slices.DeleteFunc(slices.Clone(paths), func(p *model.Path) bool { return !r.fits(p) })
	}
	// The row that is there does not show which branch ran, unless it is stored.
	isBranchOpen := len(paths) > 1 || (len(f.paths) > 1 && (len(r.unmatched) == 0 || !r.unmatched[0].isStored()))
	c.lastStep().isOpen = isBranchOpen
	switch len(paths) {
	case 0:
		r.isWrong = true
	case 1:
		c.learnFromCompares(paths[0])
		r.run(paths[0])
	default:
		r.runOneOf(paths)
	}
	for _, s := range r.slots {
		c.checkSlot(s)
	}
	c.at, c.absorbed = model.Span{First: r.revision, Last: r.revision}, max(c.absorbed, r.revision)
	if r.isWrong || len(r.unmatched) > 0 {
		c.Add(Loss{Kind: WriteUnfounded, Index: c.index, Revisions: revisions(r.revision, r.revision)})
		c.astrayFrom(c.index)
	}
	r.takeRows()
}

// fits reports whether a path can have made each of the db's rows, and above the mark no other put.
func (r *revisionCheck) fits(path *model.Path) bool {
	for _, s := range r.unmatched {
		if !slices.ContainsFunc(path.Writes, func(w model.Write) bool { return s.row.MayBeMadeBy(&w) }) {
			return false
		}
	}
	lacksRow := func(w model.Write) bool {
		return w.Kind == model.Put && !slices.ContainsFunc(r.unmatched, func(s *slot) bool { return s.row.MayBeMadeBy(&w) })
	}
	return r.revision <= r.mark || !slices.ContainsFunc(path.Writes, lacksRow)
}

func (r *revisionCheck) run(path *model.Path) {
	for i := range path.Writes {
		if w := &path.Writes[i]; w.Kind == model.Put {
			r.put(w)
		} else {
			r.delete(w)
		}
	}
}

// runOneOf leaves each key unknown that one of several paths writes.
func (r *revisionCheck) runOneOf(paths []*model.Path) {
	for _, path := range paths {
		for _, w := range path.Writes {
			keys := []*model.Key{}
			if w.Kind == model.Put {
				keys = append(keys, r.keys.State(w.Key))
			} else {
				keys, _ = r.keys.Victims(&w)
			}
			for _, key := range keys {
				r.keys.Set(key, model.Key{Exists: model.Maybe, Lease: cmp.Or(w.Lease, key.Lease)})
				r.touch(key, model.Endless)
			}
		}
	}
	if r.fits(paths[0]) {
		for _, s := range r.unmatched {
			s.made = fitsEntry
		}
		r.unmatched = nil
	}
}

func (r *revisionCheck) touch(key *model.Key, revision int64) *life {
	l := r.lifeOf(key.Name)
	l.madeBy(r.stepNumber())
	if r.revision <= r.mark {
		doubts := l.editDoubts()
		doubts.writtenAt, doubts.steps = revision, append(doubts.steps, l.maker)
	}
	r.touched = append(r.touched, key)
	return l
}

func (r *revisionCheck) put(put *model.Write) {
	key := r.keys.State(put.Key)
	want := r.keys.AfterPut(key, put, r.revision, true)
	want.Name = key.Name
	l := r.touch(key, r.revision)
	if key.Exists != model.Yes && r.revision <= r.mark {
		l.editDoubts().firstPutAt = r.revision
	}
	isPut := func(row *pages.Row) bool {
		return row.IsPut() && row.Key == want.Name && (row.Value == want.Value || put.KeepsValue)
	}
	var stored *pages.Row
	for _, s := range r.slots {
		if i := slices.IndexFunc(s.copies, isPut); i >= 0 && (stored == nil || s.isStored()) {
			stored = s.copies[i]
		}
	}
	if stored != nil && r.Logged.SoleMaker(stored) == r.index {
		r.pinStep(r.stepNumber())
		r.notePrecedent()
	}
	switch s := r.nextRow(want); {
	case s != nil:
		s.made = r.compare(s, want, put.KeepsLease, l)
		want = stateOf(s.row)
	case r.revision > r.mark:
		r.isWrong = true
	case stored != nil && want.Version == 0:
		want = stateOf(stored)
	}
	if stored != nil && stored.Version == want.Version && stored.Created == want.Created {
		l.hasUnconfirmedVersion = false
	}
	r.keys.Set(key, want)
	r.sub++
}

// nextRow takes the db's row of a put, if it has one. Its key may be the damaged part.
func (r *revisionCheck) nextRow(want model.Key) *slot {
	if len(r.unmatched) == 0 {
		return nil
	}
	s := r.unmatched[0]
	isInPlace := r.hasSub && s.Sub == r.sub && s.row.Value == want.Value
	if !s.row.IsPut() || (s.row.Key != want.Name && !isInPlace) {
		return nil
	}
	r.unmatched = r.unmatched[1:]
	return s
}

// compare says how far a row is what a put makes.
func (r *revisionCheck) compare(s *slot, want model.Key, keepsLease bool, l *life) making {
	row := s.row
	isKnown := want.Exists == model.Yes
	var part string
	switch {
	case row.Key != want.Name:
		part = "key"
	case want.Value != 0 && row.Value != want.Value:
		part = "value"
	case (isKnown || !keepsLease) && row.Lease != want.Lease:
		part = "lease"
	case r.hasSub && row.Sub != r.sub:
		part = "sub-revision"
	case want.Version != 0 && (row.Version != want.Version || (want.Created != 0 && row.Created != want.Created)),
		want.Version == 0 && !l.allowsNumbers(row, want):
		part = "version or create revision"
	case s.isStored():
	case !isKnown || want.Value == 0 || !r.hasSub:
		r.lastStep().isOpen = true
	case want.Version == 0 || want.Created == 0:
		l.hasUnconfirmedVersion = true
	}
	if part != "" {
		logged := *row
		logged.Key = want.Name
		r.differs(&logged, r.index, part)
		s.isRefuted = true
		return notByEntry
	}
	if isKnown && want.Value != 0 && want.Version != 0 && want.Created != 0 {
		return givenByEntry
	}
	return fitsEntry
}

func (c *checker) differs(row *pages.Row, index uint64, part string) {
	loss := rowLoss(RowDiffers, row)
	loss.Index, loss.Detail = cmp.Or(index, c.index), part
	c.Values.Differing++
	c.Add(loss)
}

func (r *revisionCheck) delete(w *model.Write) {
	victims, all := r.keys.Victims(w)
	all = all || (w.Kind == model.Revoke && r.sawGrant(w.Lease))
	var deleted []string
	for len(r.unmatched) > 0 && r.unmatched[0].row.Tombstone && w.MayDelete(r.unmatched[0].row.Key) {
		r.unmatched[0].made = givenByEntry
		deleted = append(deleted, r.unmatched[0].row.Key)
		r.unmatched = r.unmatched[1:]
	}
	isVictim := func(key *model.Key, name string) bool { return key.Name == name }
	if r.revision > r.mark && !slices.EqualFunc(victims, deleted, isVictim) {
		r.isWrong = true
	}
	// A compaction may leave some of the deletes at its mark, and watchers get those.
	if r.revision <= r.mark && all && !areAmong(deleted, victims) {
		r.isWrong = true
	}
	for _, key := range victims {
		all = all && key.Exists == model.Yes
		key.Delete(w, true)
		revision := r.revision
		if key.Exists != model.No {
			revision = model.Endless
		}
		if l := r.touch(key, revision); l.hasUnconfirmedVersion {
			l.hasUnconfirmedVersion = false
			r.Add(Loss{Kind: VersionUnknown, Keys: []string{key.Name}})
		}
	}
	r.sub += int64(len(victims))
	r.hasSub = r.hasSub && all
}

// areAmong takes keys that are in order.
func areAmong(names []string, keys []*model.Key) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		_, isFound := slices.BinarySearchFunc(keys, name, func(key *model.Key, name string) int { return cmp.Compare(key.Name, name) })
		return !isFound
	})
}

// takeRows leaves the keys as the rows have them, so that one fault is reported once.
func (r *revisionCheck) takeRows() {
	for _, s := range r.slots {
		if s.row != nil && !s.row.IsBump {
			r.keys.Set(r.keys.State(s.row.Key), r.lifeOf(s.row.Key).stored)
		}
	}
	if r.revision > r.mark {
		for _, key := range r.touched {
			r.keys.Set(key, r.lifeOf(key.Name).stored)
		}
	}
	if !r.hasPassedMark || !r.keys.Complete() {
		r.settle(false, nil)
	}
}

// learnFromCompares takes in what an entry shows by having written: each compare on its path held.
func (c *checker) learnFromCompares(path *model.Path) {
	path.ModifiedAt(func(name string, modified int64) {
		key, l := c.keys.State(name), c.lifeOf(name)
		l.kept.wasCurrentAt(c.at.First, modified)
		if l.rival != nil {
			l.rival.wasCurrentAt(c.at.First, modified)
		}
		switch {
		case modified == 0 && key.Exists == model.Maybe:
			c.keys.Set(key, model.Key{Exists: model.No})
			if c.at.First <= c.mark {
				l.editDoubts().writtenAt = c.at.First + 1
			}
		case modified == 0:
		case key.Exists == model.Yes && key.Modified == modified:
			c.pinStep(l.maker)
		case l.rival != nil && l.rival.key.Modified == modified && l.rival.key.Exists == model.Yes:
			c.keys.Set(key, l.rival.key)
		}
		if modified == 0 && !l.hasRowAfter && c.at.First >= c.mark {
			l.after = model.No
		}
		if modified != 0 {
			c.excuse(l.idled)
		}
	})
}

// noteIdle is for a placed entry that made no revision.
func (c *checker) noteIdle(f forecast) {
	if len(f.paths) == 1 && f.paths[0].HasWrites() {
		if name := f.paths[0].Writes[0].SoleKey(); name != "" {
			l := c.lifeOf(name).editDoubts()
			l.idled = append(l.idled, c.stepNumber())
			l.steps = append(l.steps, c.stepNumber())
		}
	}
	for _, path := range c.request.Paths {
		path.ModifiedAt(func(_ string, modified int64) { c.noteNamed(modified) })
	}
}
