package entries

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	upstream "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
	"github.com/etcdmend/etcdmend/wal"
)

const secret = "s3cr3t"

// fill sets random fields of a message. Whatever sounds like a credential holds secret.
func fill(t *rapid.T, m protoreflect.Message, depth int) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch d := fields.Get(i); {
		case d.Name() == "ver":
			m.Set(d, protoreflect.ValueOfString("3.5.0"))
		case depth > 6 || !rapid.Bool().Draw(t, string(d.Name())):
		case d.IsList():
			list := m.Mutable(d).List()
			for range rapid.IntRange(1, 3).Draw(t, "length") {
				list.Append(drawValue(t, d, list.NewElement(), depth))
			}
		default:
			m.Set(d, drawValue(t, d, m.NewField(d), depth))
		}
	}
}

func drawValue(t *rapid.T, d protoreflect.FieldDescriptor, zero protoreflect.Value, depth int) protoreflect.Value {
	name := strings.ToLower(string(d.Name()))
	switch d.Kind() {
	case protoreflect.MessageKind:
		fill(t, zero.Message(), depth+1)
		return zero
	case protoreflect.StringKind:
		if strings.Contains(name, "password") || strings.Contains(name, "token") {
			return protoreflect.ValueOf(secret)
		}
		return protoreflect.ValueOf(rapid.String().Draw(t, name))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf(rapid.SliceOf(rapid.Byte()).Draw(t, name))
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(rapid.IntRange(0, d.Enum().Values().Len()-1).Draw(t, name)))
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(true)
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(rapid.Uint64().Draw(t, name))
	default:
		return protoreflect.ValueOf(rapid.Int64().Draw(t, name))
	}
}

func TestEveryKindOfRequest(t *testing.T) {
	fields := new(pb.InternalRaftRequest).ProtoReflect().Descriptor().Fields()
	for _, kind := range Kinds() {
		d := fields.ByName(protoreflect.Name(kind))
		if d == nil {
			continue
		}
		t.Run(string(kind), rapid.MakeCheck(func(t *rapid.T) {
			want := request(t, `header {ID: 1 username: "ann"}`)
			fill(t, want.ProtoReflect().Mutable(d).Message(), 0)
			data := marshal(t, want)
			e := decode(data)

			equal(t, "kind, user and problems", []any{e.Kind, string(e.User), e.Reason, e.Malformed, e.InvalidUTF8}, []any{kind, "ann", "", false, false})
			if !proto.Equal(e.Request(), want) {
				t.Fatalf("got request %v, want %v", e.Request(), want)
			}
			equal(t, "ops", opsOf(e), opsOfRequest(want))
			checkJSON(t, e)
			if shown := string(e.AppendJSON(nil, true)); strings.Contains(shown, secret) {
				t.Fatalf("a credential shows in %s", shown)
			}
			// Upstream does not look inside a txn's lists.
			if needs := upstream.MinimalEtcdVersion([]*raftpb.Entry{{Data: data}}); kind != Txn {
				equal(t, "needs", e.Needs.Version.String(), needs.String())
			}
		}))
	}
}

func checkJSON(t rapid.TB, e *Entry) {
	for _, values := range []bool{false, true} {
		if shown := e.AppendJSON(nil, values); !json.Valid(shown) || shown[0] != '{' {
			t.Fatalf("not a JSON object: %s", shown)
		}
	}
}

func TestNeeds(t *testing.T) {
	tests := []struct {
		request          string
		minor, kindMinor int
		field            string
	}{
		{`put {key: "k"}`, 0, 0, ""},
		{`put {prev_kv: true ignore_lease: true}`, 2, 0, "PutRequest.ignore_lease"},
		{`header {ID: 1 auth_revision: 4} put {}`, 1, 0, "RequestHeader.auth_revision"},
		{`txn {compare {result: NOT_EQUAL}}`, 1, 0, "Compare.result"},
		{`txn {compare {target: LEASE}}`, 3, 0, "Compare.target"},
		{`txn {failure {request_txn {}}}`, 3, 0, "RequestOp.request_txn"},
		{`alarm {alarm: CORRUPT}`, 3, 0, "AlarmRequest.alarm"},
		{`lease_checkpoint {}`, 4, 4, "InternalRaftRequest.lease_checkpoint"},
		{`auth_status {}`, 5, 5, "InternalRaftRequest.auth_status"},
		{`auth_user_add {hashedPassword: "x"}`, 5, 0, "AuthUserAddRequest.hashedPassword"},
		{`cluster_version_set {ver: "3.7.0"}`, 5, 5, "InternalRaftRequest.cluster_version_set"},
		{`downgrade_version_test {}`, 6, 6, "InternalRaftRequest.downgrade_version_test"},
	}
	for _, test := range tests {
		e := decode(v3(t, test.request))
		equal(t, test.request, e.Needs, Requirement{release.V(test.minor, 0), test.field})
		equal(t, "kind of "+test.request, e.KindNeeds(), release.V(test.kindMinor, 0))
	}
}

func TestV2Translation(t *testing.T) {
	tests := []struct {
		data []byte
		kind Kind
		want string
	}{
		{v2("PUT", "/0/version", "3.5.0"), ClusterVersionSet, `cluster_version_set {ver: "3.5.0"}`},
		{withID(lengthDelimited(wrappedV2, v2("PUT", "/0/version", "3.0.0"))), ClusterVersionSet, `cluster_version_set {ver: "3.0.0"}`},
		{
			v2("PUT", "/0/members/fffffffffffffffe/attributes", `{"name":"one","clientURLs":["http://a","http://b"]}`), ClusterMemberAttrSet,
			`cluster_member_attr_set {member_ID: 0xfffffffffffffffe member_attributes {name: "one" client_urls: ["http://a", "http://b"]}}`,
		},
	}
	for _, test := range tests {
		e := decode(test.data)
		equal(t, "request", e.Request(), request(t, test.want))
		equal(t, "kind and method", []any{e.Kind, e.V2.Method}, []any{test.kind, "PUT"})
		equal(t, "needs", []release.Version{e.Needs.Version, e.KindNeeds()}, []release.Version{release.V(0, 0), release.V(0, 0)})
	}
}

func TestClusterVersion(t *testing.T) {
	equal(t, "v2", decode(v2("PUT", "/0/version", "3.4.0")).ClusterVersion(), release.V(4, 0))
	equal(t, "v3", decode(v3(t, `cluster_version_set {ver: "3.6.0"}`)).ClusterVersion(), release.V(6, 0))
	equal(t, "a put", decode(v3(t, `put {key: "3.6.0"}`)).ClusterVersion(), release.Version{})
}

func nestedTxn(depth int) []byte {
	var txn []byte
	for range depth {
		txn = lengthDelimited(2, lengthDelimited(4, txn))
	}
	return withID(lengthDelimited(6, txn))
}

func TestEntriesWithoutARequest(t *testing.T) {
	tests := []struct {
		entry     *Entry
		kind      Kind
		malformed bool
		reason    string
	}{
		{decode(nil), Empty, false, ""},
		{decode(v2("SYNC", "", "")), V2, false, "v3 form"},
		{decode(v2("QGET", "/0/version", "")), V2, false, "v3 form"},
		{decode(v2("PUT", "/1/x/version", "3.5.0")), V2, false, "v3 form"},
		{decode(v2("PUT", "/0/members/11112222333344445/attributes", "{}")), V2, false, "v3 form"},
		{decode(v2("PUT", "/0/version", "three")), V2, true, "not a version"},
		{decode(v2("PUT", "/0/members/a1/attributes", "{")), V2, true, "JSON"},
		{decode(v2("PATCH", "/1/x", "")), Unknown, true, "neither a v3 nor a v2"},
		{decode(withID(lengthDelimited(5000, ""))), Unknown, false, "request type 5000"},
		{decode(withID()), Unknown, false, "no request"},
		{decode(lengthDelimited(4, "")), Unknown, true, "neither ID nor header"},
		{decode([]byte("\xff\xff")), Unknown, true, "malformed"},
		{decode(withID(lengthDelimited(4, "\x0a\x05k"))), Unknown, true, "malformed"},
		{decode(withID(lengthDelimited(4, "\x08\x01"))), Unknown, true, "PutRequest.key has wire type 0"},
		{decode(v3(t, `cluster_version_set {ver: "3.6"}`)), Unknown, true, "not a version"},
		{decode(nestedTxn(maxNesting / 2)), Unknown, true, "nested"},
		{decodeAs(wal.ConfChangeV2Entry, nil), Unknown, true, "simple conf changes"},
		{decodeAs(wal.ConfChangeEntry, []byte("\xff")), Unknown, true, "conf change"},
		{decodeAs(wal.ConfChangeEntry, confChange(t, 9, "")), Unknown, true, "unknown type 9"},
		{decodeAs(wal.ConfChangeEntry, confChange(t, raftpb.ConfChangeAddNode, "")), Unknown, true, "not a member"},
		{decodeAs(wal.ConfChangeEntry, confChange(t, raftpb.ConfChangeAddNode, `{"id":2}`)), Unknown, true, "context is for 2"},
	}
	for i, test := range tests {
		e := test.entry
		reasonFits := strings.Contains(e.Reason, test.reason) && (e.Reason == "") == (test.reason == "")
		if e.Kind != test.kind || e.Malformed != test.malformed || !reasonFits {
			t.Errorf("case %d: got kind %s, malformed %v, reason %q", i, e.Kind, e.Malformed, e.Reason)
		}
		equal(t, "ops", opsOf(e), nil)
		checkJSON(t, e)
	}
}

func TestWhatOlderReleasesAccept(t *testing.T) {
	newerField := decode(withID(lengthDelimited(4, slices.Concat(lengthDelimited(1, "k"), lengthDelimited(99, "new")))))
	equal(t, "put with a newer field", string(newerField.AppendJSON(nil, true)), `{"key":"k"}`)

	badName := decode(withID(lengthDelimited(1200, lengthDelimited(1, "\xff"))))
	equal(t, "role that is not UTF-8", []any{badName.Kind, badName.InvalidUTF8, badName.Malformed}, []any{Kind("auth_role_add"), true, false})
}

func TestConfChanges(t *testing.T) {
	const member = `{"id":161,"name":"one","peerURLs":["http://a"]}`
	full := func(kind ChangeType) MemberChange {
		return MemberChange{Type: kind, MemberID: 0xa1, Name: "one", PeerURLs: []string{"http://a"}}
	}
	tests := []struct {
		kind    raftpb.ConfChangeType
		context string
		want    MemberChange
	}{
		{raftpb.ConfChangeAddNode, member, full(AddMember)},
		{raftpb.ConfChangeAddLearnerNode, member, full(AddLearner)},
		{raftpb.ConfChangeUpdateNode, member, full(UpdateMember)},
		{raftpb.ConfChangeAddNode, `{"id":161,"isPromote":true}`, MemberChange{Type: PromoteMember, MemberID: 0xa1}},
		{raftpb.ConfChangeRemoveNode, "", MemberChange{Type: RemoveMember, MemberID: 0xa1}},
	}
	for _, test := range tests {
		e := decodeAs(wal.ConfChangeEntry, confChange(t, test.kind, test.context))
		equal(t, "kind", e.Kind, ConfChange)
		equal(t, "change", e.Change, &test.want)
	}
}

func TestNoAllocationPerRequest(t *testing.T) {
	raw := wal.Entry{Data: v3(t, `txn {compare {key: "k" mod_revision: 4} success {request_put {key: "k" value: "v"}}}`)}
	var e Entry
	var shown []byte
	var ops int
	allocations := testing.AllocsPerRun(10, func() {
		e.Decode(&raw)
		shown, ops = e.AppendJSON(shown[:0], true), 0
		e.Ops(func(Op) { ops++ })
	})
	equal(t, "ops", ops, 2)
	equal(t, "allocations", allocations, 0)
}

func FuzzEntry(f *testing.F) {
	for _, data := range [][]byte{
		v3(f, `put {key: "k" value: "\377" lease: 5}`),
		v3(f, `txn {compare {key: "a" range_end: "b" value: "v"} success {request_txn {failure {request_range {key: "r"}}}} failure {request_delete_range {key: "d"}}}`),
		v3(f, `auth_user_add {name: "ann" hashedPassword: "x" options {}}`),
		v3(f, `cluster_member_attr_set {member_ID: 1 member_attributes {client_urls: ["a", "b"]}}`),
		v2("PUT", "/0/version", "3.5.0"),
		withID(lengthDelimited(wrappedV2, v2("PUT", "/0/members/a1/attributes", `{"name":"one"}`))),
		nestedTxn(5),
	} {
		f.Add(byte(wal.NormalEntry), data)
	}
	f.Add(byte(wal.ConfChangeEntry), confChange(f, raftpb.ConfChangeAddNode, `{"id":161,"peerURLs":["a"]}`))

	kinds := Kinds()
	f.Fuzz(func(t *testing.T, kind byte, data []byte) {
		fuzzguard.Run(t, len(data), func() {
			e := decodeAs(wal.EntryType(kind%4), data)
			if !slices.Contains(kinds, e.Kind) || (e.Kind == Unknown || e.Kind == V2) != (e.Reason != "") {
				t.Fatalf("kind %q with reason %q", e.Kind, e.Reason)
			}
			checkJSON(t, e)
			if ops := opsOf(e); len(ops) > len(data) || e.Malformed && len(ops) > 0 {
				t.Fatalf("%d ops in an entry of kind %s", len(ops), e.Kind)
			}
			if e.field != nil && !e.InvalidUTF8 && e.Request() == nil {
				t.Fatalf("protobuf rejects this %s", e.Kind)
			}
		})
	})
}
