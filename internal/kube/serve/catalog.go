package serve

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/export"
	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// Moment is what a server shows. It is not safe for concurrent use.
type Moment struct {
	Store    *inspect.Store
	Revision int64
	// Live are the keys at that revision, in order.
	Live  []*inspect.Key
	Roots kube.Roots
	Keys  *object.Keys
	// Time is what ages count to. If it is zero, the last renewal of a Lease stands in.
	Time time.Time

	// stored has each resource's objects, by its name in the keys.
	stored    map[string][]storedObject
	resources []resource
}

type storedObject struct {
	namespace, name string
	key             *inspect.Key
}

// resource is one at one version.
type resource struct {
	metav1.APIResource
	// storedAs is its name in the keys.
	storedAs string
	// isRelabelled is set if its versions differ only in name.
	isRelabelled bool
	table        table
}

// ErrNoObjects is for a db that no API server has written to.
var ErrNoObjects = errors.New("there are no Kubernetes objects at that moment")

// index sorts the keys into resources: the usual ones, those of the stored definitions, and any other that has an object.
func (m *Moment) index() error {
	m.stored = map[string][]storedObject{}
	var folders []string
	for _, key := range m.Live {
		parsed, isObject := m.Roots.Parse(key.Name)
		if !isObject || slices.Contains(kube.ServerRecords(), parsed.Resource) {
			continue
		}
		if m.stored[parsed.Resource] == nil {
			folders = append(folders, parsed.Resource)
		}
		m.stored[parsed.Resource] = append(m.stored[parsed.Resource], storedObject{parsed.Namespace, parsed.Name, key})
	}
	if len(folders) == 0 {
		return ErrNoObjects
	}
	for _, r := range usualResources() {
		if kind := m.storedKind(r.storedAs); kind != nil && kind.Kind == r.Kind && r.Kind != definitionKind {
			r.Group, r.Version = kind.GroupVersionKind().Group, kind.GroupVersionKind().Version
		}
		m.resources = append(m.resources, r)
	}
	for _, stored := range m.stored[kube.Definitions] {
		var d definition
		if o, err := m.read(stored); err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &d) == nil {
			m.resources = append(m.resources, d.resources()...)
		}
	}
	for _, folder := range folders {
		m.addUnlessKnown(folder)
	}
	m.Time = cmp.Or(m.Time, m.lastRenewal(), time.Now())
	return nil
}

func (m *Moment) addUnlessKnown(folder string) {
	if slices.ContainsFunc(m.resources, func(r resource) bool { return r.storedAs == folder }) {
		return
	}
	if stored := m.storedKind(folder); stored != nil {
		kind := stored.GroupVersionKind()
		plural, _, _ := strings.Cut(folder, ".")
		named := metav1.APIResource{Name: plural, Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespaced: m.stored[folder][0].namespace != ""}
		m.resources = append(m.resources, resource{APIResource: named, storedAs: folder, table: plainTable})
	}
}

// storedKind returns the type of the first object in a folder that can be read, or nil.
func (m *Moment) storedKind(folder string) *metav1.PartialObjectMetadata {
	const mostTried = 100
	for _, stored := range m.stored[folder][:min(len(m.stored[folder]), mostTried)] {
		if metadata := object.Metadata(m.plainValue(stored)); metadata != nil {
			return metadata
		}
	}
	return nil
}

// lastRenewal asks only the control plane's Leases, as any node may have a wrong clock.
func (m *Moment) lastRenewal() (last time.Time) {
	for _, lease := range m.stored["leases"] {
		if lease.namespace != metav1.NamespaceSystem {
			continue
		}
		if _, at, ok := object.Renewal(m.plainValue(lease)); ok && at.After(last) {
			last = at
		}
	}
	return last
}

// plainValue is nil for one that cannot be read. A request for that object reports why.
func (m *Moment) plainValue(stored storedObject) []byte {
	value, _ := m.Store.Read(stored.key)
	value, _ = m.Keys.Decrypt([]byte(stored.key.Name), value)
	return value
}

func (m *Moment) read(stored storedObject) (*object.Object, error) {
	value, err := m.Store.Read(stored.key)
	if err != nil {
		return nil, err
	}
	o, err := m.Keys.Decode([]byte(stored.key.Name), value)
	if err != nil {
		return nil, err
	}
	o.SetResourceVersion(resourceVersion(stored.key.ModRevision))
	completeAsRead(o)
	return o, nil
}

// completeAsRead adds what an API server does not store, but shows.
func completeAsRead(o *object.Object) {
	switch o.GroupVersionKind().GroupKind().String() {
	case definitionKind + ".apiextensions.k8s.io":
		export.UpgradeDefinition(o)
	case "PersistentVolumeClaim":
		if phase, _, _ := unstructured.NestedString(o.Object, "status", "phase"); phase == "" {
			_ = unstructured.SetNestedField(o.Object, "Pending", "status", "phase") // a claim's status is a map
		}
	case "StatefulSet.apps":
		found, _, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "volumeClaimTemplates")
		templates, _ := found.([]any)
		for _, template := range templates {
			if claim, ok := template.(map[string]any); ok {
				claim["apiVersion"], claim["kind"] = "v1", "PersistentVolumeClaim"
			}
		}
	}
}
