package serve

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func podCells(pod *corev1.Pod, at when) cells {
	lasting := slices.Clone(pod.Spec.Containers)
	statuses := slices.Clone(pod.Status.ContainerStatuses)
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(pod, c.Name) {
			lasting = append(lasting, c)
		}
	}
	initStatus := initStatusOf(pod)
	for _, s := range pod.Status.InitContainerStatuses {
		if initStatus != "" || isSidecar(pod, s.Name) {
			statuses = append(statuses, s)
		}
	}
	ready, restarts, lastRestart := 0, int32(0), metav1.Time{}
	for _, s := range statuses {
		if s.Ready && s.State.Running != nil {
			ready++
		}
		restarts += s.RestartCount
		if ended := s.LastTerminationState.Terminated; ended != nil && lastRestart.Before(&ended.FinishedAt) {
			lastRestart = ended.FinishedAt
		}
	}
	restarted := fmt.Sprint(restarts)
	if restarts > 0 && !lastRestart.IsZero() {
		restarted += " (" + at.since(lastRestart) + " ago)"
	}
	return cells{
		fmt.Sprint(ready, "/", len(lasting)), statusOf(pod, initStatus), restarted,
		orNone(pod.Status.PodIP), orNone(pod.Spec.NodeName), orNone(pod.Status.NominatedNodeName), gatesOf(pod),
	}
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == name && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	})
}

func holds(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
}

// troubleOf is why a container does not run, or is empty.
func troubleOf(s corev1.ContainerStatus) string {
	switch ended := s.State.Terminated; {
	case s.State.Waiting != nil:
		return s.State.Waiting.Reason
	case ended == nil:
		return ""
	case ended.Signal != 0:
		return cmp.Or(ended.Reason, fmt.Sprint("Signal:", ended.Signal))
	default:
		return cmp.Or(ended.Reason, fmt.Sprint("ExitCode:", ended.ExitCode))
	}
}

// initStatusOf is empty once the init containers have done their work.
func initStatusOf(pod *corev1.Pod) string {
	for done, s := range pod.Status.InitContainerStatuses {
		hasSucceeded := s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		if hasSucceeded || (isSidecar(pod, s.Name) && ptr.Deref(s.Started, false)) {
			continue
		}
		if trouble := troubleOf(s); trouble != "" && trouble != "PodInitializing" {
			return "Init:" + trouble
		}
		return fmt.Sprintf("Init:%d/%d", done, len(pod.Spec.InitContainers))
	}
	return ""
}

func statusOf(pod *corev1.Pod, initStatus string) string {
	hasEnded := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	var troubles []string
	isServing := false
	for _, s := range pod.Status.ContainerStatuses {
		troubles, isServing = append(troubles, troubleOf(s)), isServing || (s.Ready && s.State.Running != nil)
	}
	switch trouble := cmp.Or(troubles...); {
	case pod.DeletionTimestamp != nil && pod.Status.Reason == "NodeLost":
		return "Unknown"
	case pod.DeletionTimestamp != nil && !hasEnded:
		return "Terminating"
	case len(pod.Spec.SchedulingGates) > 0:
		return corev1.PodReasonSchedulingGated
	case trouble == "Completed" && isServing && holds(pod, corev1.PodReady):
		return "Running"
	case trouble == "Completed" && isServing:
		return "NotReady"
	default:
		return cmp.Or(initStatus, trouble, pod.Status.Reason, string(pod.Status.Phase))
	}
}

func gatesOf(pod *corev1.Pod) string {
	gates := pod.Spec.ReadinessGates
	if len(gates) == 0 {
		return orNone("")
	}
	open := slices.DeleteFunc(slices.Clone(gates), func(gate corev1.PodReadinessGate) bool { return !holds(pod, gate.ConditionType) })
	return fmt.Sprint(len(open), "/", len(gates))
}
