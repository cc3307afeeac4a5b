package timeline

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
)

// effect is how an entry's writes go into the keys.
type effect struct {
	*joinEntry
	// revisions are those that the entry may have made.
	revisions model.Span
	// ran is Yes or Maybe. With guessed set, Yes holds only if the assumed keys are right.
	ran     model.Answer
	guessed bool

	path, write int
	// rows counts those made so far, and whole is set while none can be missing.
	rows  int64
	whole bool
}

// perform applies an entry to the keys. By them alone, it would write on the given
// paths with the given answer, which is sure unless it rests on an assumed key.
func (w *walk) perform(e *joinEntry, paths []*model.Path, wrote model.Answer, sure bool, revisions model.Span) {
	if e.IsOpaque {
		w.loseTrack(e, revisions)
		return
	}
	f := &effect{joinEntry: e, revisions: revisions, ran: e.wrote}
	switch {
	case e.wrote == model.No && sure && wrote == model.Yes: // the count and the keys disagree
		w.isContradicted = true
		f.ran = model.Maybe
		f.revisions.Last = revisions.First
	case e.wrote == model.No:
		return
	case e.wrote == model.Yes && (!sure || len(paths) != 1 || e.path != nil):
		paths = e.writingPaths()
	case e.wrote == model.Maybe && !sure && wrote == model.No:
		w.assumeUnchanged(e, revisions)
		return
	case e.wrote == model.Maybe && !sure:
		f.ran, f.guessed = wrote, true
	}
	if len(paths) > 1 {
		f.ran = model.Maybe
	}
	for _, path := range paths {
		w.run(f, path)
	}
	hasAllRows := f.whole || revisions.Last <= w.Mark
	if revisions.IsExact() && f.isCertain() && hasAllRows {
		w.filled = w.filled.Add(revisions)
	}
}

func (f *effect) isCertain() bool { return f.ran == model.Yes && !f.guessed }

// loseTrack is for an opaque entry. Its rows say what it did, once it is known which those are.
func (w *walk) loseTrack(e *joinEntry, revisions model.Span) {
	_, mayHide := w.Holes.Meet(revisions)
	rowsAreStored := !mayHide && revisions.First > w.Mark
	forget := func(key *model.Key) {
		w.keys.Set(key, model.Key{Exists: model.Maybe, Lease: key.Lease})
		w.traceOf(key).touched = revisions
	}
	switch {
	case e.wrote == model.No, rowsAreStored && e.wrote == model.Yes && revisions.IsExact():
	case rowsAreStored && e.AnyWay != nil:
		for _, write := range e.AnyWay.Writes {
			forget(w.keys.State(write.Key))
			keys, _ := w.keys.InRange(write.Range)
			for _, key := range keys {
				forget(key)
			}
		}
	default:
		w.lostTrack, w.unnamedDelete = e.Index, e.Index
		w.keys.SetComplete(false)
		for key := range w.keys.Named() {
			forget(key)
		}
	}
}

// assumeUnchanged is for an entry that fails if the assumed keys are right.
func (w *walk) assumeUnchanged(e *joinEntry, revisions model.Span) {
	e.eachKey(func(name string) {
		w.traceOf(w.keys.State(name)).assumed = true
		if _, inHole := w.Holes.Meet(revisions); inHole {
			w.doubts = append(w.doubts, Doubt{name, Unplaced, revisions.First})
		}
	})
}

func (w *walk) run(f *effect, path *model.Path) {
	if f.isCertain() {
		path.ModifiedAt(func(name string, modified int64) { w.correct(w.keys.State(name), modified, f.revisions.First-1) })
	}
	f.path = slices.Index(f.Paths, path)
	f.rows, f.whole = 0, true
	for i := range path.Writes {
		f.write = i
		if write := &path.Writes[i]; write.Kind == model.Put {
			w.put(f, write)
		} else {
			w.delete(f, write, len(path.Writes) == 1)
		}
	}
}

// correct sets a key by a compare that held at a revision.
func (w *walk) correct(key *model.Key, modified, revision int64) {
	t := w.traceOf(key)
	row := w.stored(key.Name, modified)
	if row != nil && row.KnownTo < revision {
		row.KnownTo = revision
		w.learned = true
	}
	isLastWrite := key.Exists == model.Yes && !t.assumed && t.touched.Has(modified)
	switch {
	case modified == 0:
		w.keys.Set(key, model.Key{Exists: model.No})
	case isLastWrite:
	case row != nil:
		w.become(key, row)
	default:
		w.keys.Set(key, model.Key{Exists: model.Maybe, Lease: key.Lease})
	}
	t.assumed = false
}

func (w *walk) put(f *effect, write *model.Write) {
	key := w.keys.State(write.Key)
	t := w.traceOf(key)
	existed := key.Exists
	if t.assumed {
		existed = model.Maybe
	}
	row := f.newRow(key.Name)
	row.Value, row.Lease = write.Value, write.Lease
	if write.KeepsValue {
		row.Value = key.Value
		row.Logged.ValueOf = t.row
	}
	if write.KeepsLease {
		row.Lease = key.Lease
	}
	keepsUnknown := existed != model.Yes && write.NeedsKey()
	row.Logged.certain = row.Logged.certain && !keepsUnknown

	if existed != model.Yes || !f.isCertain() {
		t.life, t.puts = &life{born: existed == model.No && f.isCertain()}, 0
	}
	next := model.Key{Exists: min(f.ran, model.OnlyIf(!keepsUnknown)), Lease: row.Lease, Value: row.Value}
	if f.revisions.IsExact() {
		next.Modified = row.Main
	}
	t.puts++
	if t.puts == 1 && t.life.born {
		t.life.created = next.Modified
	}
	row.Logged.life, row.Logged.puts = t.life, t.puts
	next.Created, next.Version = t.life.numbers(t.puts)
	w.keys.Set(key, next)
	t.row = row
	w.touch(f, t, row)
	isDue := f.isCertain() && f.revisions.IsExact() && row.Main > w.Mark && !w.Holes.Has(row.Main)
	w.isContradicted = w.isContradicted || (isDue && w.stored(key.Name, row.Main) == nil)
}

// delete runs a delete or a revocation. If it is the path's only write, and the
// entry wrote, it found something.
func (w *walk) delete(f *effect, write *model.Write, only bool) {
	victims, all := w.victims(write)
	if !all {
		f.whole = false
		w.unnamedDelete = f.Index
	}
	found := only && all && len(victims) == 1
	for _, key := range victims {
		t := w.traceOf(key)
		if (key.Exists != model.Yes || t.assumed) && !found {
			f.whole = false
		}
		row := f.newRow(key.Name)
		row.Tombstone = true
		// A key that is in doubt may have had another lease.
		spared := write.Kind == model.Revoke && key.Exists == model.Maybe && !found
		stillAssumed := write.Kind == model.Revoke && t.assumed
		if f.ran == model.Yes && !spared {
			key.Exists = model.No
			t.row = row
			isUnconditional := len(f.Paths) == 1 && f.Admitted == model.Yes
			row.Logged.deletes = f.isCertain() || isUnconditional
		} else {
			key.Exists = model.Maybe
		}
		w.touch(f, t, row)
		t.assumed = t.assumed || stillAssumed
	}
}

func (f *effect) newRow(key string) *Row {
	row := &Row{Key: key, Logged: &Logged{Index: f.Index, Path: f.path, Write: f.write, revisions: f.revisions, certain: f.isCertain() && f.whole}}
	row.Main, row.Sub = f.revisions.Last, f.rows
	f.rows++
	return row
}

func (w *walk) touch(f *effect, t *trace, row *Row) {
	t.assumed = f.guessed
	t.touched = f.revisions
	if t.tried.index != f.Index {
		t.tried = attempt{}
	}
	if !w.IsWhole { // which has no hole to fill
		w.logged = append(w.logged, row)
	}
}
