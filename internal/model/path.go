package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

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
	Compares []Compare
	Hold     bool
}

// Compare is one of a txn.
type Compare struct {
	Range
	Target etcdserverpb.Compare_CompareTarget
	Result etcdserverpb.Compare_CompareResult
	// Operand is the number that it is against, and Value the [Hash] of the value.
	Operand int64
	Value   uint64
	// ordered is the value itself, if it ordersValues.
	ordered string
}

func (c *Compare) ordersValues() bool {
	return c.Target == etcdserverpb.Compare_VALUE && (c.Result == etcdserverpb.Compare_GREATER || c.Result == etcdserverpb.Compare_LESS)
}

// WriteKind is what a write does.
type WriteKind int8

// The kinds of write. A revoke ends a lease, and deletes its keys.
const (
	Put WriteKind = iota
	Delete
	Revoke
)

// Write is a put, a delete of a key or range, or a revoke.
type Write struct {
	Kind WriteKind
	// KeepsValue and KeepsLease are set for a put that leaves those as they were.
	KeepsValue, KeepsLease bool
	Range
	// Lease is the one that a put attaches, or that a revoke ends.
	Lease int64
	// Value is the [Hash] of a put's value. Bytes is that value, for only as long as its entry is valid.
	Value uint64
	Bytes []byte
}

// IsRange reports whether the write deletes a range, and not one key.
func (w *Write) IsRange() bool { return w.End != "" }

// SoleKey returns the one key that the write names, or "" for a range or a revoke.
func (w *Write) SoleKey() string {
	if w.IsRange() {
		return ""
	}
	return w.Key
}

// NeedsKey reports whether a put keeps its key's value or lease. It then fails without the key.
func (w *Write) NeedsKey() bool { return w.KeepsValue || w.KeepsLease }

// MayDelete reports whether the write can remove a key.
func (w *Write) MayDelete(key string) bool {
	return w.Kind == Revoke || (w.Kind == Delete && w.Contains(key))
}

// MayPut reports whether the write can give a key the value with a hash.
func (w *Write) MayPut(key string, value uint64) bool {
	return w.Kind == Put && w.Key == key && (w.KeepsValue || w.Value == value)
}

// HasWrites reports whether the path puts, deletes or revokes anything.
func (p *Path) HasWrites() bool { return len(p.Writes) > 0 }

// HasPut reports whether the path has a put, and so makes a revision whenever it runs.
func (p *Path) HasPut() bool {
	return slices.ContainsFunc(p.Writes, func(w Write) bool { return w.Kind == Put })
}

// EachRange calls visit for the keys of each compare, put and delete.
func (p *Path) EachRange(visit func(Range)) {
	for _, condition := range p.Conditions {
		for _, c := range condition.Compares {
			visit(c.Range)
		}
	}
	for _, w := range p.Writes {
		if w.Kind != Revoke {
			visit(w.Range)
		}
	}
}

// HasUnnamedKeys reports whether the path compares or deletes a range, or revokes a lease.
func (p *Path) HasUnnamedKeys() bool {
	hasRange := false
	p.EachRange(func(keys Range) { hasRange = hasRange || keys.End != "" })
	return hasRange || p.IsRevoke()
}

// IsRevoke reports whether the path is the revoke of a lease.
func (p *Path) IsRevoke() bool { return len(p.Writes) == 1 && p.Writes[0].Kind == Revoke }
