//go:build kube

package e2e

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const (
	definitionName = "widgets.example.com"
	// Two of the Deployment, one each of the StatefulSet and the Job, and a bare one.
	shopPods = 5
)

// startShop returns a control plane with one namespace of the common kinds.
func startShop(t *testing.T, flags ...string) (*etcdtest.Member, *etcdtest.ControlPlane) {
	t.Helper()
	m := etcdtest.Start(t, etcdtest.V36, 1).Members[0]
	kube := etcdtest.StartControlPlane(t, m, flags...)
	kube.Kubectl("", "apply", "-f", "testdata/definition.yaml")
	kube.Kubectl("", "wait", "--for=condition=established", "crd/"+definitionName)
	kube.Kubectl("", "apply", "-f", "testdata/shop.yaml")
	etcdtest.Eventually(t, "the namespace admits a pod", func() bool {
		_, err := kube.TryKubectl("", "run", "-n", "shop", "debug", "--image=debug:1")
		return err == nil
	})
	awaitPods(t, kube)
	return m, kube
}

func awaitPods(t *testing.T, kube *etcdtest.ControlPlane) {
	t.Helper()
	etcdtest.Eventually(t, "the controllers have made the pods", func() bool {
		return len(strings.Fields(kube.Kubectl("", "get", "pods", "-n", "shop", "-o", "name"))) == shopPods
	})
}

func TestKubernetesObjectsReadAsKubectlPrintsThem(t *testing.T) {
	t.Parallel()
	m, kube := startShop(t)
	kube.StopControllers()
	resources := strings.Fields(kube.Kubectl("", "api-resources", "--verbs=list,create", "-o", "name"))
	var served unstructured.UnstructuredList
	if err := served.UnmarshalJSON([]byte(kube.Kubectl("", "get", strings.Join(resources, ","), "-A", "-o", "json"))); err != nil {
		t.Fatal(err)
	}
	backup := saveBackup(t, m)
	mustExit(t, exitFine, "export", "--all", "--prefix", "/registry/", "-w", "table", backup) // so no field passes for unknown

	type storedObject struct {
		key    string
		latest *unstructured.Unstructured
	}
	stored := map[types.UID]storedObject{}
	for line := range strings.Lines(mustExit(t, exitFine, "db", "keys", "-w", "json", "--prefix", "/registry/", backup).stdout) {
		var row struct{ Key string }
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		latest := getObject(t, backup, row.Key)
		stored[latest.GetUID()] = storedObject{row.Key, latest}
	}
	kinds, compared := map[string]bool{}, 0
	for _, want := range served.Items {
		found, ok := stored[want.GetUID()]
		if !ok {
			t.Errorf("the db seems to lack %s %s", want.GetKind(), want.GetName())
			continue
		}
		// The API server goes on writing, such as its own Lease, so the backup can be newer than what kubectl saw.
		got := found.latest
		if got.GetResourceVersion() != want.GetResourceVersion() {
			got = getObject(t, "--rev", want.GetResourceVersion(), backup, found.key)
		}
		if got.GetAPIVersion() == want.GetAPIVersion() { // else the server converts it
			kinds[want.GetKind()], compared = true, compared+1
			if diff := cmp.Diff(asStored(t, want), got.Object); diff != "" {
				t.Errorf("%s %s: -kubectl +ours:\n%s", want.GetKind(), want.GetName(), diff)
			}
		}
	}
	if t.Logf("compared %d objects of %d kinds", compared, len(kinds)); len(kinds) < 25 {
		t.Errorf("only these kinds were compared: %v", kinds)
	}
}

func getObject(t *testing.T, args ...string) *unstructured.Unstructured {
	t.Helper()
	var object unstructured.Unstructured
	printed := mustExit(t, exitFine, append([]string{"db", "get", "-w", "json"}, args...)...).stdout
	if err := object.UnmarshalJSON([]byte(printed)); err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return &object
}

// asStored takes away the defaults that the API server adds only as it reads.
func asStored(t *testing.T, served unstructured.Unstructured) map[string]any {
	t.Helper()
	switch served.GetKind() {
	case "PersistentVolumeClaim":
		unstructured.RemoveNestedField(served.Object, "status", "phase")
	case "StatefulSet":
		templates, _, err := unstructured.NestedFieldNoCopy(served.Object, "spec", "volumeClaimTemplates")
		if err != nil {
			t.Fatal(err)
		}
		for _, template := range templates.([]any) {
			delete(template.(map[string]any), "apiVersion")
			delete(template.(map[string]any), "kind")
		}
	}
	return served.Object
}

func TestKubernetesTakesBackADeletedNamespace(t *testing.T) {
	t.Parallel()
	// Everything is encrypted, but for the few records that the API server exempts.
	keys := "--encryption-provider-config=" + savedAs(t, "enc.json", configOf("*.*", "all", "k"))
	m, kube := startShop(t, keys)
	c := kubeCluster{ControlPlane: kube}
	requireSays(t, mustExit(t, exitFine, "verify", "--objects", "--strict", keys, saveBackup(t, m)), "Decoded ")
	exportShop := func() result { return mustExit(t, exitFine, "export", keys, "--namespace", "shop", saveBackup(t, m)) }
	definition := func() string { return kube.Kubectl("", "get", "crd", definitionName, "-o", "jsonpath={.spec}") }
	kube.Kubectl("", "patch", "-n", "shop", "cronjob/report", "-p", `{"spec":{"suspend":false}}`)
	wantShop, wantDefinition := exportShop(), definition()
	kube.Kubectl("", "delete", "namespace", "shop")
	requireStory(t, m, keys, wantShop)
	kube.Kubectl("", "delete", "crd", definitionName)
	m.Compact()

	deleted := on(m, "export", "--live", "--before-delete", keys)
	c.apply(t, mustExit(t, exitFine, append(deleted, "--prefix", "/registry/apiextensions.k8s.io/")...))
	kube.Kubectl("", "wait", "--for=condition=established", "crd/"+definitionName)
	if diff := cmp.Diff(wantDefinition, definition()); diff != "" {
		t.Errorf("the definition: -before +after:\n%s", diff)
	}
	c.apply(t, mustExit(t, exitFine, append(deleted, "--namespace", "shop")...))
	awaitPods(t, kube)
	requireManifests(t, wantShop, exportShop())
}

// requireStory follows the deletion of the namespace, and runs the commands that the summary prints.
func requireStory(t *testing.T, m *etcdtest.Member, keys string, wantShop result) {
	story := mustExit(t, exitFine, append(runbook(t, "past.md", "What happened", "/var/lib/etcd", m.Dir)[0], keys)...)
	lines, _, _ := strings.Cut(story.stdout, "\n\n")
	const ending = `CronJob shop/report changed by kubectl-patch: suspend true to false +safe: revision \d+\n` +
		`.?\d\d:\d\d:\d\d +namespace shop deleted, with 1 Deployment, 1 StatefulSet.* +safe: revision \d+$`
	if !regexp.MustCompile(ending).MatchString(lines) || regexp.MustCompile(`.{101}`).MatchString(lines) || strings.Count(lines, "\n") > 25 {
		t.Errorf("the story is:\n%s", lines)
	}
	requireManifests(t, wantShop, mustExit(t, exitFine, printedCommand(t, story, "export")...))
	serve := append(printedCommand(t, story, "serve"), "--for=1ms")
	serve[1] = "--kubeconfig=" + filepath.Join(t.TempDir(), "past.yaml")
	requireSays(t, mustExit(t, exitFine, serve...), "This moment is proved.")
}
