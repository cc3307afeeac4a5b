package model

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/wire"
)

// Writes are read straight off the wire, as etcd's own types would copy every value.
// Package entries has checked the bytes. The field numbers are those of etcd's rpc.proto.

// maxPaths bounds the ways through nested txns that are told apart.
const maxPaths = 64

// Paths lists the ways through an entry's request, or none if it cannot write. It reports
// false for a request that cannot be followed: one that does not decode, or a txn with too many ways.
func Paths(e *entries.Entry) (paths []*Path, ok bool) {
	return new(decoder).paths(e)
}

type decoder struct {
	// key is the last one read. A txn usually names it again.
	key string
	// readsRevision is set once some txn reads at a revision.
	readsRevision bool
}

func (d *decoder) paths(e *entries.Entry) (paths []*Path, ok bool) {
	if !MayWrite(e.Kind) {
		return nil, true
	}
	if e.Kind == entries.Unknown || e.InvalidUTF8 {
		return nil, false
	}
	const put, deleteRange, txn, leaseRevoke = 4, 5, 6, 9
	for f := wire.Over(e.Data); paths == nil && f.Next(); {
		switch f.Number {
		case put:
			paths = []*Path{{Writes: []Write{d.put(f.Bytes)}}}
		case deleteRange:
			paths = []*Path{{Writes: []Write{d.deleteRange(f.Bytes)}}}
		case leaseRevoke:
			paths = []*Path{{Writes: []Write{{Kind: Revoke, Lease: number(f.Bytes, 1)}}}}
		case txn:
			if paths, ok = d.txn(f.Bytes); !ok {
				return nil, false
			}
		}
	}
	if !slices.ContainsFunc(paths, (*Path).HasWrites) {
		return nil, true
	}
	return paths, true
}

func number(message []byte, field protowire.Number) (value int64) {
	for f := wire.Over(message); f.Next(); {
		if f.Number == field {
			value = int64(f.Uint)
		}
	}
	return value
}

func (d *decoder) name(key []byte) string {
	if d.key != string(key) {
		d.key = string(key)
	}
	return d.key
}

func (d *decoder) put(message []byte) Write {
	const key, value, lease, ignoreValue, ignoreLease = 1, 2, 3, 5, 6
	w := Write{Kind: Put}
	for f := wire.Over(message); f.Next(); {
		switch f.Number {
		case key:
			w.Key = d.name(f.Bytes)
		case value:
			w.Bytes = f.Bytes
		case lease:
			w.Lease = int64(f.Uint)
		case ignoreValue:
			w.KeepsValue = f.Uint != 0
		case ignoreLease:
			w.KeepsLease = f.Uint != 0
		}
	}
	w.Value = Hash(w.Bytes)
	return w
}

func (d *decoder) deleteRange(message []byte) Write {
	const key, rangeEnd = 1, 2
	w := Write{Kind: Delete}
	for f := wire.Over(message); f.Next(); {
		switch f.Number {
		case key:
			w.Key = d.name(f.Bytes)
		case rangeEnd:
			w.End = string(f.Bytes)
		}
	}
	return w
}

func (d *decoder) compare(message []byte) Compare {
	const result, target, key, version, created, modified, value, lease, rangeEnd = 1, 2, 3, 4, 5, 6, 7, 8, 64
	c := Compare{Value: Hash(nil)}
	for f := wire.Over(message); f.Next(); {
		switch f.Number {
		case result:
			c.Result = etcdserverpb.Compare_CompareResult(f.Uint)
		case target:
			c.Target = etcdserverpb.Compare_CompareTarget(f.Uint)
		case key:
			c.Key = d.name(f.Bytes)
		case version, created, modified, lease:
			c.Operand = int64(f.Uint)
		case value:
			c.Value = Hash(f.Bytes)
		case rangeEnd:
			c.End = string(f.Bytes)
		}
	}
	return c
}

func (d *decoder) txn(message []byte) (paths []*Path, ok bool) {
	const compare, success, failure = 1, 2, 3
	var compares []Compare
	for f := wire.Over(message); f.Next(); {
		if f.Number == compare {
			compares = append(compares, d.compare(f.Bytes))
		}
	}
	held, heldOK := d.branch(&Path{Branch: "success", Conditions: []Condition{{compares, true}}}, message, success)
	failed, failedOK := d.branch(&Path{Branch: "failure", Conditions: []Condition{{compares, false}}}, message, failure)
	if len(compares) == 0 {
		return held, heldOK
	}
	return append(held, failed...), heldOK && failedOK
}

// branch extends a path by each op of one branch. etcd evaluates nested compares before
// any write, so all conditions are on the state before the request.
func (d *decoder) branch(start *Path, txn []byte, branch protowire.Number) (paths []*Path, ok bool) {
	const get, put, deleteRange, nested = 1, 2, 3, 4
	const revisionOfGet = 4
	paths = append(make([]*Path, 0, 2), start)
	for f := wire.Over(txn); f.Next(); {
		op := wire.Over(f.Bytes)
		if f.Number != branch || !op.Next() {
			continue
		}
		switch op.Number {
		case get:
			d.readsRevision = d.readsRevision || number(op.Bytes, revisionOfGet) != 0
		case put:
			addWrite(paths, d.put(op.Bytes))
		case deleteRange:
			addWrite(paths, d.deleteRange(op.Bytes))
		case nested:
			tails, ok := d.txn(op.Bytes)
			if !ok || len(tails)*len(paths) > maxPaths {
				return nil, false
			}
			paths = combine(paths, tails)
		}
	}
	return paths, true
}

func addWrite(paths []*Path, w Write) {
	for _, p := range paths {
		p.Writes = append(p.Writes, w)
	}
}

func combine(paths, tails []*Path) (longer []*Path) {
	for _, p := range paths {
		for _, tail := range tails {
			longer = append(longer, &Path{p.Branch, slices.Concat(p.Conditions, tail.Conditions), slices.Concat(p.Writes, tail.Writes)})
		}
	}
	return longer
}
