package export

import "github.com/etcdmend/etcdmend/internal/kube/object"

// UpgradeDefinition turns a CustomResourceDefinition into v1. API servers store
// it as v1beta1, which they have not accepted since Kubernetes 1.22.
func UpgradeDefinition(crd *object.Object) {
	spec := mapAt(crd.Object, "spec")
	if crd.GroupVersionKind().Version != "v1beta1" || spec == nil {
		return
	}
	crd.SetAPIVersion("apiextensions.k8s.io/v1")
	if spec["versions"] == nil {
		spec["versions"] = []any{map[string]any{"name": spec["version"], "served": true, "storage": true}}
	}
	// v1beta1 holds once what is the same in every version.
	shared := map[string]string{
		"validation": "schema", "subresources": "subresources",
		"additionalPrinterColumns": "additionalPrinterColumns", "selectableFields": "selectableFields",
	}
	for _, version := range mapsIn(spec["versions"]) {
		for from, to := range shared {
			if spec[from] != nil {
				version[to] = spec[from]
			}
		}
		for _, column := range mapsIn(version["additionalPrinterColumns"]) {
			move(column, "JSONPath", column, "jsonPath")
		}
		if mapAt(version, "schema", "openAPIV3Schema") == nil {
			version["schema"] = map[string]any{"openAPIV3Schema": map[string]any{"type": "object"}}
		}
		if spec["preserveUnknownFields"] != false {
			mapAt(version, "schema", "openAPIV3Schema")["x-kubernetes-preserve-unknown-fields"] = true
		}
	}
	for field := range shared {
		delete(spec, field)
	}
	delete(spec, "version")
	delete(spec, "preserveUnknownFields")

	if conversion := mapAt(spec, "conversion"); conversion["webhookClientConfig"] != nil {
		webhook := map[string]any{}
		move(conversion, "webhookClientConfig", webhook, "clientConfig")
		move(conversion, "conversionReviewVersions", webhook, "conversionReviewVersions")
		conversion["webhook"] = webhook
	}
}

func move(from map[string]any, oldName string, to map[string]any, newName string) {
	if value, ok := from[oldName]; ok {
		delete(from, oldName)
		to[newName] = value
	}
}
