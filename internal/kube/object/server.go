package object

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdmend/etcdmend/internal/kube"
)

// ErrPlain is the error for a value in the clear that an API server would not read.
var ErrPlain = errors.New("not encrypted, and the configuration does not list identity for its resource")

// leftExtensions has the group that now serves what was once stored as extensions/v1beta1.
var leftExtensions = map[string]string{
	"daemonsets": "apps", "deployments": "apps", "replicasets": "apps",
	"ingresses": "networking.k8s.io", "networkpolicies": "networking.k8s.io", "podsecuritypolicies": "policy",
}

// CheckAsServer returns why an API server with these keys could not read a value, or nil. The
// resource is named as in a kube.Key. The error is ErrPlain, or one of Decode's.
func (k *Keys) CheckAsServer(resource string, etcdKey, value []byte) error {
	o, err := k.Decode(etcdKey, value)
	if k == nil {
		return err
	}
	encrypted, isEncrypted := parseEncrypted(value)
	if isEncrypted && encrypted.Provider == kms && !k.mayHavePlugin(resource, encrypted.KeyName) {
		encrypted.Reason = KeyMissing
		return encrypted
	}
	if err != nil {
		return err
	}
	own := Keys{list: k.listedFor(servedAs(resource, o))}
	if !isEncrypted && !slices.ContainsFunc(own.list, func(key key) bool { return key.provider == identity }) {
		return ErrPlain
	}
	if _, err := own.DecryptAsServer(etcdKey, value); err == nil {
		return nil
	}
	encrypted.Reason = KeyElsewhere
	if _, err := k.DecryptAsServer(etcdKey, value); err != nil {
		encrypted.Reason = KeyRenamed
	}
	return encrypted
}

// servedAs takes the group from the object, since the key of a built-in resource has none.
func servedAs(resource string, o *Object) schema.GroupResource {
	served := schema.GroupResource{Group: o.GroupVersionKind().Group, Resource: schema.ParseGroupResource(resource).Resource}
	if served.Group == "extensions" {
		served.Group = leftExtensions[served.Resource]
	}
	return served
}

func (r rule) covers(resource schema.GroupResource) bool {
	return r.GroupResource == resource || (r.Resource == "*" && (r.Group == "*" || r.Group == resource.Group))
}

// listedFor returns the keys of the first rule that covers a resource, with those of any
// rule of the same name. No server reads two configurations, so they are never joined.
func (k *Keys) listedFor(resource schema.GroupResource) (keys []key) {
	for _, rules := range k.configs {
		first := slices.IndexFunc(rules, func(r rule) bool { return r.covers(resource) })
		if first < 0 || slices.Contains(kube.ServerRecords(), resource.String()) {
			continue
		}
		for _, r := range rules[first:] {
			if r.GroupResource == rules[first].GroupResource {
				keys = append(keys, r.keys...)
			}
		}
		return keys
	}
	return []key{{provider: identity}}
}

// mayHavePlugin leaves the group aside, as only the plugin can open the value that tells it.
func (k *Keys) mayHavePlugin(resource, name string) bool {
	return slices.ContainsFunc(slices.Concat(k.configs...), func(r rule) bool {
		mayCover := r.Resource == "*" || r.Resource == schema.ParseGroupResource(resource).Resource
		return mayCover && slices.ContainsFunc(r.keys, func(key key) bool { return key.provider == kms && key.name == name })
	})
}

// CheckOrder returns an error if a rule follows a wildcard that covers it. An API server does not start on that.
func (k *Keys) CheckOrder() error {
	if k == nil {
		return nil
	}
	for _, rules := range k.configs {
		for i, later := range rules {
			for _, earlier := range rules[:i] {
				if earlier.Resource == "*" && earlier.covers(later.GroupResource) {
					return fmt.Errorf("%q comes after %q, which covers it", later.name(), earlier.name())
				}
			}
		}
	}
	return nil
}

func (r rule) name() string {
	if r.Resource == "*" {
		return "*." + r.Group
	}
	return r.String()
}
