//go:build kube

package e2e

import (
	"regexp"
	"strings"
	"testing"
)

// apply runs the manual's kubectl command on an export.
func (c kubeCluster) apply(t *testing.T, exported result) {
	t.Helper()
	command := regexp.MustCompile(`(?m)^kubectl (.*)shop.yaml$`).FindStringSubmatch(manualSection(t, "kubernetes.md", "Bring back a deleted namespace"))
	c.Kubectl(exported.stdout, append(wordsOfLine(t, command[1]), "-")...)
}

// follow runs the kubectl commands that end the note on an object.
func (c kubeCluster) follow(t *testing.T, exported result, object string) {
	t.Helper()
	note := regexp.MustCompile(`check ` + object + `: it is still Terminating.*?: (kubectl .*)`).FindStringSubmatch(exported.stderr)
	if note == nil {
		t.Fatalf("no advice on %s: %s", object, exported)
	}
	for command := range strings.SplitSeq(note[1], " && ") {
		c.Kubectl("", wordsOfLine(t, command)[1:]...)
	}
}

func (c kubeCluster) export(t *testing.T, args ...string) result {
	t.Helper()
	c.member.Compact() // so that the db has every write
	return mustExit(t, exitFine, append([]string{"export", "--live", "--before-delete", "--encryption-provider-config", c.keys, c.member.Dir}, args...)...)
}

func (c kubeCluster) awaitPhase(t *testing.T, object, phase string) {
	t.Helper()
	if _, err := c.TryKubectl("", "wait", "-n", "shop", "--for=jsonpath={.status.phase}="+phase, "--timeout=90s", object); err != nil {
		t.Fatal(err, c.Kubectl("", "get", "-n", "shop", "pv,pvc", "-o", "yaml"))
	}
}

func (c kubeCluster) giveUpTakenAddresses(t *testing.T) {
	ip, port := c.field("service/any", ".spec.clusterIP"), c.field("service/any", ".spec.ports[0].nodePort")
	otherPort := c.field("service/fixed", ".spec.ports[0].nodePort")
	c.Kubectl("", "delete", "-n", "shop", "service/fixed", "service/any")
	c.Kubectl(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "newcomer"},
	  "spec": {"type": "NodePort", "clusterIP": "10.0.0.10", "ports": [{"port": 80, "nodePort": 30010}]}}`, "create", "-f", "-")
	c.Kubectl("", "create", "-n", "shop", "service", "clusterip", "any", "--tcp=80", "--clusterip=10.0.0.11")

	exported := c.export(t, "--prefix", "/blue/services/specs/shop/")
	requireSays(t, exported, "cluster IP 10.0.0.10 back, as the Service default/newcomer has", "node port 30010 back, as", ip+" back, as it now has another")
	c.apply(t, exported)
	got := []string{c.field("service/any", ".spec.ports[0].nodePort"), c.field("service/any", ".spec.clusterIP"), c.field("service/fixed", ".spec.ports[0].nodePort")}
	if want := port + " 10.0.0.11 " + otherPort; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (c kubeCluster) bringBackTerminating(t *testing.T) {
	deletesData := []string{"patch", "pv", "disk", "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`}
	requireWhole := func() {
		t.Helper()
		c.awaitPhase(t, "pv/disk", "Bound")
		c.awaitPhase(t, "pvc/uploads", "Bound")
		got := c.field("pv/disk", ".spec.claimRef.uid}{.metadata.deletionTimestamp} {.spec.persistentVolumeReclaimPolicy")
		if want := c.field("pvc/uploads", ".metadata.uid}{.metadata.deletionTimestamp") + " Retain"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	c.Kubectl("", deletesData...)
	c.Kubectl("", "delete", "pv", "disk", "--wait=false")
	exported := c.export(t, "--kind", "pv")
	c.follow(t, exported, "PersistentVolume/disk")
	c.awaitPhase(t, "pvc/uploads", "Lost")
	c.apply(t, exported)
	requireWhole()

	c.Kubectl("", deletesData...)
	c.Kubectl(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "user", "namespace": "shop"}, "spec": {"nodeName": "a",
	  "containers": [{"name": "a", "image": "a"}], "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "uploads"}}], "tolerations": [{"operator": "Exists"}]}}`, "create", "-f", "-")
	c.Kubectl("", "delete", "-n", "shop", "pvc/uploads", "--wait=false")
	c.follow(t, c.export(t, "-n", "shop", "--kind", "pvc"), "PersistentVolumeClaim/uploads")
	c.Kubectl("", "delete", "-n", "shop", "pod/user", "--force")
	c.awaitPhase(t, "pv/disk", "Released")
	c.apply(t, c.export(t, "-n", "shop", "--kind", "pvc"))
	requireWhole()
}
