//go:build kube

package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// kubeCluster is a control plane with a prefix of its own and all three providers.
type kubeCluster struct {
	*etcdtest.ControlPlane
	member *etcdtest.Member
	keys   string
}

func (c kubeCluster) runbook(t *testing.T, heading string, replacements ...string) [][]string {
	return runbook(t, "kubernetes.md", heading, append(replacements, "/var/lib/etcd", c.member.Dir, "/etc/kubernetes/enc.yaml", c.keys, " > shop.yaml", "")...)
}

func (c kubeCluster) field(object, path string) string {
	return c.Kubectl("", "get", "-n", "shop", object, "-o", "jsonpath={"+path+"}")
}

// awaitClock waits until the files can tell what came before now.
func (c kubeCluster) awaitClock(t *testing.T) time.Time {
	now := time.Now()
	etcdtest.Eventually(t, "a Lease is renewed", func() bool {
		var report struct {
			Span struct{ Latest time.Time } `json:"time_span"`
		}
		must(t, json.Unmarshal([]byte(mustExit(t, exitFine, "inspect", "--live", "-w", "json", c.member.Dir).stdout), &report))
		return report.Span.Latest.After(now.Add(500*time.Millisecond)) && time.Now().After(report.Span.Latest)
	})
	return time.Now()
}

func TestKubernetesRunbooks(t *testing.T) {
	t.Parallel()
	c := kubeCluster{member: etcdtest.Start(t, etcdtest.V36, 1).Members[0], keys: savedAs(t, "enc.yaml", encryptionWith("k"))}
	c.ControlPlane = etcdtest.StartControlPlane(t, c.member, "--etcd-prefix=/blue", "--encryption-provider-config="+c.keys)
	c.Kubectl("", "apply", "-f", "testdata/stateful.yaml")
	c.Kubectl("", "wait", "-n", "shop", "--for=jsonpath={.status.phase}=Bound", "--timeout=90s", "pvc/uploads")
	t.Run("deleted namespace", c.bringBackNamespace)
	t.Run("time", c.goBackInTime)
	t.Run("taken addresses", c.giveUpTakenAddresses)
	t.Run("terminating volume", c.bringBackTerminating)
	t.Run("undecodable object", c.findUndecodable)
	t.Run("providers", c.readAsTheServerDoes)
}

func (c kubeCluster) bringBackNamespace(t *testing.T) {
	// A plain kubectl apply copies an object into an annotation, which holds 256 KiB.
	large := strings.Repeat("a", 300<<10)
	c.Kubectl(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large", "namespace": "shop"}, "data": {"a": "`+large+`"}}`, "create", "-f", "-")
	addresses := func() string {
		return c.field("services", ".items[*].spec.clusterIP} {.items[*].spec.ports[*].nodePort")
	}
	before := addresses()
	c.Kubectl("", "delete", "namespace", "shop")
	c.Kubectl("", "wait", "--for=jsonpath={.status.phase}=Released", "--timeout=90s", "pv/disk")
	c.member.Compact()

	deleted := []string{"export", "--live", "-n", "shop", "--before-delete", c.member.Dir}
	requireSays(t, mustExit(t, exitProblem, deleted...), "missing /blue/secrets/shop/database", "--encryption-provider-config")
	requireSays(t, mustExit(t, exitProblem, append(deleted, "--encryption-provider-config", savedAs(t, "enc.yaml", encryptionWith("x")))...),
		`aescbc v1 with the key "`+datedKey+`"`, `secretbox v1 with the key "box"`, `aesgcm v1 with the key "gcm"`)

	exported := mustExit(t, exitFine, c.runbook(t, "Bring back a deleted namespace")[0]...)
	requireSays(t, exported, "chose the deletion of the namespace shop that began at "+time.Now().Format("2006-"))
	c.apply(t, exported)
	if after := addresses(); after != before || len(strings.Fields(after)) != 5 || c.field("configmap/large", ".data.a") != large {
		t.Errorf("the large object is wrong, or the addresses %q became %q", before, after)
	}
	c.Kubectl("", "wait", "-n", "shop", "--for=jsonpath={.status.phase}=Bound", "--timeout=90s", "pvc/uploads")
	got := []string{
		c.field("secret/database", ".data.password"), c.field("configmap/settings", ".data.colour"), c.field("pvc/uploads", ".spec.volumeName"),
		c.field("service/fixed", ".spec.clusterIP"), c.field("service/fixed", ".spec.ports[1].nodePort"),
	}
	if want := "cGE1NQ== red disk 10.0.0.10 30010"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (c kubeCluster) goBackInTime(t *testing.T) {
	paint := func(colour, manager string) (before, after time.Time) {
		before = time.Now()
		c.Kubectl("", "patch", "-n", "shop", "configmap/settings", "--field-manager", manager, "-p", `{"data":{"colour":"`+colour+`"}}`)
		return before, time.Now()
	}
	start, _ := paint("green", "alice")
	good := c.awaitClock(t)
	before, after := paint("black", "mallory")
	end := c.awaitClock(t)
	c.member.Compact()

	backup, stamp := filepath.Join(t.TempDir(), "before.db"), func(at time.Time) string { return at.Format(time.RFC3339Nano) }
	commands := c.runbook(t, "Go back to a time", "14:00", stamp(start), "14:05", stamp(good), "14:10", stamp(end))
	decrypt := "--encryption-provider-config=" + c.keys
	requireSays(t, mustExit(t, exitFine, append(commands[0], decrypt, "--values")...), "TIME (", "manager=alice", "    -  colour: green\n    +  colour: black\n")
	found := 0
	for line := range strings.Lines(mustExit(t, exitFine, append(commands[0], decrypt, "-w", "json")...).stdout) {
		var write struct {
			Manager  string
			Earliest time.Time `json:"time_earliest"`
			Latest   time.Time `json:"time_latest"`
		}
		if must(t, json.Unmarshal([]byte(line), &write)); write.Manager != "mallory" {
			continue
		}
		found++
		if t.Log("placed within", write.Latest.Sub(write.Earliest)); write.Earliest.After(after) || write.Latest.Before(before) || write.Earliest.Before(start) {
			t.Errorf("a write between %v and %v is listed as %s", before, after, line)
		}
	}
	if found != 1 {
		t.Errorf("mallory has %d writes", found)
	}

	requireSays(t, mustExit(t, exitFine, "recover", "--live", "--to-time", stamp(good), "--output", backup, c.member.Dir), "surely before", "Proved whole")
	const key = "/blue/configmaps/shop/settings"
	for _, reader := range [][]string{commands[1], {"db", "get", backup, key}, {"db", "get", "--live", "--at", stamp(good), c.member.Dir, key}} {
		requireSays(t, mustExit(t, exitFine, append(reader, decrypt)...), "colour: green")
	}
	logged := mustExit(t, exitFine, "wal", "entries", "--live", "--since", stamp(good), "--key", key, "--values", decrypt, c.member.Dir)
	if strings.Count(logged.stdout, "\n") > 3 || strings.Contains(logged.stdout, "k8s:enc:") {
		t.Errorf("want the last write, in the clear: %s", logged)
	}
	requireSays(t, mustExit(t, exitProblem, "db", "keys", "--live", "--at", "2h", c.member.Dir), "out of reach: the files cover the time from")
	c.apply(t, mustExit(t, exitFine, append(commands[1], decrypt)...))
	if colour := c.field("configmap/settings", ".data.colour"); colour != "green" {
		t.Errorf("after the export was applied, the colour is %s", colour)
	}
}

func (c kubeCluster) findUndecodable(t *testing.T) {
	verify := append(c.runbook(t, "An object that kubectl cannot list")[0], "--encryption-provider-config", c.keys)
	requireSays(t, mustExit(t, exitFine, verify...), "Decoded ")
	const key = "/blue/serviceaccounts/shop/broken"
	whole := mustExit(t, exitFine, "db", "get", "--live", "--raw", c.member.Dir, "/blue/namespaces/shop").stdout
	c.member.Put(key, whole[:len(whole)/2])
	var r result
	etcdtest.Eventually(t, "the db has the write", func() bool { r = run(verify...); return r.exit == exitProblem })
	requireSays(t, r, "object.undecodable", "etcdmend db delete --key "+key, "1 error")
}
