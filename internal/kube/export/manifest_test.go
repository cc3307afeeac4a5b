package export

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

func parse(t *testing.T, document string) *object.Object {
	t.Helper()
	var o object.Object
	if err := yaml.Unmarshal([]byte(document), &o.Object); err != nil {
		t.Fatal(err)
	}
	return &o
}

func TestToManifest(t *testing.T) {
	for name, test := range map[string]struct{ stored, want string }{
		"deletion marks": {
			`{apiVersion: v1, kind: Pod, metadata: {name: a, deletionTimestamp: "2025-03-01T12:00:00Z", finalizers: [orphan, example.com/hold]}, spec: {nodeName: a, hostname: h}}`,
			`{apiVersion: v1, kind: Pod, metadata: {name: a, finalizers: [example.com/hold]}, spec: {hostname: h}}`,
		},
		"headless service": {
			`{apiVersion: v1, kind: Service, spec: {clusterIP: None, clusterIPs: [None]}}`,
			`{apiVersion: v1, kind: Service, spec: {clusterIP: None, clusterIPs: [None]}}`,
		},
		"custom kind with a built-in name": {
			`{apiVersion: example.com/v1, kind: Service, spec: {clusterIP: mine}}`,
			`{apiVersion: example.com/v1, kind: Service, spec: {clusterIP: mine}}`,
		},
		"generated job selector": {
			`{apiVersion: batch/v1, kind: Job, spec: {selector: {matchLabels: {controller-uid: u}}, template: {metadata: {labels: {controller-uid: u, app: a}}}}}`,
			`{apiVersion: batch/v1, kind: Job, spec: {template: {metadata: {labels: {app: a}}}}}`,
		},
		"claim keeps its volume": {
			`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a, annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: v}}`,
			`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {volumeName: v}}`,
		},
		"account token": {
			`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, data: {token: dA==}}`,
			`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token}`,
		},
		"stored definition": {
			`{apiVersion: apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, spec: {version: v1, subresources: {status: {}},
			  additionalPrinterColumns: [{JSONPath: .a}], conversion: {strategy: Webhook, webhookClientConfig: {url: u}, conversionReviewVersions: [v1]}}}`,
			`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
			  additionalPrinterColumns: [{jsonPath: .a}], schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}],
			  conversion: {strategy: Webhook, webhook: {clientConfig: {url: u}, conversionReviewVersions: [v1]}}}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := parse(t, test.stored)
			toManifest(got)
			if diff := cmp.Diff(parse(t, test.want).Object, got.Object); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestReasonFor(t *testing.T) {
	exported := controllersAmong([]Manifest{
		{traits: traitsOf(parse(t, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {uid: here}}`))},
		{traits: traitsOf(parse(t, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}}}`))},
	})
	for document, want := range map[string]Reason{
		`{apiVersion: v1, kind: Pod, metadata: {ownerReferences: [{uid: here, controller: true}]}}`:                   Remade,
		`{apiVersion: v1, kind: Pod, metadata: {ownerReferences: [{uid: absent, controller: true}]}}`:                 "",
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {ownerReferences: [{uid: here, controller: true}]}}`: "",
		`{apiVersion: v1, kind: Endpoints, metadata: {name: web}}`:                                                    Remade,
		`{apiVersion: v1, kind: Endpoints, metadata: {name: external}}`:                                               "",
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`:                                           Remade,
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, imagePullSecrets: [{name: a}]}`:            "",
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}`:                                               "",
		`{apiVersion: v1, kind: Pod, status: {phase: Succeeded}}`:                                                     Finished,
		`{apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Complete, status: "True"}]}}`:                 Finished,
		`{apiVersion: batch/v1, kind: Job, status: {active: 1}}`:                                                      "",
	} {
		if got := exported.reasonFor(traitsOf(parse(t, document))); got != want {
			t.Errorf("%s: got %q, want %q", document, got, want)
		}
	}
}

func TestRankPutsPoliciesBeforeWorkloadsAndQuotasAfter(t *testing.T) {
	ordered := []string{
		`{apiVersion: v1, kind: Namespace}`,
		`{apiVersion: v1, kind: LimitRange}`,
		`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy}`,
		`{apiVersion: apps/v1, kind: Deployment}`,
		`{apiVersion: v1, kind: ResourceQuota}`,
	}
	for i, later := range ordered[1:] {
		if rank(parse(t, ordered[i])) >= rank(parse(t, later)) {
			t.Errorf("%s is not applied before %s", ordered[i], later)
		}
	}
}
