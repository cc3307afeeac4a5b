// Package wire steps through the fields of a protobuf message without
// allocating, for the paths that touch every record of a large file.
package wire

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// ErrMalformed means the bytes are not a protobuf message.
var ErrMalformed = errors.New("malformed protobuf")

// Fields is a cursor over one message. The exported fields describe the field
// that Next last read.
type Fields struct {
	Number protowire.Number
	Type   protowire.Type
	Uint   uint64 // set for varint fields
	Bytes  []byte // set for length-delimited fields; aliases the message

	rest []byte
	bad  bool
}

// Over returns a cursor placed before the first field of message.
func Over(message []byte) Fields { return Fields{rest: message} }

// Next moves to the next field. It returns false at the end, or on bad bytes.
func (f *Fields) Next() bool {
	if len(f.rest) == 0 {
		return false
	}
	tag, rest, ok := uvarint(f.rest)
	if !ok || tag>>3 == 0 || tag>>3 > uint64(protowire.MaxValidNumber) {
		return f.fail()
	}
	f.Number, f.Type = protowire.DecodeTag(tag)
	switch f.Type {
	case protowire.VarintType:
		f.Bytes = nil
		if f.Uint, f.rest, ok = uvarint(rest); !ok {
			return f.fail()
		}
	case protowire.BytesType:
		var size uint64
		if size, rest, ok = uvarint(rest); !ok || size > uint64(len(rest)) {
			return f.fail()
		}
		f.Uint, f.Bytes, f.rest = 0, rest[:size:size], rest[size:]
	default:
		size := protowire.ConsumeFieldValue(f.Number, f.Type, rest)
		if size < 0 {
			return f.fail()
		}
		f.Uint, f.Bytes, f.rest = 0, nil, rest[size:]
	}
	return true
}

// AsUint returns the field as an integer, and fails the cursor if it is not one.
func (f *Fields) AsUint() uint64 {
	if f.Type != protowire.VarintType {
		f.fail()
	}
	return f.Uint
}

// AsInt is AsUint for int64 fields.
func (f *Fields) AsInt() int64 { return int64(f.AsUint()) }

// AsBytes returns the field's bytes, and fails the cursor if it has none.
func (f *Fields) AsBytes() []byte {
	if f.Type != protowire.BytesType {
		f.fail()
	}
	return f.Bytes
}

// Err reports whether the cursor stopped on bad bytes.
func (f *Fields) Err() error {
	if f.bad {
		return ErrMalformed
	}
	return nil
}

func (f *Fields) fail() bool {
	f.bad, f.rest = true, nil
	return false
}

func uvarint(b []byte) (value uint64, rest []byte, ok bool) {
	if len(b) > 0 && b[0] < 0x80 {
		return uint64(b[0]), b[1:], true
	}
	value, size := binary.Uvarint(b)
	if size <= 0 {
		return 0, nil, false
	}
	return value, b[size:], true
}
