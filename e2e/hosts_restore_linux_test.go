//go:build hosts

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/internal/testutil/testhost"
)

const hostKubeconfig = `{
  "current-context": "test",
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
  "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
  "users": [{"name": "admin", "user": {"token": "test"}}]
}`

// apiServerFlags are for a host that installKubernetes has readied.
const apiServerFlags = "--cert-dir=/etc/kubernetes/test --token-auth-file=/etc/kubernetes/test/tokens.csv --authorization-mode=RBAC " +
	"--service-cluster-ip-range=10.0.0.0/24 --endpoint-reconciler-type=none --service-account-issuer=test " +
	"--service-account-key-file=/etc/kubernetes/test/sa.key --service-account-signing-key-file=/etc/kubernetes/test/sa.key"

func installKubernetes(h *testhost.Host, programs ...string) {
	for _, name := range append(programs, "kube-apiserver", "kubectl") {
		h.Install(filepath.Join(os.Getenv("KUBE_BIN"), name), "/usr/bin/"+name)
	}
	h.Write("/etc/kubernetes/test/tokens.csv", "test,admin,admin,system:masters\n")
	h.Write("/etc/kubernetes/test/admin.conf", hostKubeconfig)
	h.Run("ssh-keygen -q -t ecdsa -m PEM -N '' -f /etc/kubernetes/test/sa.key")
}

const kubectl = "kubectl --kubeconfig /etc/kubernetes/test/admin.conf --cache-dir /run/kubectl "

// hostCluster is three members under Debian's unit, with a control plane on the first host.
type hostCluster struct {
	*testhost.Host
	t   *testing.T
	all []*testhost.Host
}

func bootHostCluster(t *testing.T) hostCluster {
	all := bootHosts(t, 3)
	c := hostCluster{all[0], t, all}
	for _, h := range all {
		h.Unpack("etcd-server")
		h.Install(etcdtest.V36.Binary(t), "/usr/bin/etcd")
		h.Write("/etc/systemd/system/etcd.service.d/test.conf", "[Service]\nStandardOutput=append:/run/etcd.log\n")
		h.Write("/etc/default/etcd", fmt.Sprintf("ETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_CLUSTER=%s\nETCD_INITIAL_ADVERTISE_PEER_URLS=http://%[2]s:2380\n"+
			"ETCD_LISTEN_PEER_URLS=http://%[2]s:2380,http://%[2]s:2381\nETCD_LISTEN_CLIENT_URLS=http://%[2]s:2379\nETCD_ADVERTISE_CLIENT_URLS=http://%[2]s:2379\n",
			c.peerURLs(2380), h.Address))
		h.Run("useradd --system etcd; chown etcd /var/lib/etcd; chmod 700 /var/lib/etcd; systemctl daemon-reload; systemctl start --no-block etcd")
	}
	installKubernetes(c.Host, "kube-controller-manager")
	c.Await("systemctl is-active etcd")
	c.StartService("kube-apiserver", apiServerFlags+" --advertise-address="+c.Address+" --etcd-servers=http://cp1:2379,http://cp2:2379,http://cp3:2379")
	c.Await(kubectl + "get --raw /readyz")
	c.StartService("kube-controller-manager", "--kubeconfig=/etc/kubernetes/test/admin.conf --secure-port=0 --controllers=namespace --leader-elect=false")
	return c
}

func (c hostCluster) peerURLs(port int) string {
	var pairs []string
	for _, h := range c.all {
		pairs = append(pairs, fmt.Sprintf("%s=http://%s:%d", h.Name, h.Address, port))
	}
	return strings.Join(pairs, ",")
}

// commands returns those under a heading of the page, with the test's values in place of the manual's.
func (c hostCluster) commands(heading string, replacements ...string) (lines []string) {
	for line := range strings.Lines(manualSection(c.t, "restore.md", heading)) {
		if strings.HasPrefix(line, "etcdmend ") {
			lines = append(lines, strings.NewReplacer(replacements...).Replace(strings.TrimSpace(line)))
		}
	}
	return lines
}

func (c hostCluster) paint(colour string) {
	c.Await(kubectl + "-n shop create configmap settings --from-literal=colour=" + colour + " --dry-run=client -o yaml | " + kubectl + "apply -f -")
}

// requireColour judges by what kubectl shows, and then has every member serve a new write.
func (c hostCluster) requireColour(colour string) {
	c.t.Helper()
	c.Await(kubectl + "get --raw /readyz")
	requireOnHost(c.t, c.Host, exitFine, kubectl+"-n shop get configmap settings -o jsonpath='{.data.colour}.'", colour+".")
	c.Await("etcdmend cluster http://cp1:2379 http://cp2:2379 http://cp3:2379")
}

func (c hostCluster) loseDisks(hosts ...*testhost.Host) {
	for _, h := range hosts {
		h.Run("systemctl kill --signal=KILL etcd; systemctl stop etcd; rm -r /var/lib/etcd/*")
	}
}

func TestHostsWithTheRestoreRunbooks(t *testing.T) {
	t.Parallel()
	c := bootHostCluster(t)
	// A lone saver proves a time only on the leader, as this control plane renews no Leases.
	c.Await("etcdctl --endpoints http://cp1:2379,http://cp2:2379,http://cp3:2379 move-leader $(etcdctl --endpoints http://cp1:2379 endpoint status | cut -d, -f2)")
	c.Run(kubectl + "create namespace shop; mkdir -p /backup/daily; etcdmend repo init --no-encryption --repo /backup/etcd")
	c.StartService("etcdmend", "repo save --follow --interval 100ms --repo /backup/etcd /var/lib/etcd")
	awaitSaved := func() string {
		return strings.TrimSpace(c.Run(`now=$(date +%s); for try in $(seq 900); do
			to=$(etcdmend repo list --repo /backup/etcd -w json 2>/dev/null | grep -o '"to":"[^"]*' | tail -n 1 | cut -c7-)
			[ "$(date -d "${to:-1970-01-02}" +%s)" -gt $((now + 1)) ] && exec date -Ins; sleep 0.1; done; exit 1`))
	}

	// The saver must see green come, as that dates the write after it.
	c.paint("yellow")
	awaitSaved()
	c.paint("green")
	good := strings.Replace(awaitSaved(), ",", ".", 1)
	c.paint("black")
	awaitSaved()
	requireOnHost(t, c.Host, exitFine, c.commands("k3s, RKE2, Talos, k0s and OpenShift", "14:05", good, "before.db", "/run/before.db")[0], "revision raised")
	requireOnHost(t, c.Host, exitFine, c.commands("Go back to a time", "14:05", good)[0]+" --yes", "configmaps 1", "the unit kube-apiserver.service", "etcd serves")
	c.requireColour("green")

	c.Run(kubectl + "delete namespace shop --wait=false")
	c.Await("! " + kubectl + "-n shop get configmap settings")
	c.Run("systemctl stop kube-controller-manager")
	marked := regexp.MustCompile(`\(revision (\d+)\)`).FindStringSubmatch(c.Run("etcdmend export --live -n shop --before-delete /var/lib/etcd"))[1]
	commands := c.commands("Go back without a backup", "411", marked)
	safe := regexp.MustCompile(`namespace shop deleted.* safe: revision (\d+)`).FindStringSubmatch(c.Run(commands[0]))[1]
	requireOnHost(t, c.Host, exitFine, commands[1]+" --dry-run", "shop is Terminating", "use --to-revision "+safe)
	c.Run(c.commands("Go back without a backup", "411", safe)[1] + " --yes")
	c.requireColour("green")
	requireOnHost(t, c.Host, exitFine, kubectl+"get namespace shop", "Active")

	c.paint("blue")
	c.Run("etcdctl --endpoints http://cp1:2379 snapshot save /backup/daily/today.db")
	c.paint("black")
	c.loseDisks(c.all...)
	c.Run(c.commands("The disks are lost")[0] + " --yes")
	c.requireColour("blue")

	c.paint("red")
	c.Await("etcdctl --endpoints http://cp1:2379 get /registry/configmaps/shop/settings | grep -qa red")
	c.loseDisks(c.all[1:]...)
	c.Run(c.commands("Quorum is lost")[0] + " --yes")
	c.requireColour("red")

	c.paint("white")
	c.Run(c.commands("The addresses are new", "cp1=https://10.1.0.1:2380,cp2=https://10.1.0.2:2380,cp3=https://10.1.0.3:2380", c.peerURLs(2381))[0] + " --yes")
	c.requireColour("white")
	requireOnHost(t, c.Host, exitFine, "etcdctl --endpoints http://cp1:2379 member list", "30:2381")

	commands = c.commands("One member", "https://", "http://")
	c.all[2].Run("systemctl stop etcd; dd if=/dev/zero of=/var/lib/etcd/member/snap/db bs=8k count=1 conv=notrunc")
	c.Run(commands[0] + " --yes")
	c.requireColour("white")
	c.loseDisks(c.all[2])
	c.paint("grey")
	c.Await(commands[1] + " --dry-run")
	c.Run(commands[1] + " --yes")
	c.requireColour("grey")
}

const apiServerPod = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 2
  containers:
  - name: kube-apiserver
    image: %s/kube-apiserver:1
    args: ["%s"]
    volumeMounts: [{name: config, mountPath: /etc/kubernetes}]
  volumes: [{name: config, hostPath: {path: /etc/kubernetes}}]
`

// restartStaticPods goes on from a host on which kubeadm's etcd serves.
func restartStaticPods(t *testing.T, h *testhost.Host, etcdctl string) {
	const manifests, pki = "/etc/kubernetes/manifests/", "/etc/kubernetes/pki/etcd/"
	h.Install(etcdtest.V35.Binary(t), "/usr/bin/etcd")
	h.AddImage("etcd:"+string(etcdtest.V35), "/usr/bin/etcd")
	rollback := regexp.MustCompile(`etcdmend downgrade .*--restart.*`).FindString(manualSection(t, "rollback.md", "A cluster"))
	rollback = strings.NewReplacer("3.5.21", string(etcdtest.V35), " cp2: cp3:", "").Replace(rollback)
	requireOnHost(t, h, exitFine, rollback+" --yes", "becomes "+testhost.Repository+"/etcd:"+string(etcdtest.V35), "--experimental-initial-corrupt-check", "etcd serves")
	requireOnHost(t, h, exitFine, etcdctl+"endpoint status; "+etcdctl+"get /kept", string(etcdtest.V35), "value")

	installKubernetes(h)
	h.AddImage("kube-apiserver:1", "/usr/bin/kube-apiserver")
	flags := fmt.Sprintf("%s --advertise-address=%s --etcd-servers=https://127.0.0.1:2379 --etcd-cafile=%[3]sca.crt --etcd-certfile=%[3]sserver.crt --etcd-keyfile=%[3]sserver.key", apiServerFlags, h.Address, pki)
	h.Write(manifests+"kube-apiserver.yaml", fmt.Sprintf(apiServerPod, testhost.Repository, strings.ReplaceAll(flags, " ", `", "`)))
	h.Await(kubectl + "create namespace kept")
	h.Run(etcdctl + "snapshot save /run/backup.db; " + kubectl + "create namespace mistake")
	const state = "cksum " + manifests + "*; ls /etc/kubernetes"
	before, kubelet := h.Run(state), h.Run("systemctl show -P MainPID kubelet")

	requireOnHost(t, h, exitFine, "etcdmend restore --from /run/backup.db --restart --yes cp1:", "the static pod kube-apiserver", "etcd serves")
	h.Await(kubectl + "get namespace kept")
	requireOnHost(t, h, exitProblem, kubectl+"get namespace mistake", "not found")
	if after := h.Run(state); after != before || h.Run("systemctl show -P MainPID kubelet") == kubelet {
		t.Errorf("want the same manifests under a new kubelet, but they went from\n%s\nto\n%s", before, after)
	}
}
