package audit

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// bookkeeping are the fields, labels and annotations that change by themselves, or with another.
var bookkeeping = []string{
	"resourceVersion", "generation", "managedFields", "finalizers", "ownerReferences", "nodeName",
	"kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision", "control-plane.alpha.kubernetes.io/leader",
}

// changesBetween names the fields in which two versions differ, but for their status. Either may be nil, and then there are none.
func changesBetween(before, after *object.Object) []string {
	if before == nil || after == nil {
		return nil
	}
	delete(before.Object, "status")
	delete(after.Object, "status")
	return slices.Compact(changesAt("", before.Object, after.Object))
}

// changesAt shows only numbers, flags and images, as any other value may be a secret.
func changesAt(name string, before, after any) (changes []string) {
	const mostNamed = 20
	old, _ := before.(map[string]any)
	current, _ := after.(map[string]any)
	oldItems, _ := before.([]any)
	items, _ := after.([]any)
	switch {
	case slices.Contains(bookkeeping, name) || reflect.DeepEqual(before, after):
	case old != nil || current != nil:
		for _, field := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(current))))) {
			if name == "data" || name == "binaryData" { // one of these may be called image too
				changes = append(changes, changesAt("data."+field, old[field], current[field])...)
			} else {
				changes = append(changes, changesAt(field, old[field], current[field])...)
			}
		}
	case len(items) > 0 && len(items) == len(oldItems):
		for i := range items {
			changes = append(changes, changesAt(name, oldItems[i], items[i])...)
		}
	case isShown(name, before) && isShown(name, after):
		changes = []string{fmt.Sprintf("%s %v to %v", name, before, after)}
	default:
		changes = []string{path.Base(name)} // an annotation needs no domain
	}
	return changes[:min(len(changes), mostNamed)]
}

func isShown(name string, value any) bool {
	switch value.(type) {
	case int64, bool:
		return !strings.HasPrefix(name, "data.")
	case string:
		return name == "image"
	}
	return false
}
