package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

// byHand says what an object will lack once it is applied.
func byHand(o *object.Object) (work []string) {
	version, kind := o.GroupVersionKind(), kindOf(o)
	isStable := !strings.ContainsAny(version.Version, "ab")
	switch {
	case kind == "Service" && stringAt(o, "spec", "type") == "LoadBalancer":
		work = append(work, "its load balancer is made anew, perhaps at another address")
	case kind == "Secret" && stringAt(o, "type") == "kubernetes.io/service-account-token":
		work = append(work, "it gets a new token, and the old one no longer works")
	case o.IsCustom() && len(mapAt(o.Object, "status")) > 0:
		work = append(work, "its status is left out, so its controller must work that out again")
	case !o.IsCustom() && !isStable && version.Kind != "CustomResourceDefinition":
		work = append(work, "a newer cluster may not serve "+o.GetAPIVersion())
	}
	if len(o.GetOwnerReferences()) > 0 {
		work = append(work, "it has no owner any more, unless its controller adopts it")
	}
	return work
}

// nameOf has the namespace too, unless the export is of just one.
func (r *Result) nameOf(m Manifest) string {
	name := text.Word(m.Kind + "/" + m.traits.name.Name)
	if namespace := m.traits.name.Namespace; namespace != "" && len(r.timeline.Namespaces) != 1 {
		name += " in " + text.Word(namespace)
	}
	return name
}

func (r *Result) noteOn(m Manifest, format string, args ...any) {
	r.ByHand = append(r.ByHand, r.nameOf(m)+": "+fmt.Sprintf(format, args...))
}

func (r *Result) noteWorkLeft() {
	const shown = 5
	names := map[string][]string{}
	for _, m := range r.Manifests {
		for _, work := range m.traits.byHand {
			names[work] = append(names[work], r.nameOf(m))
		}
	}
	for _, work := range slices.Sorted(maps.Keys(names)) {
		list := strings.Join(names[work][:min(len(names[work]), shown)], ", ")
		if more := len(names[work]) - shown; more > 0 {
			list += fmt.Sprintf(" and %d more", more)
		}
		r.ByHand = append(r.ByHand, list+": "+work)
	}
	for _, d := range r.Deletions {
		if !d.Finished {
			r.ByHand = append(r.ByHand, text.Word("Namespace/"+d.Namespace)+": it is still terminating in these files, and takes no new objects until it is gone")
		}
	}
}
