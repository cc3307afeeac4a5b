//go:build hosts

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/testhost"
)

// gateBlock returns the one block of a language on the page about gates.
func gateBlock(t *testing.T, language string) string {
	page, err := os.ReadFile("../docs/startup-gate.md")
	must(t, err)
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(string(page))[1]
}

// bootHosts returns hosts that reach each other, with etcdmend where its package puts it.
func bootHosts(t *testing.T, count int) (all []*testhost.Host) {
	program := filepath.Join(t.TempDir(), "etcdmend")
	if output, err := exec.Command("go", "build", "-o", program, "..").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for i := range count {
		h := testhost.Boot(t, i+1)
		h.Install(program, "/usr/bin/etcdmend")
		h.Unpack("etcd-client")
		all = append(all, h)
	}
	testhost.Connect(all...)
	return all
}

func requireOnHost(t *testing.T, h *testhost.Host, want int, script string, words ...string) string {
	t.Helper()
	output, exit := h.Try(script)
	for _, word := range words {
		if !strings.Contains(output, word) {
			exit = -1
		}
	}
	if exit != want {
		t.Fatalf("want exit %d and %q, but got %d: %s\n%s", want, words, exit, script, output)
	}
	return output
}

// followNext runs the command that a failed check ends with.
func followNext(t *testing.T, h *testhost.Host, words ...string) {
	t.Helper()
	output := strings.TrimSpace(requireOnHost(t, h, exitProblem, "etcdmend check 2>/dev/null", words...))
	h.Run(strings.TrimPrefix(output[strings.LastIndex(output, "\n")+1:], "next: ") + " --yes")
}

func TestHostWithDebiansUnit(t *testing.T) {
	t.Parallel()
	h := bootHosts(t, 1)[0]
	h.Unpack("etcd-server")
	h.Write("/etc/systemd/system/etcd.service.d/check.conf", gateBlock(t, "ini"))
	h.Write("/etc/systemd/system/etcd.service.d/test.conf", "[Service]\nRestart=no\nStandardOutput=append:/run/etcd.log\n")
	h.Run("useradd --system etcd; chown etcd /var/lib/etcd; systemctl daemon-reload")
	start := func() { h.Run("systemctl reset-failed; systemctl start etcd || { cat /run/etcd.log; exit 1; }") }
	start()
	h.Run("etcdctl put /kept value")
	requireOnHost(t, h, exitFine, "etcdmend check", "found /var/lib/etcd/default, from the unit", "ok: etcd 3.4.23")
	h.Run("systemctl stop etcd")

	// etcd itself would start, and serve an empty store.
	h.Write("/etc/default/etcd", "ETCD_DATA_DIR=/var/lib/etcd/default/member\n")
	requireOnHost(t, h, exitProblem, "systemctl start etcd || { cat /run/etcd.log; exit 1; }", "dir.elsewhere")
	h.Write("/etc/default/etcd", "")

	h.Run("dd if=/dev/zero of=/var/lib/etcd/default/member/snap/db bs=8k count=1 conv=notrunc")
	requireOnHost(t, h, exitProblem, "systemctl reset-failed; systemctl start etcd")
	followNext(t, h, "db.no-meta")
	start()
	requireOnHost(t, h, exitFine, "etcdctl get /kept", "value")

	// The new voter can join only while this member runs.
	h.Run("etcdctl member add cp2 --peer-urls=http://127.0.0.1:12380; systemctl stop etcd; systemctl reset-failed; systemctl start --no-block etcd")
	h.Await(`[ "$(systemctl show -P SubState etcd)" = start ] && grep -q members.never-started /run/etcd.log`)
}

func TestHostWithKubeadmsPod(t *testing.T) {
	t.Parallel()
	const manifest, aside, pki = "/etc/kubernetes/manifests/etcd.yaml", "/etc/kubernetes/etcd.yaml", "/etc/kubernetes/pki/etcd"
	const etcdctl = "etcdctl --endpoints https://127.0.0.1:2379 --cacert " + pki + "/ca.crt --cert " + pki + "/server.crt --key " + pki + "/server.key "
	h := bootHosts(t, 1)[0]
	h.StartKubelet()
	h.Install(etcdtest.V36.Binary(t), "/usr/bin/etcd")
	h.AddImage("etcd:"+string(etcdtest.V36), "/usr/bin/etcd")
	h.AddImage("etcdmend:1", "/usr/bin/etcdmend")
	h.Write("/run/kubeadm.yaml", `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: `+h.Address+`}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
etcd: {local: {imageRepository: `+testhost.Repository+`, imageTag: `+string(etcdtest.V36)+`}}
`)
	h.Run(`for phase in "certs etcd-ca" "certs etcd-server" "certs etcd-peer" "etcd local"; do kubeadm init phase $phase --config /run/kubeadm.yaml; done`)
	h.Await(etcdctl + "put /kept value")
	requireOnHost(t, h, exitFine, "etcdmend check", "found /var/lib/etcd, from kubeadm's "+manifest, "ok: etcd 3.6.18", "not covered: the network")

	h.Run("mv " + manifest + " " + aside)
	h.Await("! grep -qsx etcd /proc/[0-9]*/comm")
	h.Run("mv " + pki + "/peer.key /run/")
	requireOnHost(t, h, exitProblem, "etcdmend check", "moved aside", "cert.missing")
	h.Run("mv /run/peer.key " + pki)

	written := h.Run("cat " + aside)
	gate := "  " + strings.ReplaceAll(strings.TrimSpace(gateBlock(t, "yaml")), "\n", "\n  ")
	h.Write(aside, strings.Replace(written, "\nspec:\n", "\nspec:\n"+gate+"\n", 1))
	h.Run("dd if=/dev/zero of=/var/lib/etcd/member/snap/db bs=8k count=1 conv=notrunc; mv " + aside + " " + manifest)
	h.Await("grep -q db.no-meta /var/log/pods/*/check/*.log")
	h.Run("mv " + manifest + " " + aside)
	followNext(t, h, "db.no-meta")
	h.Run("mv " + aside + " " + manifest)
	h.Await(etcdctl + "get /kept | grep -q value")

	restartStaticPods(t, h, etcdctl)
}
