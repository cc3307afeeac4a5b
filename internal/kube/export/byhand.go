package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

// byHand says what an object will lack once it is applied, or is empty.
func byHand(o *object.Object) string {
	version, kind := o.GroupVersionKind(), kindOf(o)
	isBuiltIn := !strings.Contains(version.Group, ".") || strings.HasSuffix(version.Group, ".k8s.io")
	isStable := !strings.ContainsAny(version.Version, "ab")
	switch {
	case kind == "Service" && stringAt(o, "spec", "type") == "LoadBalancer":
		return "its load balancer is made anew, perhaps at another address"
	case kind == "Service" && len(o.GetManagedFields()) == 0 && stringAt(o, "spec", "clusterIP") != "None":
		return "nothing says who chose its addresses, so it gets a new cluster IP and keeps any node port"
	case kind == "Secret" && stringAt(o, "type") == "kubernetes.io/service-account-token":
		return "it gets a new token, and the old one no longer works"
	case isBuiltIn && !isStable && version.Kind != "CustomResourceDefinition":
		return "a newer cluster may not serve " + o.GetAPIVersion()
	case len(o.GetOwnerReferences()) > 0:
		return "it has no owner any more, unless its controller adopts it"
	}
	return ""
}

func (r *Result) noteWorkLeft() {
	const shown = 5
	names := map[string][]string{}
	for _, m := range r.Manifests {
		if work := m.traits.byHand; work != "" {
			names[work] = append(names[work], text.Word(m.Kind+"/"+m.traits.name.Name))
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
