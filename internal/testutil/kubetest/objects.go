package kubetest

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var created = metav1.NewTime(time.Date(2025, time.March, 1, 12, 0, 0, 0, time.UTC))

func kind(apiVersion, name string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: name}
}

func uid(kind, name string) types.UID { return types.UID(kind + "-" + name) }

func meta(kind, namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: namespace, UID: uid(kind, name), CreationTimestamp: created}
}

func controlled(m metav1.ObjectMeta, apiVersion, kind, name string) metav1.ObjectMeta {
	m.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: name, UID: uid(kind, name), Controller: new(true)}}
	return m
}

// Namespace returns an active namespace.
func Namespace(name string) Stored {
	return Stored{Key: "/registry/namespaces/" + name, Object: &corev1.Namespace{
		TypeMeta: kind("v1", "Namespace"), ObjectMeta: meta("Namespace", "", name),
		Spec:   corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status: corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}}
}

// ConfigMap returns a ConfigMap with one setting.
func ConfigMap(namespace, name, setting string) Stored {
	return Stored{Key: "/registry/configmaps/" + namespace + "/" + name, Object: &corev1.ConfigMap{
		TypeMeta: kind("v1", "ConfigMap"), ObjectMeta: meta("ConfigMap", namespace, name),
		Data: map[string]string{"setting": setting},
	}}
}

// Route returns a protobuf object of a type that Kubernetes does not define.
func Route(namespace string) Stored {
	return Stored{Key: "/openshift.io/routes/" + namespace + "/web", Object: &corev1.ConfigMap{
		TypeMeta: kind("route.openshift.io/v1", "Route"), ObjectMeta: meta("Route", namespace, "web"),
		Data: map[string]string{"host": "web.example.com"},
	}}
}

// Widget returns a custom resource.
func Widget(namespace, name string, inCBOR bool) Stored {
	return Stored{Key: "/registry/example.com/widgets/" + namespace + "/" + name, CBOR: inCBOR, Object: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget",
		"metadata": map[string]any{"name": name, "namespace": namespace, "uid": string(uid("Widget", name)), "generation": int64(1)},
		"spec":     map[string]any{"serial": int64(1<<53 + 1), "ratio": 0.5, "lit": "on"},
		"status":   map[string]any{"ready": true},
	}}}
}

// WidgetDefinition returns the CRD of Widget, in v1beta1 as every API server stores it.
func WidgetDefinition() Stored {
	return Stored{Key: "/registry/apiextensions.k8s.io/customresourcedefinitions/widgets.example.com", Object: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1beta1", "kind": "CustomResourceDefinition",
		"metadata": map[string]any{"name": "widgets.example.com"},
		"spec": map[string]any{
			"group": "example.com", "version": "v1", "scope": "Namespaced", "preserveUnknownFields": false,
			"names":      map[string]any{"kind": "Widget", "plural": "widgets"},
			"validation": map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
			"versions":   []any{map[string]any{"name": "v1", "served": true, "storage": true}},
		},
	}}}
}

// Shop returns the namespace "shop", and then a small application in it.
func Shop() []Stored {
	labels := map[string]string{"app": "web"}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "web", Image: "web:1.2",
		Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")}},
	}}}}
	deployment := meta("Deployment", "shop", "web")
	deployment.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubectl", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{}}`)}}
	return []Stored{
		Namespace("shop"),
		ConfigMap("shop", "settings", "first"),
		{Key: "/registry/secrets/shop/blue-login", Object: &corev1.Secret{
			TypeMeta: kind("v1", "Secret"), ObjectMeta: controlled(meta("Secret", "shop", "blue-login"), "example.com/v1", "Widget", "blue"),
			Data: map[string][]byte{"pin": {0xff, 0}},
		}},
		{Key: "/registry/services/specs/shop/web", Object: &corev1.Service{
			TypeMeta: kind("v1", "Service"), ObjectMeta: meta("Service", "shop", "web"),
			Spec: corev1.ServiceSpec{Selector: labels, ClusterIP: "10.96.0.7", ClusterIPs: []string{"10.96.0.7"},
				Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}}},
		}},
		{Key: "/registry/deployments/shop/web", Object: &appsv1.Deployment{
			TypeMeta: kind("apps/v1", "Deployment"), ObjectMeta: deployment,
			Spec:   appsv1.DeploymentSpec{Replicas: new(int32(1)), Selector: selector, Template: template},
			Status: appsv1.DeploymentStatus{ReadyReplicas: 1},
		}},
		{Key: "/registry/replicasets/shop/web-5d", Object: &appsv1.ReplicaSet{
			TypeMeta: kind("apps/v1", "ReplicaSet"), ObjectMeta: controlled(meta("ReplicaSet", "shop", "web-5d"), "apps/v1", "Deployment", "web"),
			Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template},
		}},
		{Key: "/registry/pods/shop/web-5d-x", Object: &corev1.Pod{
			TypeMeta: kind("v1", "Pod"), ObjectMeta: controlled(meta("Pod", "shop", "web-5d-x"), "apps/v1", "ReplicaSet", "web-5d"),
			Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodRunning},
		}},
		{Key: "/registry/events/shop/web.1", Object: &corev1.Event{
			TypeMeta: kind("v1", "Event"), ObjectMeta: meta("Event", "shop", "web.1"), Reason: "Started",
		}},
		Widget("shop", "blue", false),
		Widget("shop", "green", true),
	}
}
