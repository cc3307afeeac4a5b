package kube_test

import (
	"testing"

	"github.com/etcdmend/etcdmend/internal/kube"
)

func TestParseKey(t *testing.T) {
	for key, want := range map[string]kube.Key{
		"/registry/pods/shop/web":                              {Resource: "pods", Namespace: "shop", Name: "web"},
		"/registry/namespaces/shop":                            {Resource: "namespaces", Name: "shop"},
		"/registry/minions/a.example.com":                      {Resource: "nodes", Name: "a.example.com"},
		"/registry/services/specs/shop/web":                    {Resource: "services", Namespace: "shop", Name: "web"},
		"/registry/services/endpoints/shop/web":                {Resource: "endpoints", Namespace: "shop", Name: "web"},
		"/registry/ingressclasses/nginx":                       {Resource: "ingressclasses", Name: "nginx"},
		"/registry/example.com/widgets/shop/blue":              {Resource: "widgets.example.com", Namespace: "shop", Name: "blue"},
		"/registry/apiregistration.k8s.io/apiservices/v1.apps": {Resource: "apiservices.apiregistration.k8s.io", Name: "v1.apps"},
		"/kubernetes.io/secrets/shop/token":                    {Resource: "secrets", Namespace: "shop", Name: "token"},
		"/openshift.io/oauth/clients/console":                  {Resource: "oauthclients", Name: "console"},
		"compact_rev_key":                                      {},
		"/registry/health":                                     {},
		"/registry/pods/shop/":                                 {},
		"/registry/pods//web":                                  {},
		"/registry/pods/shop/web/more":                         {},
		"/registry/example.com//blue":                          {},
	} {
		if got, ok := kube.UsualRoots().Parse(key); got != want || ok != (want != kube.Key{}) {
			t.Errorf("ParseKey(%q) = %+v, %t; want %+v", key, got, ok, want)
		}
	}
}

func TestInNamespace(t *testing.T) {
	for key, want := range map[string]bool{
		"/registry/namespaces/shop":               true,
		"/registry/pods/shop/web":                 true,
		"/registry/example.com/widgets/shop/blue": true,
		"/registry/pods/shopping/web":             false,
		"/registry/pods/other/shop":               false,
		"/registry/clusterroles/shop":             false,
		"/registry/example.com/shop/blue":         false,
	} {
		if parsed, _ := kube.UsualRoots().Parse(key); parsed.IsIn("shop") != want {
			t.Errorf("%q is %+v", key, parsed)
		}
	}
}
