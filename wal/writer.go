package wal

import (
	"io"

	"google.golang.org/protobuf/encoding/protowire"
)

// SegmentSize is what etcd allocates for a segment. It begins the next once a write has passed that.
const SegmentSize = 64_000_000

// Writer produces the bytes of one segment. After an error it writes no more, and Err has that error.
type Writer struct {
	out     io.Writer
	encoder Encoder
	frame   []byte
	err     error
}

// NewWriter begins a segment as etcd does: with the CRC at which the segment before it ends, and the log's metadata.
func NewWriter(out io.Writer, crc uint32, metadata []byte) *Writer {
	w := &Writer{out: out, encoder: Encoder{CRC: crc}}
	w.Record(CRCRecord, nil)
	w.Record(MetadataRecord, metadata)
	return w
}

// Record adds a record whose data is already encoded.
func (w *Writer) Record(kind RecordType, data []byte) {
	if w.err == nil {
		w.frame = w.encoder.Append(w.frame[:0], kind, data)
		_, w.err = w.out.Write(w.frame)
	}
}

// State adds a HardState.
func (w *Writer) State(s HardState) {
	w.Record(StateRecord, appendVarints(nil, 1, s.Term, s.Vote, s.Commit))
}

// Snapshot adds the record of a snapshot.
func (w *Writer) Snapshot(s Snapshot) {
	w.Record(SnapshotRecord, appendBytes(appendVarints(nil, 1, s.Index, s.Term), 3, s.ConfState))
}

// Entry adds an entry from its fields, and not from Raw.
func (w *Writer) Entry(e Entry) {
	var data []byte
	if e.Type != NormalEntry || !e.TypeOmitted {
		data = appendVarints(data, 1, uint64(e.Type))
	}
	w.Record(EntryRecord, appendBytes(appendVarints(data, 2, e.Term, e.Index), 4, e.Data))
}

// CRC returns the value that the next segment begins with.
func (w *Writer) CRC() uint32 { return w.encoder.CRC }

// Err returns the first error.
func (w *Writer) Err() error { return w.err }

// appendVarints adds fields with consecutive numbers.
func appendVarints(data []byte, first protowire.Number, values ...uint64) []byte {
	for i, value := range values {
		data = protowire.AppendTag(data, first+protowire.Number(i), protowire.VarintType)
		data = protowire.AppendVarint(data, value)
	}
	return data
}

// appendBytes adds a field, unless its value is nil.
func appendBytes(data []byte, number protowire.Number, value []byte) []byte {
	if value == nil {
		return data
	}
	return protowire.AppendBytes(protowire.AppendTag(data, number, protowire.BytesType), value)
}
