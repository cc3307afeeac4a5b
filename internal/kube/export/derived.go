package export

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// Reason is why an object is better not applied again.
type Reason string

// The reasons.
const (
	Transient Reason = "the cluster's own record"
	Remade    Reason = "a controller made it"
	Finished  Reason = "it had finished, and would run again"
	NoObject  Reason = "it is no Kubernetes object"
)

var transientResources = append(kube.ServerRecords(), "events", "leases", "ipaddresses")

// remadeKinds hold nothing that their controller lacks. A Secret or a claim with
// a controller may well do, so those are exported.
var remadeKinds = []string{"Pod", "ReplicaSet.apps", "ControllerRevision.apps", "Job.batch", "EndpointSlice.discovery.k8s.io"}

// reasonByKey needs no value, so such an object is not missed when it has none.
func reasonByKey(key kube.Key) Reason {
	switch {
	case slices.Contains(transientResources, key.Resource):
		return Transient
	case key.Resource == "configmaps" && key.Name == "kube-root-ca.crt":
		return Remade
	}
	return ""
}

// controllers are the objects of an export that make others.
type controllers struct {
	uids map[types.UID]bool
	// selecting are the Services with a selector, whose Endpoints are made for them.
	selecting map[types.NamespacedName]bool
}

func controllersAmong(manifests []Manifest) controllers {
	c := controllers{map[types.UID]bool{}, map[types.NamespacedName]bool{}}
	for _, m := range manifests {
		c.uids[m.traits.uid] = true
		if m.traits.selects {
			c.selecting[m.traits.name] = true
		}
	}
	return c
}

func (c controllers) reasonFor(t traits) Reason {
	hasItsController := t.controller != "" && c.uids[t.controller]
	if hasItsController || (t.kind == "Endpoints" && c.selecting[t.name]) {
		return Remade
	}
	return t.reason
}

func ownReason(o *object.Object) Reason {
	switch kind := kindOf(o); {
	case kind == "ServiceAccount" && isUntouchedDefault(o):
		return Remade
	case kind == "Pod" && slices.Contains([]string{"Succeeded", "Failed"}, stringAt(o, "status", "phase")):
		return Finished
	case kind == "Job.batch" && slices.ContainsFunc(mapsIn(mapAt(o.Object, "status")["conditions"]), endsJob):
		return Finished
	}
	return ""
}

// isUntouchedDefault finds the account that every new namespace gets. Applying
// it races with the controller that makes it.
func isUntouchedDefault(account *object.Object) bool {
	hasMetadata := len(account.GetLabels()) > 0 || len(account.GetAnnotations()) > 0
	hasSettings := account.Object["secrets"] != nil || account.Object["imagePullSecrets"] != nil || account.Object["automountServiceAccountToken"] != nil
	return account.GetName() == "default" && !hasMetadata && !hasSettings
}

func endsJob(condition map[string]any) bool {
	return condition["status"] == "True" && (condition["type"] == "Complete" || condition["type"] == "Failed")
}
