package align

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// presentKeys returns the entries with after < index <= upTo that may delete one
// key, and before which the log shows that key to exist, without a lease.
//
// Walking backward, an absent key cannot tell a delete that ran from one that
// found nothing, and a run of deletes, as of a namespace, doubles the readings
// with each. Walking forward, a key that was just made is plainly there.
func presentKeys(log *wal.Log, after, upTo uint64) (map[uint64]bool, error) {
	seed, deleted := maphash.MakeSeed(), map[uint64]bool{}
	var e entries.Entry
	for raw, err := range log.Entries(after+1, upTo) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		e.Ops(func(op entries.Op) {
			if op.Type == entries.DeleteOp && len(op.End) == 0 {
				deleted[maphash.Bytes(seed, op.Key)] = true
			}
		})
	}
	p := existing{leased: map[string]bool{}, before: map[uint64]bool{}}
	for raw, err := range log.Entries(after+1, upTo) {
		if err != nil || len(deleted) == 0 {
			return nil, err
		}
		if e.Decode(raw); e.Kind == alarmKind || e.Kind == authDisableKind {
			clear(p.leased) // the puts before it may have been rejected
		}
		matters := e.Kind == entries.LeaseRevoke || e.Kind == entries.Unknown
		e.Ops(func(op entries.Op) {
			matters = matters || op.Type == entries.DeleteOp || op.Type == entries.PutOp && deleted[maphash.Bytes(seed, op.Key)]
		})
		if matters {
			p.take(&e)
		}
	}
	return p.before, nil
}

// existing follows the keys that are sure to exist.
type existing struct {
	// leased has those keys, and whether a lease may take each away.
	leased map[string]bool
	before map[uint64]bool
}

func (p *existing) take(e *entries.Entry) {
	decoded := e.Request()
	r := newRequest(e.Index, decoded)
	if r == nil {
		return
	}
	if len(r.paths) == 0 {
		clear(p.leased)
		return
	}
	if key, ok := r.soleDelete(); ok {
		if leased, exists := p.leased[key]; exists && !leased {
			p.before[e.Index] = true
		}
	}
	for _, path := range r.paths {
		for _, w := range path.Writes {
			p.mayRun(w)
		}
	}
	if put, ok := r.ensuredPut(); ok && !ReadsRevision(decoded.GetTxn()) && put.GetLease() == 0 && !put.GetIgnoreLease() && !put.GetIgnoreValue() {
		// A create that failed leaves the key as it was, with any lease that it is known to have.
		p.leased[string(put.GetKey())] = p.leased[string(put.GetKey())] && len(r.paths) > 1
	}
}

func (p *existing) mayRun(w Write) {
	switch {
	case w.Put != nil:
		if leased, ok := p.leased[string(w.Put.GetKey())]; ok {
			p.leased[string(w.Put.GetKey())] = leased || w.Put.GetLease() != 0
		}
	case w.Delete == nil:
		maps.DeleteFunc(p.leased, func(_ string, leased bool) bool { return leased })
	case isRange(w.Delete):
		maps.DeleteFunc(p.leased, func(key string, _ bool) bool { return w.Delete.Contains([]byte(key)) })
	default:
		delete(p.leased, string(w.Delete.Key))
	}
}

// soleDelete returns the key of a request whose only write is to delete it.
func (r *request) soleDelete() (key string, ok bool) {
	var writes []Write
	for _, path := range r.paths {
		writes = append(writes, path.Writes...)
	}
	if len(writes) != 1 || writes[0].Delete == nil || isRange(writes[0].Delete) {
		return "", false
	}
	return string(writes[0].Delete.Key), true
}

// ensuredPut returns the put of a request after which its key exists on every
// path: a plain put, or a txn that creates the key unless it is there.
func (r *request) ensuredPut() (*etcdserverpb.PutRequest, bool) {
	first := r.paths[0]
	if len(first.Writes) != 1 || first.Writes[0].Put == nil || len(first.Conditions) > 1 ||
		slices.ContainsFunc(r.paths[1:], func(p *Path) bool { return len(p.Writes) > 0 }) {
		return nil, false
	}
	put := first.Writes[0].Put
	if len(first.Conditions) == 0 {
		return put, true
	}
	return put, !slices.ContainsFunc(first.Conditions[0].Compares, func(c *etcdserverpb.Compare) bool {
		counts := c.GetTarget() != etcdserverpb.Compare_VALUE && c.GetTarget() != etcdserverpb.Compare_LEASE
		return !counts || c.GetResult() != etcdserverpb.Compare_EQUAL || Operand(c) != 0 || len(c.GetRangeEnd()) > 0 || !bytes.Equal(c.GetKey(), put.GetKey())
	})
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
