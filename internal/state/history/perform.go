package history

import (
	"bytes"
	"cmp"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// performer turns the writes of one entry into events, and passes each to the
// keys. What a write does to a key is for package model to say.
type performer struct {
	*listing
	keys *model.Keys
	// template is what the entry's events share. Its Doubt is about the entry's outcome.
	template Event
	// caveat is a doubt that, if it comes true, voids all later entries too, and
	// so leaves the keys as sure as they were.
	caveat Doubt
	// changed is set when the entry is known to have made a revision.
	changed bool
	// stored is the backend's selected changes at that revision, as yet unmatched.
	stored []Event
	// path is the one being run, or nil if that is not known.
	path *model.Path
}

func (p *performer) emit(event Event) error {
	if p.path != nil {
		p.path.ModifiedAt(func(key string, revision int64) {
			if key == string(event.Key) {
				event.Replaces = revision
			}
		})
	}
	return p.listing.emit(event)
}

// perform runs the paths that the entry may have taken.
func (p *performer) perform(paths []*model.Path) error {
	if len(paths) > 1 {
		p.template.Doubt = BranchUnknown
	}
	for _, path := range paths {
		p.path, p.template.Branch = path, path.Branch
		for _, w := range path.Writes {
			var err error
			if w.Kind == model.Put {
				err = p.put(&w)
			} else {
				err = p.delete(&w, p.changed && len(path.Writes) == 1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *performer) put(put *model.Write) error {
	// The keys of an applied entry matter only if they are listed.
	selected := p.query.selects([]byte(put.Key))
	if !selected && p.template.Applied {
		return nil
	}
	state := p.keys.State(put.Key)
	next := p.keys.AfterPut(state, put, p.template.Revision, p.template.Doubt == Certain)
	event := p.newEvent(entries.PutOp, []byte(put.Key), next.Lease, Direct)
	event.Value = put.Bytes
	event.Size = len(put.Bytes)
	event.KeepsValue = put.KeepsValue
	event.Doubt = cmp.Or(event.Doubt, p.caveat)
	if len(p.stored) > 0 && isPutOf(&p.stored[0], put) {
		event = p.confirm(Direct)
		next.Exists, next.Lease = model.Yes, event.Lease
	}
	p.keys.Set(state, next)
	if !selected {
		return nil
	}
	return p.emit(event)
}

func isPutOf(stored *Event, put *model.Write) bool {
	return covers(put, stored) && (put.KeepsValue || bytes.Equal(stored.Value, put.Bytes))
}

// delete runs a delete or a revocation. With found set, it surely deleted something.
func (p *performer) delete(w *model.Write, found bool) error {
	cause := causeOf(w)
	mayBeSelected := w.Kind == model.Revoke || p.query.touches(entries.KeyRange{Key: []byte(w.Key), End: []byte(w.End)})
	if p.template.Applied && !mayBeSelected {
		return nil
	}
	for len(p.stored) > 0 && covers(w, &p.stored[0]) {
		event := p.confirm(cause)
		event.Lease = w.Lease
		p.keys.State(string(event.Key)).Exists = model.No
		if err := p.emit(event); err != nil {
			return err
		}
	}
	victims, all := p.keys.Victims(w)
	if !all && mayBeSelected {
		p.unnamed.add(p.template.Index)
		isStored := p.template.Applied && p.template.Revision > p.backend.Compacted()
		if p.query.Ranges && cause == RangeDelete && !isStored {
			event := p.newEvent(entries.DeleteOp, []byte(w.Key), 0, cause)
			event.End, event.Doubt = []byte(w.End), cmp.Or(event.Doubt, KeyUnknown)
			if err := p.emit(event); err != nil {
				return err
			}
		}
	}
	for _, state := range victims {
		event := p.newEvent(entries.DeleteOp, []byte(state.Name), w.Lease, cause)
		if state.Exists == model.Maybe && (!found || cause != Direct) {
			event.Doubt = cmp.Or(event.Doubt, KeyUnknown)
		}
		event.Doubt = cmp.Or(event.Doubt, p.caveat)
		state.Delete(w, p.template.Doubt == Certain)
		if p.query.selects(event.Key) {
			if err := p.emit(event); err != nil {
				return err
			}
		}
	}
	return nil
}

// newEvent returns an event that only the log holds.
func (p *performer) newEvent(op entries.OpType, key []byte, lease int64, cause Cause) Event {
	event := p.template
	event.Op, event.Cause = op, cause
	event.Key, event.Lease = key, lease
	return event
}

// confirm takes the next stored change, and adds what the log knows of it.
func (p *performer) confirm(cause Cause) Event {
	event := p.stored[0]
	p.stored = p.stored[1:]
	event.Source = Both
	event.Cause = cause
	event.Index, event.Inferred = p.template.Index, p.template.Inferred
	event.User, event.Branch = p.template.User, p.template.Branch
	return event
}

// annotate lists a revision that the backend has in full. The paths only explain it.
func (p *performer) annotate(paths []*model.Path) error {
	for len(p.stored) > 0 {
		event := p.confirm("")
		if len(paths) == 1 {
			p.path, event.Branch = paths[0], paths[0].Branch
			for _, w := range paths[0].Writes {
				if covers(&w, &event) {
					event.Cause, event.Lease = causeOf(&w), cmp.Or(event.Lease, w.Lease)
					break
				}
			}
		}
		if err := p.emit(event); err != nil {
			return err
		}
	}
	return nil
}

// covers reports whether a write can have made a stored change.
func covers(w *model.Write, stored *Event) bool {
	if w.Kind == model.Put {
		return stored.Op == entries.PutOp && w.Key == string(stored.Key)
	}
	return stored.Op == entries.DeleteOp && w.MayDelete(string(stored.Key))
}

func causeOf(w *model.Write) Cause {
	switch {
	case w.Kind == model.Revoke:
		return LeaseRevoke
	case w.IsRange():
		return RangeDelete
	}
	return Direct
}
