// Package wire steps through the fields of a protobuf message without
// allocating, for the paths that touch every record of a large file.
package wire

import (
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
	// EndsInZero is set for a varint that is 0, or longer than it need be.
	EndsInZero bool

	rest []byte
	bad  bool
}

// Over returns a cursor placed before the first field of message.
func Over(message []byte) Fields { return Fields{rest: message} }

// Next moves to the next field. It returns false at the end, or on bad bytes.
func (f *Fields) Next() bool {
	b := f.rest
	if len(b) == 0 {
		return false
	}
	tag, at := uvarint(b, 0)
	if at == 0 || tag>>3 == 0 || tag>>3 > uint64(protowire.MaxValidNumber) {
		return f.fail()
	}
	f.Number, f.Type = protowire.Number(tag>>3), protowire.Type(tag&7)
	if f.Type != protowire.VarintType && f.Type != protowire.BytesType {
		return f.skip(b[at:])
	}
	value, at := uvarint(b, at)
	switch rest := b[at:]; {
	case at == 0:
		return f.fail()
	case f.Type == protowire.VarintType:
		f.Uint, f.Bytes, f.rest, f.EndsInZero = value, nil, rest, b[at-1] == 0
	case value > uint64(len(rest)):
		return f.fail()
	default:
		f.Uint, f.Bytes, f.rest = 0, rest[:value:value], rest[value:]
	}
	return true
}

// skip passes over the value of a type that etcd does not use.
func (f *Fields) skip(rest []byte) bool {
	size := protowire.ConsumeFieldValue(f.Number, f.Type, rest)
	if size < 0 {
		return f.fail()
	}
	f.Uint, f.Bytes, f.rest = 0, nil, rest[size:]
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

// uvarint reads at an offset, and returns the next one, or 0 for bad bytes.
// Unlike binary.Uvarint with its checks around it, it is small enough to inline.
func uvarint(b []byte, at int) (value uint64, next int) {
	for shift := uint(0); at < len(b); shift += 7 {
		c := b[at]
		if shift == 63 && c > 1 {
			break
		}
		value |= uint64(c&0x7f) << (shift & 63)
		at++
		if c < 0x80 {
			return value, at
		}
	}
	return 0, 0
}
