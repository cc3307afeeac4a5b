package wal

import (
	"errors"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// Position is the place of a record.
type Position struct {
	Segment int // index into Log.Segments
	Offset  int64
}

// EntryType is raft's type of an entry.
type EntryType uint64

// raft's entry types. etcd never writes ConfChangeV2.
const (
	NormalEntry EntryType = iota
	ConfChangeEntry
	ConfChangeV2Entry
)

// Entry is a raft entry. Data and Raw alias a scanner's buffer.
type Entry struct {
	Position
	Index uint64
	Term  uint64
	Type  EntryType
	Data  []byte
	// Raw is the whole entry as stored.
	Raw []byte
	// TypeOmitted is set when the type field is absent. Before 3.7, every
	// release wrote it even when zero.
	TypeOmitted bool
}

// HardState is what raft has promised: it must never go back.
type HardState struct {
	Term, Vote, Commit uint64
}

// Identity is the content of a metadata record.
type Identity struct {
	MemberID, ClusterID uint64
}

// Encode returns the data of the metadata record.
func (id Identity) Encode() []byte { return appendVarints(nil, 1, id.MemberID, id.ClusterID) }

// Snapshot is a WAL record that says a snapshot was taken or received.
type Snapshot struct {
	Position
	Index, Term uint64
	// ConfState is the encoded raftpb.ConfState. 3.4 writes none.
	ConfState []byte
}

var errStrayField = errors.New("it has a field that this type of record lacks")

// Entry decodes an entry record into e, leaving its Position alone.
func (r *Record) Entry(e *Entry) error {
	*e = Entry{Position: e.Position, Raw: r.Data, TypeOmitted: true}
	f := wire.Over(r.Data)
	for f.Next() {
		switch f.Number {
		case 1:
			e.Type, e.TypeOmitted = EntryType(f.AsUint()), false
		case 2:
			e.Term = f.AsUint()
		case 3:
			e.Index = f.AsUint()
		case 4:
			e.Data = f.AsBytes()
		}
	}
	if f.Err() == nil && (e.Index == 0 || e.Index >= 1<<63) {
		return errors.New("its index is impossible")
	}
	return f.Err()
}

// HardState decodes a HardState record.
func (r *Record) HardState() (state HardState, err error) {
	err = decodeUints(r.Data, &state.Term, &state.Vote, &state.Commit)
	return state, err
}

// Identity decodes a metadata record.
func (r *Record) Identity() (id Identity, err error) {
	err = decodeUints(r.Data, &id.MemberID, &id.ClusterID)
	return id, err
}

// Snapshot decodes a snapshot record.
func (r *Record) Snapshot() (Snapshot, error) {
	var snapshot Snapshot
	f := wire.Over(r.Data)
	for f.Next() {
		switch f.Number {
		case 1:
			snapshot.Index = f.AsUint()
		case 2:
			snapshot.Term = f.AsUint()
		case 3:
			snapshot.ConfState = append([]byte{}, f.AsBytes()...)
		}
	}
	return snapshot, f.Err()
}

// decodeUints rejects extra fields: the CRC does not cover a record's type, so
// a stray field is how a changed type shows.
func decodeUints(data []byte, fields ...*uint64) error {
	f := wire.Over(data)
	for f.Next() {
		if int(f.Number) > len(fields) {
			return errStrayField
		}
		*fields[f.Number-1] = f.AsUint()
	}
	return f.Err()
}
