package object

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdmend/etcdmend/internal/wire"
)

// UnknownFields returns the protobuf fields outside the status that Decode had to drop, each as a
// path of numbers, such as "2.41". A later Kubernetes has added them, or an earlier one had them.
//
// The generated types skip such a field in silence. So the object is encoded
// again, and what the stored bytes have and the new ones lack is unknown.
func (o *Object) UnknownFields() ([]string, error) {
	if o.typed == nil {
		return nil, nil
	}
	again, err := o.typed.Marshal()
	if err != nil {
		return nil, err
	}
	status := statusField(o.typed)
	paths := slices.DeleteFunc(lacking(o.raw, again), func(path string) bool { return strings.HasPrefix(path, status+".") })
	return slices.Compact(slices.Sorted(slices.Values(paths))), nil
}

// statusField reads the number from a tag such as `protobuf:"bytes,3,opt,name=status"`.
func statusField(typed message) string {
	status, _ := reflect.TypeOf(typed).Elem().FieldByName("Status")
	_, rest, _ := strings.Cut(status.Tag.Get("protobuf"), ",")
	number, _, _ := strings.Cut(rest, ",")
	return number
}

func lacking(stored, again []byte) (paths []string) {
	if bytes.Equal(stored, again) {
		return nil
	}
	kept := map[protowire.Number][][]byte{}
	for fields := wire.Over(again); fields.Next(); {
		kept[fields.Number] = append(kept[fields.Number], fields.Bytes)
	}
	for fields := wire.Over(stored); fields.Next(); {
		// Kubernetes writes every string that is not set, such as the clusterName that it had until 1.24.
		isUnset := fields.Type == protowire.BytesType && len(fields.Bytes) == 0
		if same := kept[fields.Number]; len(same) > 0 {
			kept[fields.Number] = same[1:]
			for _, inner := range lacking(fields.Bytes, same[0]) {
				paths = append(paths, fmt.Sprintf("%d.%s", fields.Number, inner))
			}
		} else if !isUnset {
			paths = append(paths, fmt.Sprint(fields.Number))
		}
	}
	return paths
}
