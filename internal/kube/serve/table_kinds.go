package serve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// tableOf returns kubectl's usual columns for a common kind.
func tableOf(kind string) table {
	const ofPods = ",+Containers,+Images,+Selector"
	switch kind {
	case "Pod":
		return typed("Name,Ready,Status,Restarts,Age,+IP,+Node,+Nominated Node,+Readiness Gates", podCells)
	case "Deployment":
		return typed("Name,Ready,Up-to-date,Available,Age"+ofPods, func(d *appsv1.Deployment, _ when) cells {
			return withPods(d.Spec.Template, d.Spec.Selector, outOf(d.Status.ReadyReplicas, d.Spec.Replicas), d.Status.UpdatedReplicas, d.Status.AvailableReplicas)
		})
	case "ReplicaSet":
		return typed("Name,Desired,Current,Ready,Age"+ofPods, func(r *appsv1.ReplicaSet, _ when) cells {
			return withPods(r.Spec.Template, r.Spec.Selector, r.Spec.Replicas, r.Status.Replicas, r.Status.ReadyReplicas)
		})
	case "StatefulSet":
		return typed("Name,Ready,Age,+Containers,+Images", func(s *appsv1.StatefulSet, _ when) cells {
			return withPods(s.Spec.Template, nil, outOf(s.Status.ReadyReplicas, s.Spec.Replicas))
		})
	case "DaemonSet":
		return typed("Name,Desired,Current,Ready,Up-to-date,Available,Node Selector,Age"+ofPods, func(d *appsv1.DaemonSet, _ when) cells {
			s, nodes := d.Status, labels.FormatLabels(d.Spec.Template.Spec.NodeSelector)
			return withPods(d.Spec.Template, d.Spec.Selector, s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.NumberReady, s.UpdatedNumberScheduled, s.NumberAvailable, nodes)
		})
	case "Job":
		return typed("Name,Status,Completions,Duration,Age"+ofPods, jobCells)
	case "CronJob":
		return typed("Name,Schedule,Timezone,Suspend,Active,Last Schedule,Age"+ofPods, cronJobCells)
	case "Service":
		return typed("Name,Type,Cluster-IP,External-IP,Port(s),Age,+Selector", serviceCells)
	case "Ingress":
		return typed("Name,Class,Hosts,Address,Ports,Age", ingressCells)
	case "ConfigMap":
		return typed("Name,Data,Age", func(c *corev1.ConfigMap, _ when) cells { return cells{len(c.Data) + len(c.BinaryData)} })
	case "Secret":
		return typed("Name,Type,Data,Age", func(s *corev1.Secret, _ when) cells { return cells{s.Type, len(s.Data)} })
	case "Namespace":
		return typed("Name,Status,Age", func(n *corev1.Namespace, _ when) cells { return cells{n.Status.Phase} })
	case "Node":
		return typed("Name,Status,Roles,Age,Version,+Internal-IP,+External-IP,+OS-Image,+Kernel-Version,+Container-Runtime", nodeCells)
	case "PersistentVolumeClaim":
		return typed("Name,Status,Volume,Capacity,Access Modes,StorageClass,VolumeAttributesClass,Age,+VolumeMode", claimCells)
	case "PersistentVolume":
		return typed("Name,Capacity,Access Modes,Reclaim Policy,Status,Claim,StorageClass,VolumeAttributesClass,Reason,Age,+VolumeMode", volumeCells)
	case "Event":
		return typed("Last Seen,Type,Reason,Object,Message,+Name", eventCells)
	}
	return plainTable
}

func outOf(count int32, wanted *int32) string { return fmt.Sprint(count, "/", ptr.Deref(wanted, 1)) }

func withPods(template corev1.PodTemplateSpec, selector *metav1.LabelSelector, own ...any) cells {
	names := joined(template.Spec.Containers, func(c corev1.Container) string { return c.Name })
	images := joined(template.Spec.Containers, func(c corev1.Container) string { return c.Image })
	return append(own, names, images, metav1.FormatLabelSelector(selector))
}

func jobCells(job *batchv1.Job, at when) cells {
	status, took := "Running", ""
	for _, wanted := range []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobSuspended, batchv1.JobFailed, batchv1.JobComplete} {
		if slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == wanted && c.Status == corev1.ConditionTrue }) {
			status = string(wanted)
		}
	}
	if ended := job.Status.CompletionTime; ended != nil {
		at = when(ended.Time)
	}
	if began := job.Status.StartTime; began != nil {
		took = at.since(*began)
	}
	return withPods(job.Spec.Template, job.Spec.Selector, status, outOf(job.Status.Succeeded, job.Spec.Completions), took)
}

func cronJobCells(cron *batchv1.CronJob, at when) cells {
	suspended, last, job := "False", "", cron.Spec.JobTemplate.Spec
	if ptr.Deref(cron.Spec.Suspend, false) {
		suspended = "True"
	}
	if cron.Status.LastScheduleTime != nil {
		last = at.since(*cron.Status.LastScheduleTime)
	}
	return withPods(job.Template, job.Selector, cron.Spec.Schedule, orNone(ptr.Deref(cron.Spec.TimeZone, "")), suspended, len(cron.Status.Active), orNone(last))
}

func serviceCells(s *corev1.Service, _ when) cells {
	var outside []string
	for _, balancer := range s.Status.LoadBalancer.Ingress {
		outside = append(outside, cmp.Or(balancer.IP, balancer.Hostname))
	}
	external := cmp.Or(s.Spec.ExternalName, strings.Join(append(outside, s.Spec.ExternalIPs...), ","))
	if s.Spec.Type == corev1.ServiceTypeLoadBalancer {
		external = cmp.Or(external, "<pending>")
	}
	ports := joined(s.Spec.Ports, func(p corev1.ServicePort) string {
		if p.NodePort == 0 {
			return fmt.Sprintf("%d/%s", p.Port, p.Protocol)
		}
		return fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol)
	})
	return cells{s.Spec.Type, orNone(s.Spec.ClusterIP), orNone(external), orNone(ports), labels.FormatLabels(s.Spec.Selector)}
}

func ingressCells(i *networkingv1.Ingress, _ when) cells {
	hosts := joined(i.Spec.Rules, func(rule networkingv1.IngressRule) string { return rule.Host })
	addresses := joined(i.Status.LoadBalancer.Ingress, func(b networkingv1.IngressLoadBalancerIngress) string { return cmp.Or(b.IP, b.Hostname) })
	ports := "80"
	if len(i.Spec.TLS) > 0 {
		ports = "80, 443"
	}
	return cells{orNone(ptr.Deref(i.Spec.IngressClassName, "")), cmp.Or(strings.Trim(hosts, ","), "*"), addresses, ports}
}

func nodeCells(node *corev1.Node, _ when) cells {
	status := "Unknown"
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			status = map[bool]string{true: "Ready", false: "NotReady"}[c.Status == corev1.ConditionTrue]
		}
	}
	if node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	var roles []string
	for _, label := range slices.Sorted(maps.Keys(node.Labels)) {
		if role, isRole := strings.CutPrefix(label, "node-role.kubernetes.io/"); isRole {
			roles = append(roles, role)
		}
	}
	addresses := map[corev1.NodeAddressType]string{}
	for _, a := range slices.Backward(node.Status.Addresses) {
		addresses[a.Type] = a.Address
	}
	info, known := node.Status.NodeInfo, func(cell string) string { return cmp.Or(cell, "<unknown>") }
	return cells{
		status, orNone(strings.Join(roles, ",")), info.KubeletVersion, orNone(addresses[corev1.NodeInternalIP]), orNone(addresses[corev1.NodeExternalIP]),
		known(info.OSImage), known(info.KernelVersion), known(info.ContainerRuntimeVersion),
	}
}

const unset = "<unset>"

func modesOf(modes []corev1.PersistentVolumeAccessMode) string {
	short := map[corev1.PersistentVolumeAccessMode]string{corev1.ReadWriteOnce: "RWO", corev1.ReadOnlyMany: "ROX", corev1.ReadWriteMany: "RWX", corev1.ReadWriteOncePod: "RWOP"}
	return joined(modes, func(mode corev1.PersistentVolumeAccessMode) string { return short[mode] })
}

func phaseOf(meta metav1.ObjectMeta, phase string) string {
	if meta.DeletionTimestamp != nil {
		return "Terminating"
	}
	return cmp.Or(phase, "Pending")
}

func claimCells(c *corev1.PersistentVolumeClaim, _ when) cells {
	capacity := ""
	if c.Spec.VolumeName != "" {
		capacity = c.Status.Capacity.Storage().String()
	}
	return cells{
		phaseOf(c.ObjectMeta, string(c.Status.Phase)), c.Spec.VolumeName, capacity, modesOf(c.Status.AccessModes),
		ptr.Deref(c.Spec.StorageClassName, ""), ptr.Deref(c.Spec.VolumeAttributesClassName, unset), ptr.Deref(c.Spec.VolumeMode, unset),
	}
}

func volumeCells(v *corev1.PersistentVolume, _ when) cells {
	claim := ""
	if ref := v.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return cells{
		v.Spec.Capacity.Storage().String(), modesOf(v.Spec.AccessModes), v.Spec.PersistentVolumeReclaimPolicy, phaseOf(v.ObjectMeta, string(v.Status.Phase)), claim,
		v.Spec.StorageClassName, ptr.Deref(v.Spec.VolumeAttributesClassName, unset), v.Status.Reason, ptr.Deref(v.Spec.VolumeMode, unset),
	}
}

func eventCells(e *corev1.Event, at when) cells {
	seen := cmp.Or(e.LastTimestamp, e.FirstTimestamp, metav1.Time(e.EventTime))
	if e.Series != nil {
		seen = metav1.Time(e.Series.LastObservedTime)
	}
	return cells{at.since(seen), e.Type, e.Reason, strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name, strings.TrimSpace(e.Message)}
}
