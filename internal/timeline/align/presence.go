package align

import (
	"bytes"
	"hash/maphash"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
)

// presentKeys follows, forward through the log, the keys that are sure to exist.
//
// Walking backward, an absent key cannot tell a delete that ran from one that
// found nothing, and a run of deletes, as of a namespace, doubles the readings
// with each. Walking forward, a key that was just made is plainly there.
type presentKeys struct {
	// keys drops a key as soon as an entry may have deleted it, so No only means
	// that it is not known to exist. Maybe is a key that may have a lease.
	keys *model.Keys
	// deleted has the hashes of the keys that some entry deletes by name. No others are followed.
	deleted map[uint64]bool
	seed    maphash.Seed
	// found has the entries that may delete one key, which then exists without a lease.
	found map[uint64]bool
}

func newPresentKeys() *presentKeys {
	return &presentKeys{keys: model.NewKeys(true), deleted: map[uint64]bool{}, seed: maphash.MakeSeed(), found: map[uint64]bool{}}
}

// chooseKeys follows the keys that an entry may delete by name.
func (p *presentKeys) chooseKeys(e *entries.Entry) {
	e.Ops(func(op entries.Op) {
		if op.Type == entries.DeleteOp && len(op.End) == 0 {
			p.deleted[maphash.Bytes(p.seed, op.Key)] = true
		}
	})
}

func (p *presentKeys) follows(key []byte) bool { return p.deleted[maphash.Bytes(p.seed, key)] }

func (p *presentKeys) concerns(e *entries.Entry) bool {
	if len(p.deleted) == 0 {
		return false
	}
	concerned := e.Kind == entries.LeaseRevoke || e.Kind == entries.Unknown
	e.Ops(func(op entries.Op) {
		concerned = concerned || op.Type == entries.DeleteOp || (op.Type == entries.PutOp && p.follows(op.Key))
	})
	return concerned
}

// pass moves past an entry, which the ledger has yet to pass.
func (p *presentKeys) pass(e *entries.Entry, ledger *model.Ledger) {
	if !p.concerns(e) {
		return
	}
	decoded := e.Request()
	r := newRequest(e.Index, decoded)
	if r == nil {
		return
	}
	if len(r.paths) == 0 {
		p.keys = model.NewKeys(true)
		return
	}
	if name, ok := r.soleDelete(); ok && p.keys.State([]byte(name)).Exists == model.Yes {
		p.found[e.Index] = true
	}
	for _, path := range r.paths {
		for _, w := range path.Writes {
			p.mayRun(w)
		}
	}
	put, ok := r.ensuredPut()
	if !ok || put.GetLease() != 0 {
		return
	}
	if runs := min(ledger.Admits(decoded), ledger.Accepts(r.paths[0], nil)); runs != model.Yes {
		return
	}
	// A create that failed leaves the key as it was, with any lease that it is known to have.
	if key := p.keys.State(put.GetKey()); len(r.paths) == 1 || key.Exists != model.Maybe {
		p.keys.Set(key, model.Key{Exists: model.Yes})
	}
}

func (p *presentKeys) mayRun(w model.Write) {
	switch {
	case w.Put == nil:
		victims, _ := p.keys.Victims(w)
		for _, key := range victims {
			p.keys.Set(key, model.Key{})
		}
	case w.Put.GetLease() != 0 && p.follows(w.Put.GetKey()):
		p.keys.Set(p.keys.State(w.Put.GetKey()), model.Key{Exists: model.Maybe, Lease: w.Put.GetLease()})
	}
}

// soleDelete returns the key of a request whose only write is to delete it.
func (r *request) soleDelete() (key string, ok bool) {
	var writes []model.Write
	for _, path := range r.paths {
		writes = append(writes, path.Writes...)
	}
	if len(writes) != 1 || writes[0].Delete == nil || writes[0].IsRange() {
		return "", false
	}
	return string(writes[0].Delete.Key), true
}

// ensuredPut returns the put of a request after which its key exists on every
// path: a plain put, or a txn that creates the key unless it is there.
func (r *request) ensuredPut() (*etcdserverpb.PutRequest, bool) {
	first := r.paths[0]
	isOnePut := len(first.Writes) == 1 && first.HasPut()
	othersWrite := slices.ContainsFunc(r.paths[1:], (*model.Path).HasWrites)
	if !isOnePut || othersWrite || len(first.Conditions) > 1 {
		return nil, false
	}
	put := first.Writes[0].Put
	for _, condition := range first.Conditions {
		for _, c := range condition.Compares {
			wantsAbsent := model.NamesModRevision(c) && model.Operand(c) == 0
			if !wantsAbsent || !bytes.Equal(c.GetKey(), put.GetKey()) {
				return nil, false
			}
		}
	}
	return put, true
}

// removedItsKey reports whether a key that was there before the request is gone after it.
func (r *request) removedItsKey(know func(string) fact) bool {
	if !r.findsItsKey {
		return false
	}
	key, _ := r.soleDelete()
	after := know(key).presence
	return after == absent || after == absentOrLeased
}
