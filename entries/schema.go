package entries

import (
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/versionpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/etcdmend/etcdmend/internal/release"
)

// message and field are etcd's descriptors, with their version annotations,
// flattened so that a request can be checked and printed straight off the wire.
type message struct {
	low  [16]*field // by number: the common case, without hashing
	high map[protowire.Number]*field
	all  []*field
}

type field struct {
	name     string
	fullName string
	number   protowire.Number
	kind     protoreflect.Kind
	wireType protowire.Type
	repeated bool
	message  *message
	since    release.Version
	values   map[uint64]enumValue
}

type enumValue struct {
	name  string
	since release.Version
}

func (m *message) field(number protowire.Number) *field {
	if int(number) < len(m.low) {
		return m.low[number]
	}
	return m.high[number]
}

var requestSchema = sync.OnceValue(func() *message {
	descriptor := (*etcdserverpb.InternalRaftRequest)(nil).ProtoReflect().Descriptor()
	return flatten(descriptor, map[protoreflect.FullName]*message{})
})

func flatten(descriptor protoreflect.MessageDescriptor, done map[protoreflect.FullName]*message) *message {
	if m := done[descriptor.FullName()]; m != nil {
		return m
	}
	m := &message{high: map[protowire.Number]*field{}}
	done[descriptor.FullName()] = m
	for i := range descriptor.Fields().Len() {
		f := flattenField(descriptor.Fields().Get(i), done)
		m.all = append(m.all, f)
		if int(f.number) < len(m.low) {
			m.low[f.number] = f
		} else {
			m.high[f.number] = f
		}
	}
	return m
}

func flattenField(d protoreflect.FieldDescriptor, done map[protoreflect.FullName]*message) *field {
	f := &field{
		name: string(d.Name()), fullName: string(d.Parent().Name() + "." + d.Name()),
		number: d.Number(), kind: d.Kind(), repeated: d.IsList(), wireType: protowire.VarintType,
		since: annotation(d.Options(), versionpb.E_EtcdVersionField),
	}
	switch d.Kind() {
	case protoreflect.MessageKind:
		f.wireType = protowire.BytesType
		f.message = flatten(d.Message(), done)
		f.since = release.Max(f.since, annotation(d.Message().Options(), versionpb.E_EtcdVersionMsg))
	case protoreflect.StringKind, protoreflect.BytesKind:
		f.wireType = protowire.BytesType
	case protoreflect.EnumKind:
		f.values = map[uint64]enumValue{}
		for i := range d.Enum().Values().Len() {
			v := d.Enum().Values().Get(i)
			f.values[uint64(v.Number())] = enumValue{string(v.Name()), annotation(v.Options(), versionpb.E_EtcdVersionEnumValue)}
		}
	default:
	}
	return f
}

func annotation(options proto.Message, extension protoreflect.ExtensionType) release.Version {
	text, _ := proto.GetExtension(options, extension).(string)
	if strings.Count(text, ".") == 1 {
		text += ".0"
	}
	version, _ := release.ParseVersion(text) // none where there is no annotation
	return version
}

// Kinds lists every kind of entry.
func Kinds() []Kind {
	kinds := []Kind{ConfChange, Empty, V2, Unknown}
	for _, f := range requestSchema().all {
		if f.number != idField && f.number != headerField {
			kinds = append(kinds, Kind(f.name))
		}
	}
	slices.Sort(kinds)
	return kinds
}
