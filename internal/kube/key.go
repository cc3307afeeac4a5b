// Package kube reads the keys that a Kubernetes API server writes to etcd. It
// imports nothing of Kubernetes; package object decodes the values.
package kube

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// Key is where an object is stored.
type Key struct {
	// Resource is named as kubectl names it: "pods", "nodes", or with its group
	// where the key has one, "widgets.example.com".
	Resource string
	// Namespace is empty for a cluster-scoped object.
	Namespace string
	Name      string
}

// Namespaces is the Resource of the Namespace objects.
const Namespaces = "namespaces"

// Definitions is the Resource of the CustomResourceDefinitions.
const Definitions = "customresourcedefinitions.apiextensions.k8s.io"

// ServerRecords are the resources that an API server keeps for itself. It neither serves nor encrypts them, even under "*.*".
func ServerRecords() []string { return []string{"masterleases", "peerserverleases", "ranges"} }

// Roots are the --etcd-prefix of each API server, with a slash at the end and the longest first.
type Roots []string

// UsualRoots are the API server's default, and OpenShift's two.
func UsualRoots() Roots { return Roots{"/kubernetes.io/", "/openshift.io/", "/registry/"} }

// With returns the roots and one more, which may be written as for --etcd-prefix.
func (roots Roots) With(prefix string) Roots {
	all := append(slices.Clone(roots), strings.TrimSuffix(path.Join("/", prefix), "/")+"/")
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	return slices.Compact(all)
}

// renamed are the resources that are not stored under their own name.
var renamed = []struct{ folder, resource string }{
	{"minions/", "nodes"},
	{"controllers/", "replicationcontrollers"},
	{"services/specs/", "services"},
	{"services/endpoints/", "endpoints"},
	{"ingress/", "ingresses"},
	{"podsecuritypolicy/", "podsecuritypolicies"},
	{"oauth/accesstokens/", "oauthaccesstokens"},
	{"oauth/authorizetokens/", "oauthauthorizetokens"},
	{"oauth/clientauthorizations/", "oauthclientauthorizations"},
	{"oauth/clients/", "oauthclients"},
}

// Parse splits a key, and reports whether it has the form of an object's.
func (roots Roots) Parse(key string) (Key, bool) {
	for _, root := range roots {
		if rest, found := strings.CutPrefix(key, root); found {
			if parsed, ok := parsePath(rest); ok {
				return parsed, true
			}
		}
	}
	return Key{}, false
}

func parsePath(path string) (Key, bool) {
	resource, rest := cutResource(path)
	// Names hold no slash, so what follows the resource tells its scope.
	namespace, name, namespaced := strings.Cut(rest, "/")
	if !namespaced {
		namespace, name = "", rest
	}
	hasEmptyPart := resource == "" || name == "" || (namespaced && namespace == "")
	if hasEmptyPart || strings.Contains(name, "/") {
		return Key{}, false
	}
	return Key{Resource: resource, Namespace: namespace, Name: name}, true
}

func cutResource(path string) (resource, rest string) {
	for _, r := range renamed {
		if rest, found := strings.CutPrefix(path, r.folder); found {
			return r.resource, rest
		}
	}
	first, rest, _ := strings.Cut(path, "/")
	// A group always has a dot, and a resource never has.
	if !strings.Contains(first, ".") {
		return first, rest
	}
	resource, rest, _ = strings.Cut(rest, "/")
	if resource == "" || strings.Contains(resource, ".") {
		return "", ""
	}
	return resource + "." + first, rest
}

// RootOf returns the root that a key must be under, given what its object says of itself.
func RootOf(key, group, namespace, name string) (root string, ok bool) {
	folder, ok := strings.CutSuffix(key, path.Join("/", namespace, name))
	if !ok || name == "" || !strings.HasPrefix(folder, "/") {
		return "", false
	}
	for _, r := range renamed {
		if root, found := strings.CutSuffix(folder+"/", "/"+r.folder); found {
			return root + "/", true
		}
	}
	root = path.Dir(folder)
	if group != "" && path.Base(root) == group && path.Dir(root) != "/" {
		root = path.Dir(root)
	}
	return root, true
}

// IsIn reports whether the object is in a namespace, or is that Namespace itself.
func (k Key) IsIn(namespace string) bool {
	return namespace != "" && (k.Namespace == namespace || k == Key{Resource: Namespaces, Name: namespace})
}

// shortNames are kubectl's most used.
var shortNames = map[string]string{
	"cm": "configmaps", "crd": "customresourcedefinitions", "deploy": "deployments", "ds": "daemonsets", "ing": "ingresses", "ns": Namespaces, "po": "pods",
	"pv": "persistentvolumes", "pvc": "persistentvolumeclaims", "rs": "replicasets", "sa": "serviceaccounts", "sts": "statefulsets", "svc": "services",
}

// IsKind reports whether the object is of a kind that is named as for kubectl: Secret, secrets or widgets.example.com.
func (k Key) IsKind(kind string) bool {
	kind, wantedGroup, _ := strings.Cut(strings.ToLower(kind), ".")
	resource, group, _ := strings.Cut(k.Resource, ".")
	plurals := []string{kind, kind + "s", kind + "es", strings.TrimSuffix(kind, "y") + "ies", shortNames[kind]}
	return resource != "" && slices.Contains(plurals, resource) && (wantedGroup == "" || group == "" || group == wantedGroup)
}
