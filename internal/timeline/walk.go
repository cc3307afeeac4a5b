package timeline

import (
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/packed"
)

// walk is one pass of a join over the entries and the stored rows, oldest first.
// It is the rule "evaluate": it keeps each key's state, and judges each entry by it.
//
// A hole can hide a write, so a key's last stored row may be stale. Such a state
// is "assumed". If row 10 has a=x, revision 11 is in a hole that the log does not
// reach, and the next entry requires mod(a) = 10, then that entry probably wrote.
// The walk goes on as if it did, but learns nothing from it, and the rows that it
// makes are not certain.
type walk struct {
	*joiner
	keys *model.Keys
	// traces are by the number of the key.
	traces packed.List[trace]
	// unread are the stored rows that the walk has yet to pass.
	unread []*Row
	// unnamedDelete is the last entry that may have deleted keys which the walk cannot name.
	unnamedDelete uint64
	// lostTrack is the last entry that could not be followed.
	lostTrack uint64

	// filled are the revisions of the holes whose writes are all known.
	filled model.Spans
	// logged are the rows that the entries made, or may have, in order.
	logged []*Row
	// atMark is nil until the walk has passed the mark.
	atMark []*Row
	doubts []Doubt
}

// trace is how a key came to its state.
type trace struct {
	// assumed is set when the state holds only if there was no write that the files lack.
	assumed bool
	// row is the key's last write. If the key is in doubt, it is the last put that may have run.
	row *Row
	// touched are the revisions of the last write that may have run.
	touched model.Span
	life    *life
	puts    int64
	// tried is the last txn that required a mod revision of the key in order to write it.
	tried attempt
}

type attempt struct {
	index    uint64
	modified int64
}

// evaluate walks the log. With learning off it adds nothing to what is known of the entries.
func (j *joiner) evaluate(learning bool) *walk {
	w := &walk{joiner: j, keys: model.NewKeys(j.opening == 1), unread: j.Rows}
	w.open()
	opened := j.points[0].Last
	for i, e := range j.entries {
		w.passMark(j.points[i])
		paths, wrote := w.outcome(e, j.points[i], j.points[i+1])
		// The keys begin as the last revision that may be older than the log left them, without those deleted by then.
		mayHaveDeletedThose := j.points[i].First < opened && slices.ContainsFunc(e.Paths, (*model.Path).HasUnnamedKeys)
		sure := !mayHaveDeletedThose && !w.restsOnAssumption(e)
		if sure && learning {
			j.learn(e, wrote)
		}
		j.narrow(i)
		if sure && e.wrote == model.Yes && len(paths) == 1 && e.path == nil {
			e.path = paths[0]
		}
		w.perform(e, paths, wrote, sure, model.Span{First: j.points[i].First + 1, Last: j.points[i+1].Last})
		w.readUpTo(j.points[i+1])
	}
	w.readUpTo(model.Span{First: model.Endless, Last: model.Endless})
	w.passMark(model.Span{First: model.Endless, Last: model.Endless})
	return w
}

func (w *walk) traceOf(key *model.Key) *trace {
	for w.traces.Len() <= int(key.Number) {
		w.traces.Append(trace{})
	}
	return w.traces.At(int(key.Number))
}

// open sets the keys as the stored rows show them before the first entry.
func (w *walk) open() {
	start := w.points[0]
	for ; len(w.unread) > 0 && w.unread[0].Main <= start.Last; w.unread = w.unread[1:] {
		row := w.unread[0]
		key := w.keys.State(row.Key)
		w.become(key, row)
		w.traceOf(key).assumed = row.KnownTo < start.Last || (row.Tombstone && row.Main > start.First)
	}
	if start.First == start.Last {
		return
	}
	// A row among the revisions that the log may have begun with can be an entry's work.
	for _, e := range w.entries {
		e.eachKey(func(name string) {
			if key := w.keys.Find(name); key != nil && w.traceOf(key).row.Main > start.First && e.wrote != model.No {
				t := w.traceOf(key)
				t.assumed = t.assumed || w.points[w.pointAfter(e.Index)-1].First < t.row.Main
			}
		})
	}
}

// eachKey calls visit for each single key that the entry may write.
func (e *joinEntry) eachKey(visit func(string)) {
	for _, path := range e.writingPaths() {
		for _, write := range path.Writes {
			if name := write.SoleKey(); name != "" {
				visit(name)
			}
		}
	}
}

// readUpTo takes in the stored rows that were surely made by a point.
func (w *walk) readUpTo(point model.Span) {
	for ; len(w.unread) > 0 && w.unread[0].Main <= point.First; w.unread = w.unread[1:] {
		row := w.unread[0]
		if row.Main > w.Mark {
			w.passMark(point)
		}
		key := w.keys.State(row.Key)
		t := w.traceOf(key)
		isLatest := row.Main >= t.touched.Last || (row.KnownTo >= point.Last && !w.mayHaveRowUpTo(row.Key, point.Last))
		switch {
		case row.Main < t.touched.First || !isLatest:
		case t.row != nil && t.row.isLoggedAs(row):
			t.life.count(row, t.puts)
			created, version := t.life.numbers(t.puts)
			w.keys.Set(key, model.Key{Exists: model.Yes, Created: created, Modified: row.Main, Version: version, Lease: t.row.Lease, Value: t.row.Value})
			t.row, t.touched = row, model.Span{First: row.Main, Last: row.Main}
		default:
			w.become(key, row)
		}
	}
}

// mayHaveRowUpTo reports whether a key has an unread row after the first, up to a revision.
func (w *walk) mayHaveRowUpTo(key string, revision int64) bool {
	const mostRows = 64
	for i, row := range w.unread[1:] {
		switch {
		case row.Main > revision:
			return false
		case row.Key == key:
			return true
		case i == mostRows: // a compaction leaves one row of a key
			return revision > w.Mark
		}
	}
	return false
}

// isLoggedAs reports whether this is the log's version of a stored put.
func (r *Row) isLoggedAs(stored *Row) bool {
	isCertainPut := r.Logged != nil && r.Logged.certain && !r.Tombstone
	if !isCertainPut || stored.Tombstone {
		return false
	}
	revisions := r.Logged.revisions
	hasItsRevision := revisions == model.Span{First: stored.Main, Last: stored.Main}
	hasItsValue := r.Value == stored.Value && revisions.Has(stored.Main)
	return hasItsRevision || hasItsValue
}

// become gives a key the state of a stored row.
func (w *walk) become(key *model.Key, row *Row) {
	t := w.traceOf(key)
	*t = trace{row: row, touched: model.Span{First: row.Main, Last: row.Main}, tried: t.tried}
	if row.Tombstone {
		w.keys.Set(key, model.Key{Exists: model.No})
		return
	}
	t.life = &life{}
	t.life.count(row, 0)
	w.keys.Set(key, model.Key{Exists: model.Yes, Created: row.Created, Modified: row.Main, Version: row.Version, Lease: row.Lease, Value: row.Value})
}

// stored returns the stored put of a key at a revision, or nil.
func (j *joiner) stored(key string, revision int64) *Row {
	i := sort.Search(len(j.Rows), func(i int) bool { return j.Rows[i].Main >= revision })
	for ; i < len(j.Rows) && j.Rows[i].Main == revision; i++ {
		if row := j.Rows[i]; row.Key == key && !row.Tombstone {
			return row
		}
	}
	return nil
}

// outcome returns the paths on which the entry would write, and whether it does.
func (w *walk) outcome(e *joinEntry, at, after model.Span) (writing []*model.Path, wrote model.Answer) {
	revisions := model.Span{First: at.First + 1, Last: min(at.Last+1, after.Last)}
	if e.IsOpaque {
		mayHaveRun := e.Admitted != model.No && (e.AnyWay == nil || e.wrote != model.Maybe || w.mayFit(e.AnyWay, revisions))
		return nil, model.OnlyIf(!mayHaveRun).Not()
	}
	repeats := w.repeatsAttempt(e, at)
	byPath := make([]model.Answer, 0, 2)
	for _, path := range e.Paths {
		failsAgain := repeats && path.HasWrites()
		if w.keys.Takes(path) == model.No || failsAgain {
			continue
		}
		changes := min(e.Admitted, w.accepts(e, path), w.changes(path))
		if changes != model.No && e.wrote == model.Maybe && !w.mayFit(path, revisions) {
			changes = model.No
		}
		byPath = append(byPath, changes)
		if changes != model.No {
			writing = append(writing, path)
		}
	}
	return writing, model.Agreed(byPath)
}

// mayFit reports whether a path can have made one of some revisions. Only those above the mark have their rows to show.
func (w *walk) mayFit(path *model.Path, revisions model.Span) bool {
	const mostRevisions = 16
	if _, inHole := w.Holes.Meet(revisions); inHole || !w.IsWhole || revisions.First <= w.Mark || revisions.Last-revisions.First > mostRevisions {
		return true
	}
	for revision := revisions.First; revision <= revisions.Last; revision++ {
		i := sort.Search(len(w.Rows), func(i int) bool { return w.Rows[i].Main >= revision })
		if i == len(w.Rows) || slices.ContainsFunc(path.Writes, w.Rows[i].resembles) {
			return true
		}
	}
	return false
}

// resembles reports whether a write can have made a row. Damage may have changed the key of a put, or its value.
func (r *Row) resembles(w model.Write) bool {
	if r.Tombstone {
		return w.MayDelete(r.Key)
	}
	return w.Kind == model.Put && (w.Key == r.Key || w.Value == r.Value)
}

// repeatsAttempt notes a txn that writes a key if that has some mod revision, and
// reports whether it is the second in a row. That one fails: the first either
// changed the key, or found it to have another revision.
func (w *walk) repeatsAttempt(e *joinEntry, at model.Span) (repeats bool) {
	path := e.Paths[0]
	onlySuccessWrites := len(e.Paths) == 2 && !e.Paths[1].HasWrites()
	isGuardedWrite := onlySuccessWrites && len(path.Writes) == 1 && len(path.Conditions[0].Compares) == 1
	if !isGuardedWrite {
		return false
	}
	path.ModifiedAt(func(name string, modified int64) {
		changesKey := name == path.Writes[0].SoleKey() && (modified > 0 || path.HasPut())
		if !changesKey || modified > at.First {
			return
		}
		t := w.traceOf(w.keys.State(name))
		sameAttempt := t.tried.index != 0 && t.tried.modified == modified
		mayBeAbsentAgain := modified <= 0 && t.tried.index <= w.unnamedDelete
		repeats = sameAttempt && !mayBeAbsentAgain
		if min(e.Admitted, path.Accepted(e.HasLease, nil)) == model.Yes {
			t.tried = attempt{e.Index, modified}
		}
	})
	return repeats
}

func (w *walk) accepts(e *joinEntry, path *model.Path) model.Answer {
	return path.Accepted(func(id int64) model.Answer {
		if e.HasLease(id) != model.Maybe {
			return e.HasLease(id)
		}
		// A lease lasts as long as any of its keys.
		holders := w.keys.OnceLeased(id)
		return model.OnlyIf(slices.ContainsFunc(holders[max(len(holders)-maxMakers, 0):], func(key *model.Key) bool {
			return key.Exists == model.Yes && key.Lease == id && !w.traceOf(key).assumed
		}))
	}, w.keys)
}

func (w *walk) changes(path *model.Path) model.Answer {
	if !path.IsRevoke() {
		return w.keys.Changes(path)
	}
	victims, all := w.victims(&path.Writes[0])
	result := model.OnlyIf(all).Not()
	for _, key := range victims {
		result = max(result, key.Exists)
	}
	return result
}

// victims is Keys.Victims, but knows all keys of a lease that is younger than the log.
func (w *walk) victims(write *model.Write) (found []*model.Key, all bool) {
	found, all = w.keys.Victims(write)
	followedSinceGrant := write.Kind == model.Revoke && w.granted[write.Lease] > max(w.after, w.lostTrack)
	return found, all || followedSinceGrant
}

// restsOnAssumption reports whether the entry's outcome depends on an assumed key.
func (w *walk) restsOnAssumption(e *joinEntry) bool {
	assumed := func(key *model.Key) bool { return w.traceOf(key).assumed }
	for _, path := range e.Paths {
		for _, condition := range path.Conditions {
			for _, c := range condition.Compares {
				if w.anyInRange(&model.Write{Kind: model.Delete, Range: c.Range}, assumed) {
					return true
				}
			}
		}
		for _, write := range path.Writes {
			needsKey := write.Kind != model.Put || write.NeedsKey()
			if needsKey && w.anyInRange(&write, assumed) {
				return true
			}
		}
	}
	return false
}

func (w *walk) anyInRange(write *model.Write, matches func(*model.Key) bool) bool {
	if name := write.SoleKey(); name != "" {
		return matches(w.keys.State(name))
	}
	found, _ := w.keys.Victims(write)
	return slices.ContainsFunc(found, matches)
}
