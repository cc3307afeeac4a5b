package entries

import (
	"slices"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	"github.com/etcdmend/etcdmend/wal"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t rapid.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), protocmp.Transform()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func marshal(t rapid.TB, m proto.Message) []byte {
	t.Helper()
	data, err := proto.Marshal(m)
	must(t, err)
	return data
}

// request parses the text format of an InternalRaftRequest, and gives it an ID.
func request(t rapid.TB, text string) *pb.InternalRaftRequest {
	t.Helper()
	var r pb.InternalRaftRequest
	must(t, prototext.Unmarshal([]byte(text), &r))
	if r.Header == nil {
		r.Header = &pb.RequestHeader{ID: 1}
	}
	return &r
}

func v3(t rapid.TB, text string) []byte { return marshal(t, request(t, text)) }

// v2 encodes a v2 request as etcd 3.5 does, with every option present and zero.
func v2(method, path, value string) []byte {
	data := slices.Concat([]byte{8, 1}, lengthDelimited(2, method), lengthDelimited(3, path), lengthDelimited(4, value), []byte{5 << 3, 0}, lengthDelimited(6, ""))
	for _, number := range []protowire.Number{7, 9, 10, 11, 12, 13, 14, 15, 16} {
		data = append(protowire.AppendTag(data, number, protowire.VarintType), 0)
	}
	return data
}

func lengthDelimited[T string | []byte](number protowire.Number, value T) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte(value))
}

// withID makes a request of raw fields.
func withID(fields ...[]byte) []byte { return append([]byte{8, 1}, slices.Concat(fields...)...) }

func confChange(t rapid.TB, kind raftpb.ConfChangeType, context string) []byte {
	return marshal(t, &raftpb.ConfChange{Type: &kind, NodeId: new(uint64(0xa1)), Context: []byte(context)})
}

func decodeAs(kind wal.EntryType, data []byte) *Entry {
	var e Entry
	e.Decode(&wal.Entry{Index: 1, Term: 1, Type: kind, Data: data})
	return &e
}

func decode(data []byte) *Entry { return decodeAs(wal.NormalEntry, data) }
