package history

import (
	"bytes"
	"cmp"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// performer turns the writes of one entry into events, and passes each to the
// keys. What a write does to a key is for package timeline to say.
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
	// compares are those of the entry's txn.
	compares []*etcdserverpb.Compare
}

func (p *performer) emit(event Event) error {
	for _, compare := range p.compares {
		isGuard := compare.GetTarget() == etcdserverpb.Compare_MOD && compare.GetResult() == etcdserverpb.Compare_EQUAL
		if isGuard && event.Branch == "success" && bytes.Equal(compare.GetKey(), event.Key) {
			event.Replaces = compare.GetModRevision()
		}
	}
	return p.listing.emit(event)
}

// perform runs the paths that the entry may have taken.
func (p *performer) perform(paths []*model.Path) error {
	if len(paths) > 1 {
		p.template.Doubt = BranchUnknown
	}
	for _, path := range paths {
		p.template.Branch = path.Branch
		for _, w := range path.Writes {
			var err error
			if w.Put != nil {
				err = p.put(w.Put)
			} else {
				err = p.delete(w, p.changed && len(path.Writes) == 1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *performer) put(put *etcdserverpb.PutRequest) error {
	// The keys of an applied entry matter only if they are listed.
	selected := p.query.selects(put.GetKey())
	if !selected && p.template.Applied {
		return nil
	}
	state := p.keys.State(put.GetKey())
	next := p.keys.AfterPut(state, put, p.template.Revision, p.template.Doubt == Certain)
	event := p.newEvent(entries.PutOp, put.GetKey(), next.Lease, Direct)
	event.Value = put.GetValue()
	event.Size = len(put.GetValue())
	event.KeepsValue = put.GetIgnoreValue()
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

func isPutOf(stored *Event, put *etcdserverpb.PutRequest) bool {
	return covers(model.Write{Put: put}, stored) && (put.GetIgnoreValue() || bytes.Equal(stored.Value, put.GetValue()))
}

// delete runs a delete or a revocation. With found set, it surely deleted something.
func (p *performer) delete(w model.Write, found bool) error {
	cause := causeOf(w)
	if w.Delete != nil && p.template.Applied && !p.query.touches(*w.Delete) {
		return nil
	}
	for len(p.stored) > 0 && covers(w, &p.stored[0]) {
		event := p.confirm(cause)
		event.Lease = w.Revoke
		p.keys.State(event.Key).Exists = model.No
		if err := p.emit(event); err != nil {
			return err
		}
	}
	victims, all := p.keys.Victims(w)
	if !all && (w.Delete == nil || p.query.touches(*w.Delete)) {
		p.unnamed.add(p.template.Index)
	}
	for _, state := range victims {
		event := p.newEvent(entries.DeleteOp, []byte(state.Name), w.Revoke, cause)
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
			event.Branch = paths[0].Branch
			for _, w := range paths[0].Writes {
				if covers(w, &event) {
					event.Cause, event.Lease = causeOf(w), cmp.Or(w.Revoke, event.Lease)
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
func covers(w model.Write, stored *Event) bool {
	if w.Put != nil {
		return stored.Op == entries.PutOp && bytes.Equal(w.Put.GetKey(), stored.Key)
	}
	return stored.Op == entries.DeleteOp && (w.Delete == nil || w.Delete.Contains(stored.Key))
}

func causeOf(w model.Write) Cause {
	switch {
	case w.IsRevoke():
		return LeaseRevoke
	case w.IsRange():
		return RangeDelete
	}
	return Direct
}
