package export

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// serverMetadata is what an API server sets. Owner references are among it
// because they name UIDs: an owner that is made again has a new one, and the
// garbage collector deletes an object whose owners are gone.
var serverMetadata = []string{
	"uid", "resourceVersion", "selfLink", "generation", "creationTimestamp", "managedFields",
	"deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences",
}

// staleAnnotations describe the object's former life.
var staleAnnotations = []string{
	"kubectl.kubernetes.io/last-applied-configuration",
	"deployment.kubernetes.io/revision",
	"kubernetes.io/service-account.uid",
	"pv.kubernetes.io/bind-completed",
	"pv.kubernetes.io/bound-by-controller",
	"volume.kubernetes.io/selected-node",
}

// deletionFinalizers are added by a delete request, or for a Job that is gone.
var deletionFinalizers = []string{"foregroundDeletion", "orphan", "batch.kubernetes.io/job-tracking"}

// kindOf names a type without its version, as in "Pod" or "Job.batch".
func kindOf(o *object.Object) string { return o.GroupVersionKind().GroupKind().String() }

// toManifest strips an object down to what a user would apply.
func toManifest(o *object.Object) {
	delete(o.Object, "status")
	remove(o.Object, []string{"metadata"}, serverMetadata...)
	remove(o.Object, []string{"metadata", "annotations"}, staleAnnotations...)
	finalizers := slices.DeleteFunc(o.GetFinalizers(), func(name string) bool { return slices.Contains(deletionFinalizers, name) })
	if len(finalizers) == 0 {
		finalizers = nil
	}
	o.SetFinalizers(finalizers)

	spec := []string{"spec"}
	switch kindOf(o) {
	case "Namespace":
		remove(o.Object, spec, "finalizers")
	case "Pod":
		remove(o.Object, spec, "nodeName", "ephemeralContainers", "priority")
	case "PersistentVolume":
		remove(o.Object, []string{"spec", "claimRef"}, "uid", "resourceVersion")
	case "Secret":
		// The token names the old account's UID. An empty one is filled in anew.
		if stringAt(o, "type") == "kubernetes.io/service-account-token" {
			delete(o.Object, "data")
		}
	case "Job.batch":
		removeGeneratedSelector(o)
	case "CustomResourceDefinition.apiextensions.k8s.io":
		UpgradeDefinition(o)
	}
}

// removeGeneratedSelector drops what holds a Job's old UID, for which a create is refused.
func removeGeneratedSelector(job *object.Object) {
	if manual, _, _ := unstructured.NestedBool(job.Object, "spec", "manualSelector"); manual {
		return
	}
	remove(job.Object, []string{"spec"}, "selector")
	for _, labels := range [][]string{{"metadata", "labels"}, {"spec", "template", "metadata", "labels"}} {
		remove(job.Object, labels, "controller-uid", "batch.kubernetes.io/controller-uid")
	}
}

// remove deletes fields of the map at path, and the map too if that empties it.
func remove(content map[string]any, path []string, fields ...string) {
	parent := mapAt(content, path...)
	for _, field := range fields {
		delete(parent, field)
	}
	if parent != nil && len(parent) == 0 {
		unstructured.RemoveNestedField(content, path...)
	}
}

// mapAt returns the map at path itself, not a copy, or nil.
func mapAt(content map[string]any, path ...string) map[string]any {
	for _, field := range path {
		content, _ = content[field].(map[string]any)
	}
	return content
}

// mapsIn returns the maps of a list.
func mapsIn(list any) (found []map[string]any) {
	items, _ := list.([]any)
	for _, item := range items {
		if item, ok := item.(map[string]any); ok {
			found = append(found, item)
		}
	}
	return found
}

func stringAt(o *object.Object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}
