package export

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// traits are what an export keeps in memory of an object, to weigh it against the others.
type traits struct {
	kind string
	name types.NamespacedName
	// controller is set only for a kind that its controller makes again.
	uid, controller types.UID
	rank            int
	// reason is one that needs no other object.
	reason      Reason
	byHand      []string
	terminating bool

	// Of a Service: whether it has a selector, and its addresses.
	selects   bool
	addresses []address
	// Of a claim: the volume that it names.
	volume string
	// Of a volume: the claim that it names, and whether its data outlives that.
	claim   claimRef
	retains bool
}

type claimRef struct {
	name types.NamespacedName
	uid  types.UID
}

func traitsOf(o *object.Object) traits {
	t := traits{
		kind: kindOf(o), name: types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}, uid: o.GetUID(),
		rank: rank(o), reason: ownReason(o), byHand: byHand(o), terminating: o.Terminating(),
	}
	if owner := metav1.GetControllerOf(o); owner != nil && slices.Contains(remadeKinds, t.kind) {
		t.controller = owner.UID
	}
	switch t.kind {
	case "Service":
		t.selects = len(mapAt(o.Object, "spec", "selector")) > 0
		t.addresses = addressesOf(o)
	case "PersistentVolume":
		ref := func(field string) string { return stringAt(o, "spec", "claimRef", field) }
		t.claim = claimRef{types.NamespacedName{Namespace: ref("namespace"), Name: ref("name")}, types.UID(ref("uid"))}
		t.retains = stringAt(o, "spec", "persistentVolumeReclaimPolicy") == "Retain"
	case "PersistentVolumeClaim":
		t.volume = stringAt(o, "spec", "volumeName")
	}
	return t
}

// appliedFirst are the kinds that others need, in order.
var appliedFirst = []string{
	"Namespace", "CustomResourceDefinition.apiextensions.k8s.io", "PriorityClass.scheduling.k8s.io", "StorageClass.storage.k8s.io",
	"ServiceAccount", "Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim", "Service",
	"LimitRange", "NetworkPolicy.networking.k8s.io", "Role.rbac.authorization.k8s.io", "RoleBinding.rbac.authorization.k8s.io",
}

// rank orders the kinds, in steps of two.
func rank(o *object.Object) int {
	kind := kindOf(o)
	place := slices.Index(appliedFirst, kind)
	switch {
	case place >= 0:
		return 2 * place
	// These can refuse what follows them: a quota that was lowered, or a webhook whose server is yet to run.
	case kind == "ResourceQuota" || o.GroupVersionKind().Group == "admissionregistration.k8s.io":
		return 2*len(appliedFirst) + 2
	}
	return 2 * len(appliedFirst)
}
