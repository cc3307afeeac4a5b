package wire

import (
	"bytes"
	"errors"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"pgregory.net/rapid"
)

func TestFieldsReadAsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := protowire.Number(rapid.Int32Range(1, int32(protowire.MaxValidNumber)).Draw(t, "number"))
		integer, data := rapid.Int64().Draw(t, "integer"), rapid.SliceOf(rapid.Byte()).Draw(t, "data")
		message := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(integer))
		message = protowire.AppendFixed64(protowire.AppendTag(message, 2, protowire.Fixed64Type), 7)
		message = protowire.AppendBytes(protowire.AppendTag(message, 3, protowire.BytesType), data)

		f := Over(message)
		ok := f.Next() && f.Number == number && f.AsInt() == integer &&
			f.Next() && f.Number == 2 &&
			f.Next() && f.Number == 3 && bytes.Equal(f.AsBytes(), data) &&
			!f.Next() && f.Err() == nil
		if !ok {
			t.Fatalf("stopped at %+v", f)
		}
	})
}

func TestAcceptsWhatProtobufAccepts(t *testing.T) {
	likely := rapid.OneOf(rapid.ByteRange(0, 16), rapid.Byte())
	rapid.Check(t, func(t *rapid.T) {
		message := rapid.SliceOfN(likely, 0, 8).Draw(t, "message")
		f, fields := Over(message), 0
		for f.Next() {
			fields++
		}
		if want := proto.Unmarshal(message, &emptypb.Empty{}); (f.Err() == nil) != (want == nil) {
			t.Fatalf("got %v after %d fields, protobuf says %v", f.Err(), fields, want)
		}
	})
}

func TestWrongTypeStopsTheCursor(t *testing.T) {
	integers, blobs := Over([]byte("\x08\x01\x08\x01")), Over([]byte("\x0a\x00\x0a\x00"))
	integers.Next()
	integers.AsBytes()
	blobs.Next()
	blobs.AsUint()
	for _, f := range []Fields{integers, blobs} {
		if f.Next() || !errors.Is(f.Err(), ErrMalformed) {
			t.Errorf("the cursor goes on: %+v", f)
		}
	}
}
