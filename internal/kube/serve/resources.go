package serve

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const definitionKind = "CustomResourceDefinition"

// usual has the resources that clients ask for even if there is no such object. Each line has a group, and then its
// kinds, each as Kind, plural and short names. A star marks those that are in no namespace.
const usual = `
- Pod,pods,po Service,services,svc ReplicationController,replicationcontrollers,rc ConfigMap,configmaps,cm Secret,secrets
- Endpoints,endpoints,ep Event,events,ev LimitRange,limitranges,limits PodTemplate,podtemplates ResourceQuota,resourcequotas,quota
- PersistentVolumeClaim,persistentvolumeclaims,pvc ServiceAccount,serviceaccounts,sa
- *Namespace,namespaces,ns *Node,nodes,no *PersistentVolume,persistentvolumes,pv
apps DaemonSet,daemonsets,ds Deployment,deployments,deploy ReplicaSet,replicasets,rs StatefulSet,statefulsets,sts ControllerRevision,controllerrevisions
autoscaling HorizontalPodAutoscaler,horizontalpodautoscalers,hpa
batch CronJob,cronjobs,cj Job,jobs
networking.k8s.io Ingress,ingresses,ing NetworkPolicy,networkpolicies,netpol *IngressClass,ingressclasses *IPAddress,ipaddresses,ip
policy PodDisruptionBudget,poddisruptionbudgets,pdb
rbac.authorization.k8s.io Role,roles RoleBinding,rolebindings *ClusterRole,clusterroles *ClusterRoleBinding,clusterrolebindings
storage.k8s.io *StorageClass,storageclasses,sc *VolumeAttachment,volumeattachments *CSIDriver,csidrivers *CSINode,csinodes
certificates.k8s.io *CertificateSigningRequest,certificatesigningrequests,csr
admissionregistration.k8s.io *MutatingWebhookConfiguration,mutatingwebhookconfigurations *ValidatingWebhookConfiguration,validatingwebhookconfigurations
apiextensions.k8s.io *CustomResourceDefinition,customresourcedefinitions,crd,crds
scheduling.k8s.io *PriorityClass,priorityclasses,pc
coordination.k8s.io Lease,leases
node.k8s.io *RuntimeClass,runtimeclasses
discovery.k8s.io EndpointSlice,endpointslices`

// inAll are the groups and kinds of `kubectl get all`.
var inAll = []string{"Pod", "Service", "ReplicationController", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet", "autoscaling", "batch"}

func usualResources() (resources []resource) {
	for line := range strings.Lines(strings.TrimSpace(usual)) {
		words := strings.Fields(line)
		group := strings.TrimPrefix(words[0], "-")
		for _, word := range words[1:] {
			word, isClusterWide := strings.CutPrefix(word, "*")
			names := strings.Split(word, ",")
			r := resource{storedAs: names[1], table: tableOf(names[0])}
			r.APIResource = metav1.APIResource{Group: group, Version: "v1", Kind: names[0], Name: names[1], ShortNames: names[2:], Namespaced: !isClusterWide}
			if slices.Contains(inAll, r.Kind) || slices.Contains(inAll, group) {
				r.Categories = []string{"all"}
			}
			if r.Kind == definitionKind {
				r.storedAs += "." + group
			}
			resources = append(resources, r)
		}
	}
	return resources
}

// definition has the fields of a CustomResourceDefinition that say how to serve its objects.
type definition struct {
	Spec struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Kind       string   `json:"kind"`
			Plural     string   `json:"plural"`
			Singular   string   `json:"singular"`
			ShortNames []string `json:"shortNames"`
			Categories []string `json:"categories"`
		} `json:"names"`
		Conversion struct {
			Strategy string `json:"strategy"`
		} `json:"conversion"`
		Versions []struct {
			Name    string         `json:"name"`
			Served  bool           `json:"served"`
			Storage bool           `json:"storage"`
			Columns []customColumn `json:"additionalPrinterColumns"`
		} `json:"versions"`
	} `json:"spec"`
}

// resources has one for each version, or only the stored one if it takes a webhook to convert them.
func (d definition) resources() (resources []resource) {
	spec, needsWebhook := d.Spec, d.Spec.Conversion.Strategy == "Webhook"
	for _, version := range spec.Versions {
		if isServed := (needsWebhook && version.Storage) || (!needsWebhook && version.Served); !isServed {
			continue
		}
		named := metav1.APIResource{
			Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind, Name: spec.Names.Plural, SingularName: spec.Names.Singular,
			ShortNames: spec.Names.ShortNames, Categories: spec.Names.Categories, Namespaced: spec.Scope == "Namespaced",
		}
		resources = append(resources, resource{named, named.Name + "." + named.Group, !needsWebhook, customTable(version.Columns)})
	}
	return resources
}
