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

// PathReader is [Paths] for a caller that keeps no result beyond the next call. The zero value is ready.
type PathReader struct{ room txnRoom }

// Paths is as the function of that name.
func (r *PathReader) Paths(e *entries.Entry) (paths []*Path, ok bool) {
	d := decoder{spare: &r.room}
	return d.paths(e)
}

type decoder struct {
	// spare, unless it is nil, serves the next txn.
	spare *txnRoom
	// key is the last one read. A txn usually names it again.
	key string
	// readsRevision is set once some txn reads at a revision.
	readsRevision bool
	// keys, unless it is nil, is the state before the request. The branches that it rules out are left out.
	keys *Keys
}

// The fields of a request, of a txn and of one of its ops.
const (
	putRequest, deleteRequest, txnRequest, revokeRequest = 4, 5, 6, 9
	txnCompare, txnSuccess, txnFailure                   = 1, 2, 3
	getOp, putOp, deleteOp, txnOp                        = 1, 2, 3, 4
)

// OpaqueWrites returns the puts and deletes of an entry that [Paths] cannot follow, on whichever way they lie.
func OpaqueWrites(e *entries.Entry) (writes []Write) {
	var d decoder
	for f := wire.Over(e.Data); e.Kind != entries.Unknown && f.Next(); {
		switch f.Number {
		case putRequest:
			writes = append(writes, d.put(f.Bytes))
		case deleteRequest:
			writes = append(writes, d.deleteRange(f.Bytes))
		case txnRequest:
			writes = d.appendWrites(writes, f.Bytes)
		}
	}
	return writes
}

func (d *decoder) appendWrites(writes []Write, txn []byte) []Write {
	for f := wire.Over(txn); f.Next(); {
		op := wire.Over(f.Bytes)
		switch isOp := (f.Number == txnSuccess || f.Number == txnFailure) && op.Next(); {
		case isOp && op.Number == putOp:
			writes = append(writes, d.put(op.Bytes))
		case isOp && op.Number == deleteOp:
			writes = append(writes, d.deleteRange(op.Bytes))
		case isOp && op.Number == txnOp:
			writes = d.appendWrites(writes, op.Bytes)
		}
	}
	return writes
}

func (d *decoder) paths(e *entries.Entry) (paths []*Path, ok bool) {
	if !MayWrite(e.Kind) {
		return nil, true
	}
	if e.Kind == entries.Unknown || e.InvalidUTF8 {
		return nil, false
	}
	return d.request(e.Data)
}

func (d *decoder) request(message []byte) (paths []*Path, ok bool) {
	for f := wire.Over(message); paths == nil && f.Next(); {
		switch f.Number {
		case putRequest:
			paths = []*Path{{Writes: []Write{d.put(f.Bytes)}}}
		case deleteRequest:
			paths = []*Path{{Writes: []Write{d.deleteRange(f.Bytes)}}}
		case revokeRequest:
			paths = []*Path{{Writes: []Write{{Kind: Revoke, Lease: number(f.Bytes, 1)}}}}
		case txnRequest:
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
	var operand []byte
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
			c.Value, operand = Hash(f.Bytes), f.Bytes
		case rangeEnd:
			c.End = string(f.Bytes)
		}
	}
	if c.ordersValues() {
		c.ordered = string(operand)
	}
	return c
}

// txnRoom has all that a txn of Kubernetes needs, so that it takes one allocation and not eight.
type txnRoom struct {
	list       [2]*Path
	paths      [2]Path
	conditions [2]Condition
	compare    [1]Compare
	write      [1]Write
}

func (d *decoder) txn(message []byte) (paths []*Path, ok bool) {
	room := d.spare
	if d.spare = nil; room == nil {
		room = new(txnRoom)
	}
	compares := room.compare[:0]
	for f := wire.Over(message); f.Next(); {
		if f.Number == txnCompare {
			compares = append(compares, d.compare(f.Bytes))
		}
	}
	room.conditions = [2]Condition{{compares, true}, {compares, false}}
	room.paths = [2]Path{{"success", room.conditions[:1:1], room.write[:0]}, {"failure", room.conditions[1:], nil}}
	room.list = [2]*Path{&room.paths[0], &room.paths[1]}
	held, heldOK := d.branch(room.list[:1], message, txnSuccess)
	failed, failedOK := d.branch(room.list[1:], message, txnFailure)
	holds := OnlyIf(len(compares) == 0)
	if d.keys != nil {
		holds = d.keys.Takes(&room.paths[0])
	}
	switch holds {
	case Yes:
		return held, heldOK
	case No:
		return failed, failedOK
	default:
	}
	return append(held, failed...), heldOK && failedOK
}

// branch extends paths by each op of one branch. etcd evaluates nested compares before
// any write, so all conditions are on the state before the request.
func (d *decoder) branch(paths []*Path, txn []byte, branch protowire.Number) (_ []*Path, ok bool) {
	const revisionOfGet = 4
	for f := wire.Over(txn); f.Next(); {
		op := wire.Over(f.Bytes)
		if f.Number != branch || !op.Next() {
			continue
		}
		switch op.Number {
		case getOp:
			d.readsRevision = d.readsRevision || number(op.Bytes, revisionOfGet) != 0
		case putOp:
			addWrite(paths, d.put(op.Bytes))
		case deleteOp:
			addWrite(paths, d.deleteRange(op.Bytes))
		case txnOp:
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
