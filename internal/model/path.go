package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/entries"
)

// maxPaths bounds the ways through nested txns that are told apart.
const maxPaths = 64

// Path is one way through a request: the compares that must come out a certain
// way, and the writes that then run.
type Path struct {
	// Branch is "success" or "failure" for a txn, and otherwise empty.
	Branch     string
	Conditions []Condition
	Writes     []Write
}

// Condition is the compares of one txn, and whether they all hold on this path.
type Condition struct {
	Compares []*etcdserverpb.Compare
	Hold     bool
}

// Write is a put, a delete of a key or range, or the revocation of a lease.
type Write struct {
	Put    *etcdserverpb.PutRequest
	Delete *entries.KeyRange
	// Revoke is the lease whose keys are deleted, when neither of the above is set.
	Revoke int64

	// ValueHash is for a caller that drops the put's value to save memory.
	ValueHash uint64
}

// IsRevoke reports whether the write is the revocation of a lease.
func (w Write) IsRevoke() bool { return w.Put == nil && w.Delete == nil }

// IsRange reports whether the write deletes a range, and not one key.
func (w Write) IsRange() bool { return w.Delete != nil && len(w.Delete.End) > 0 }

// SoleKey returns the one key that the write names, or nil for a range or a revocation.
func (w Write) SoleKey() []byte {
	if w.Delete != nil && !w.IsRange() {
		return w.Delete.Key
	}
	return w.Put.GetKey()
}

// KeepsPart reports whether a put keeps its key's value or lease. It then fails without the key.
func KeepsPart(put *etcdserverpb.PutRequest) bool {
	return put.GetIgnoreValue() || put.GetIgnoreLease()
}

// HasWrites reports whether the path puts, deletes or revokes anything.
func (p *Path) HasWrites() bool { return len(p.Writes) > 0 }

// HasPut reports whether the path has a put, and so makes a revision whenever it runs.
func (p *Path) HasPut() bool {
	return slices.ContainsFunc(p.Writes, func(w Write) bool { return w.Put != nil })
}

// Paths lists the ways through a request, or none if it cannot write. It reports
// false for a txn that has too many.
func Paths(r *etcdserverpb.InternalRaftRequest) (paths []*Path, ok bool) {
	switch {
	case r.GetPut() != nil:
		paths = []*Path{{Writes: []Write{{Put: r.GetPut()}}}}
	case r.GetDeleteRange() != nil:
		paths = []*Path{{Writes: []Write{deleteOf(r.GetDeleteRange())}}}
	case r.GetLeaseRevoke() != nil:
		paths = []*Path{{Writes: []Write{{Revoke: r.GetLeaseRevoke().GetID()}}}}
	case r.GetTxn() != nil:
		paths, ok = txnPaths(r.GetTxn())
		if !ok {
			return nil, false
		}
	}
	if !slices.ContainsFunc(paths, (*Path).HasWrites) {
		return nil, true
	}
	return paths, true
}

func deleteOf(r *etcdserverpb.DeleteRangeRequest) Write {
	return Write{Delete: &entries.KeyRange{Key: r.GetKey(), End: r.GetRangeEnd()}}
}

func txnPaths(txn *etcdserverpb.TxnRequest) ([]*Path, bool) {
	success, ok := branchPaths(&Path{Branch: "success", Conditions: []Condition{{txn.GetCompare(), true}}}, txn.GetSuccess())
	if !ok || len(txn.GetCompare()) == 0 {
		return success, ok
	}
	failure, ok := branchPaths(&Path{Branch: "failure", Conditions: []Condition{{txn.GetCompare(), false}}}, txn.GetFailure())
	return append(success, failure...), ok
}

// branchPaths extends a path by each op. etcd evaluates nested compares before
// any write, so all conditions are on the state before the request.
func branchPaths(start *Path, ops []*etcdserverpb.RequestOp) ([]*Path, bool) {
	paths := []*Path{start}
	for _, op := range ops {
		if write, ok := writeOf(op); ok {
			for _, p := range paths {
				p.Writes = append(p.Writes, write)
			}
		}
		if op.GetRequestTxn() == nil {
			continue
		}
		tails, ok := txnPaths(op.GetRequestTxn())
		if !ok || len(tails)*len(paths) > maxPaths {
			return nil, false
		}
		var longer []*Path
		for _, p := range paths {
			for _, tail := range tails {
				longer = append(longer, &Path{p.Branch, slices.Concat(p.Conditions, tail.Conditions), slices.Concat(p.Writes, tail.Writes)})
			}
		}
		paths = longer
	}
	return paths, true
}

func writeOf(op *etcdserverpb.RequestOp) (_ Write, ok bool) {
	if del := op.GetRequestDeleteRange(); del != nil {
		return deleteOf(del), true
	}
	return Write{Put: op.GetRequestPut()}, op.GetRequestPut() != nil
}

// ReadsRevision reports whether a txn reads at a revision, which may be compacted.
func ReadsRevision(txn *etcdserverpb.TxnRequest) bool {
	return anyOp(txn, func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange().GetRevision() != 0 })
}

// anyOp reports whether an op of either branch matches, at any depth.
func anyOp(txn *etcdserverpb.TxnRequest, matches func(*etcdserverpb.RequestOp) bool) bool {
	within := func(op *etcdserverpb.RequestOp) bool { return matches(op) || anyOp(op.GetRequestTxn(), matches) }
	return slices.ContainsFunc(txn.GetSuccess(), within) || slices.ContainsFunc(txn.GetFailure(), within)
}
