package entries

import (
	"path"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/wire"
)

// AppendJSON appends the request as a JSON object, with the field names of
// etcd's API. Values appear as their sizes unless asked for. Passwords, their
// hashes and tokens never appear. Lease IDs are numbers, as in etcdctl's JSON.
func (e *Entry) AppendJSON(dst []byte, values bool) []byte {
	return e.appendRequest(dst, style{values: values})
}

// AppendReadable is AppendJSON with lease IDs in hex, as etcdctl shows them to people.
func (e *Entry) AppendReadable(dst []byte, values bool) []byte {
	return e.appendRequest(dst, style{values: values, hexLeases: true})
}

type style struct{ values, hexLeases bool }

func (e *Entry) appendRequest(dst []byte, s style) []byte {
	out := text.JSON{Buf: append(dst, '{')} // Open would put a comma after whatever dst holds
	switch {
	case e.Change != nil:
		appendChange(&out, e.Change)
	case e.field != nil:
		appendFields(&out, e.field.message, e.body, s)
	case e.V2 != nil:
		appendV2(&out, e.V2, s.values)
	}
	out.Close('}')
	return out.Buf
}

func appendChange(out *text.JSON, change *MemberChange) {
	out.Key("type").String(string(change.Type))
	out.Key("member_id").Hex(change.MemberID)
	if change.Name != "" {
		out.Key("name").String(change.Name)
	}
	if len(change.PeerURLs) > 0 {
		out.Key("peer_urls").Strings(text.URLs(change.PeerURLs))
	}
}

func appendV2(out *text.JSON, r *V2Request, values bool) {
	out.Key("method").String(r.Method)
	if r.Path != "" {
		out.Bytes("path", []byte(r.Path))
	}
	switch {
	case r.Value == "":
	case values && strings.HasPrefix(path.Clean(r.Path), "/1/"): // /2 holds password hashes
		out.Bytes("value", []byte(r.Value))
	default:
		out.Size("value", len(r.Value))
	}
}

func appendFields(out *text.JSON, schema *message, data []byte, s style) {
	var list *field // the repeated field whose array is open
	for f := wire.Over(data); f.Next(); {
		known := schema.field(f.Number)
		if known == nil {
			continue
		}
		if list != nil && known != list {
			out.Close(']')
			list = nil
		}
		if known.repeated && list == nil {
			out.Key(known.name).Open('[')
			list = known
		}
		appendField(out, known, &f, s)
	}
	if list != nil {
		out.Close(']')
	}
}

func appendField(out *text.JSON, known *field, f *wire.Fields, s style) {
	switch {
	case known.message != nil:
		if !known.repeated {
			out.Key(known.name)
		}
		out.Open('{')
		appendFields(out, known.message, f.Bytes, s)
		out.Close('}')
	case known.repeated: // of scalars, only URLs repeat
		out.String(text.NoUserinfo(string(f.Bytes)))
	case known.name == "password" || known.name == "hashedPassword" || known.name == "simple_token":
		out.Key(known.name).String("(hidden)")
	case known.name == "value" && !s.values:
		out.Size(known.name, len(f.Bytes))
	case known.kind == protoreflect.BytesKind || known.kind == protoreflect.StringKind:
		out.Bytes(known.name, f.Bytes)
	case known.name == "member_ID" || known.name == "memberID":
		out.Key("member_id").Hex(f.Uint)
	case s.hexLeases && (known.name == "lease" || known.name == "ID"): // in a request's body, an ID is a lease's
		out.Key(known.name).Hex(f.Uint)
	case known.kind == protoreflect.BoolKind:
		out.Key(known.name).Bool(f.Uint != 0)
	case known.kind == protoreflect.EnumKind && known.values[f.Uint].name != "":
		out.Key(known.name).String(known.values[f.Uint].name)
	default:
		out.Key(known.name).Int(int64(f.Uint))
	}
}
