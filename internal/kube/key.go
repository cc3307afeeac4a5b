// Package kube reads the keys that a Kubernetes API server writes to etcd. It
// imports nothing of Kubernetes; package object decodes the values.
package kube

import "strings"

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

// roots are the API server's default --etcd-prefix, and OpenShift's two.
var roots = []string{"/registry/", "/kubernetes.io/", "/openshift.io/"}

// renamed are the resources that are not stored under their own name.
var renamed = []struct{ folder, resource string }{
	{"minions/", "nodes"},
	{"controllers/", "replicationcontrollers"},
	{"services/specs/", "services"},
	{"services/endpoints/", "endpoints"},
	{"ingress/", "ingresses"},
	{"oauth/accesstokens/", "oauthaccesstokens"},
	{"oauth/authorizetokens/", "oauthauthorizetokens"},
	{"oauth/clientauthorizations/", "oauthclientauthorizations"},
	{"oauth/clients/", "oauthclients"},
}

// ParseKey splits a key, and reports whether it has the form of an object's.
func ParseKey(key []byte) (Key, bool) {
	for _, root := range roots {
		if len(key) > len(root) && string(key[:len(root)]) == root {
			return parsePath(string(key[len(root):]))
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
	if resource == "" {
		return "", ""
	}
	return resource + "." + first, rest
}

// InNamespace reports whether key is that of an object in the namespace, or of
// the Namespace object itself.
func InNamespace(key []byte, namespace string) bool {
	parsed, ok := ParseKey(key)
	return ok && namespace != "" && (parsed.Namespace == namespace || parsed == Key{Resource: Namespaces, Name: namespace})
}
