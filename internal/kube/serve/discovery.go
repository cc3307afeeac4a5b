package serve

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

var readVerbs = []string{"get", "list", "watch"}

func (r *resource) groupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: r.Group, Version: r.Version}
}

// groups puts the built-in ones first, as a client gives a name that two have to the first.
func (m *Moment) groups() *metav1.APIGroupList {
	list := &metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}}
	for _, r := range m.resources {
		if r.Group == "" {
			continue
		}
		place := slices.IndexFunc(list.Groups, func(g metav1.APIGroup) bool { return g.Name == r.Group })
		if place < 0 {
			place, list.Groups = len(list.Groups), append(list.Groups, metav1.APIGroup{Name: r.Group})
		}
		group, served := &list.Groups[place], metav1.GroupVersionForDiscovery{GroupVersion: r.groupVersion().String(), Version: r.Version}
		if !slices.Contains(group.Versions, served) {
			group.Versions = append(group.Versions, served)
		}
		group.PreferredVersion = slices.MaxFunc(group.Versions, func(a, b metav1.GroupVersionForDiscovery) int {
			return version.CompareKubeAwareVersionStrings(a.Version, b.Version)
		})
	}
	return list
}

func (m *Moment) resourcesOf(wanted schema.GroupVersion) *metav1.APIResourceList {
	list := &metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: wanted.String()}
	for _, r := range m.resources {
		if r.groupVersion() == wanted {
			r.Group, r.Version, r.Verbs, r.SingularName = "", "", readVerbs, cmp.Or(r.SingularName, strings.ToLower(r.Kind))
			list.APIResources = append(list.APIResources, r.APIResource)
		}
	}
	return list
}

func (m *Moment) resourceNamed(name schema.GroupVersionResource) *resource {
	for i, r := range m.resources {
		if r.groupVersion().WithResource(r.Name) == name {
			return &m.resources[i]
		}
	}
	return nil
}
