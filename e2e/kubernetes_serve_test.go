//go:build kube

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const commonKinds = "po,deploy,rs,sts,ds,jobs,cj,svc,ing,cm,secrets,ns,no,pvc,pv,widgets"

var questions = []string{
	"get " + commonKinds + " -A -o wide",
	"get " + commonKinds + ",hpa,pdb,netpol,roles,sa,quota,crd -A -o yaml --show-managed-fields",
	"get events -n shop --chunk-size=3",
	"get all -n shop -o name",
	"get pods -A --chunk-size=2 --show-labels --sort-by=.metadata.name",
	"get pods -l tier,tier!=front",
	"get pods -A --field-selector=spec.nodeName=worker,status.phase!=Pending",
	"get pods -A --field-selector=spec.nodeName=,spec.hostNetwork=false",
	"get pod crashing --subresource=status -o json",
	"get ns shop",
	"get replicationcontrollers -A",
	"get pod absent",
	"describe -n shop deploy,po,svc,ing,sts,job,cj,pvc,hpa,secret,widget",
	"describe ns/shop node/worker",
	"auth can-i list secrets",
}

// withoutAges also evens out the columns, whose widths depend on them.
func withoutAges(answer string) string {
	answer = regexp.MustCompile(`\b(\d+[ydhms])+\b`).ReplaceAllString(answer, "AGE")
	return regexp.MustCompile(` +`).ReplaceAllString(answer, " ")
}

func TestKubernetesIsServedAsItWas(t *testing.T) {
	t.Parallel()
	m, kube := startShop(t)
	kube.StopControllers()
	kube.Kubectl("", "apply", "--server-side", "-f", "testdata/running.yaml")
	kube.Kubectl("", "apply", "--server-side", "--subresource=status", "-f", "testdata/running.yaml")
	ask := func(question string, flags ...string) string {
		answer, err := kube.TryKubectl("", append(strings.Fields(question), flags...)...)
		if err != nil {
			_, answer, _ = strings.Cut(err.Error(), "\n")
		}
		return answer
	}
	want := map[string]string{}
	for _, question := range questions {
		want[question] = withoutAges(ask(question))
	}
	revision := m.Status().Header.Revision
	kube.Kubectl("", "delete", "deploy,widgets", "--all", "--wait=false", "-n", "shop")

	config := filepath.Join(t.TempDir(), "past.yaml")
	command := runbook(t, "past.md", "Look at the past with kubectl", "--at 14:05", fmt.Sprint("--rev ", revision), "past.yaml", config, "/backup/etcd", saveBackup(t, m), " &", "")[0]
	server := etcdtest.StartHelper(t, asProgram(command...))
	awaitSaying(t, server, "This moment is proved.")
	for _, question := range questions {
		if diff := cmp.Diff(want[question], withoutAges(ask(question, "--kubeconfig", config))); diff != "" {
			t.Errorf("kubectl %s (-real +served):\n%s", question, diff)
		}
	}
	for question, words := range map[string]string{"delete pod done": "cannot be changed", "create ns new": "cannot be changed", "auth can-i delete pods": "no", "get ns --token=wrong": "logged in"} {
		if answer := ask(question, "--kubeconfig", config); !contains(t, answer, words) {
			t.Errorf("kubectl %s: %s", question, answer)
		}
	}
	if info, err := os.Stat(config); err != nil || info.Mode() != 0o600 {
		t.Errorf("the kubeconfig is %v, %v", info, err)
	}
	server.Signal(syscall.SIGTERM)
	etcdtest.Eventually(t, "the kubeconfig is gone", func() bool { return isAbsent(config) })
}
