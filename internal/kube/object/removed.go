package object

import (
	"maps"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// removed has the fields after the metadata of the stored types that k8s.io/api has dropped.
// An API server stored a HorizontalPodAutoscaler as v1 or v2, and never as a beta.
var removed = map[schema.GroupVersionKind]shape{
	{Group: "policy", Version: "v1beta1", Kind: "PodSecurityPolicy"}:     {2: nested("spec", podSecurityPolicy)},
	{Group: "extensions", Version: "v1beta1", Kind: "PodSecurityPolicy"}: {2: nested("spec", podSecurityPolicy)},
}

// sameAs has the dropped types whose fields a later version still has.
var sameAs = map[schema.GroupVersionKind]string{
	{Group: "batch", Version: "v2alpha1", Kind: "CronJob"}:                                           "v1beta1",
	{Group: "scheduling.k8s.io", Version: "v1alpha1", Kind: "PriorityClass"}:                         "v1beta1",
	{Group: "flowcontrol.apiserver.k8s.io", Version: "v1alpha1", Kind: "FlowSchema"}:                 "v1beta1",
	{Group: "flowcontrol.apiserver.k8s.io", Version: "v1alpha1", Kind: "PriorityLevelConfiguration"}: "v1beta1",
	{Group: "discovery.k8s.io", Version: "v1alpha1", Kind: "EndpointSlice"}:                          "v1beta1",
}

var (
	idRange  = shape{1: number("min"), 2: number("max")}
	strategy = shape{1: word("rule"), 2: list(nested("ranges", idRange))}

	podSecurityPolicy = shape{
		1: flag("privileged"), 2: list(word("defaultAddCapabilities")), 3: list(word("requiredDropCapabilities")),
		4: list(word("allowedCapabilities")), 5: list(word("volumes")), 6: flag("hostNetwork"), 7: list(nested("hostPorts", idRange)),
		8: flag("hostPID"), 9: flag("hostIPC"),
		10: nested("seLinux", shape{1: word("rule"), 2: nested("seLinuxOptions", shape{1: word("user"), 2: word("role"), 3: word("type"), 4: word("level")})}),
		11: nested("runAsUser", strategy), 12: nested("supplementalGroups", strategy), 13: nested("fsGroup", strategy),
		14: flag("readOnlyRootFilesystem"), 15: flag("defaultAllowPrivilegeEscalation"), 16: flag("allowPrivilegeEscalation"),
		17: list(nested("allowedHostPaths", shape{1: word("pathPrefix"), 2: flag("readOnly")})),
		18: list(nested("allowedFlexVolumes", shape{1: word("driver")})),
		19: list(word("allowedUnsafeSysctls")), 20: list(word("forbiddenSysctls")), 21: list(word("allowedProcMountTypes")),
		22: nested("runAsGroup", strategy), 23: list(nested("allowedCSIDrivers", shape{1: word("name")})),
		24: nested("runtimeClass", shape{1: list(word("allowedRuntimeClassNames")), 2: word("defaultRuntimeClassName")}),
	}
)

// shape is a protobuf message, by field number.
type shape map[protowire.Number]field

type field struct {
	name   string
	isList bool
	read   func(*wire.Fields) (any, error)
}

func word(name string) field {
	return field{name: name, read: func(f *wire.Fields) (any, error) { return string(f.AsBytes()), nil }}
}

func number(name string) field {
	return field{name: name, read: func(f *wire.Fields) (any, error) { return f.AsInt(), nil }}
}

func flag(name string) field {
	return field{name: name, read: func(f *wire.Fields) (any, error) { return f.AsUint() != 0, nil }}
}

func nested(name string, inner shape) field {
	return field{name: name, read: func(f *wire.Fields) (any, error) { return inner.decode(f.AsBytes()) }}
}

func list(item field) field {
	item.isList = true
	return item
}

func (s shape) decode(message []byte) (map[string]any, error) {
	content := map[string]any{}
	fields := wire.Over(message)
	for fields.Next() {
		f, known := s[fields.Number]
		if !known {
			continue
		}
		value, err := f.read(&fields)
		if err != nil {
			return nil, err
		}
		if earlier, _ := content[f.name].([]any); f.isList {
			value = append(earlier, value)
		}
		content[f.name] = value
	}
	return content, fields.Err()
}

// completeRemoved adds the rest to an object of which only the metadata was read, if its type is a removed one.
func (o *Object) completeRemoved(raw []byte) error {
	s, known := removed[o.GroupVersionKind()]
	if !known {
		return nil
	}
	rest, err := s.decode(raw)
	maps.Copy(o.Object, rest)
	o.Partial = false
	return err
}
