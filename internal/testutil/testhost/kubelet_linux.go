//go:build hosts

package testhost

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// Repository has the host's images, none of which is ever pulled.
const Repository = "registry.example"

const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + Repository + `/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
fileCheckFrequency: 1s
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
enableServer: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
evictionHard: {}
resolvConf: ""
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
`

// StartKubelet runs containerd, and a kubelet with no API server. It takes that and kubeadm from $KUBE_BIN.
func (h *Host) StartKubelet() {
	h.Unpack("containerd", "runc", "busybox-static")
	for _, name := range []string{"kubelet", "kubeadm"} {
		h.Install(filepath.Join(os.Getenv("KUBE_BIN"), name), "/usr/bin/"+name)
	}
	h.Write("/etc/containerd/config.toml", containerdConfig)
	h.Write("/etc/kubernetes/kubelet.yaml", kubeletConfig)
	h.Run("mkdir -p /etc/kubernetes/manifests")
	h.StartService("containerd", "")
	h.Await("ctr version")
	h.AddImage("pause:1", "/bin/busybox", "sleep", "1d")
	h.StartService("kubelet", "--config /etc/kubernetes/kubelet.yaml --node-ip "+h.Address)
}

// StartService runs a program of /usr/bin as a unit of the same name, with its output in /run/NAME.log.
func (h *Host) StartService(name, flags string) {
	const unit = "[Service]\nExecStart=/usr/bin/%[1]s %[2]s\nDelegate=yes\nStandardOutput=append:/run/%[1]s.log\n"
	h.Write("/etc/systemd/system/"+name+".service", fmt.Sprintf(unit, name, flags))
	h.Run("systemctl daemon-reload; systemctl start " + name)
}

// AddImage makes an image of one program of the host, with the C library and its loader. The program is also the entry point.
func (h *Host) AddImage(name, program string, args ...string) {
	entryPoint := fmt.Sprintf("%q", program)
	for _, arg := range args {
		entryPoint += fmt.Sprintf(",%q", arg)
	}
	h.Run(fmt.Sprintf(`cd "$(mktemp -d -p /run)"
		tar -chf layer.tar %[2]s $(ldd /bin/sh | grep -o '/[^ ]*')
		echo '{"architecture":"%[4]s","os":"linux","config":{"Env":["PATH=/usr/bin"],"Entrypoint":[%[3]s]},
			"rootfs":{"type":"layers","diff_ids":["sha256:'$(sha256sum layer.tar | cut -c-64)'"]}}' >config.json
		echo '[{"Config":"config.json","RepoTags":["%[1]s"],"Layers":["layer.tar"]}]' >manifest.json
		tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import --snapshotter native -
		rm layer.tar`, Repository+"/"+name, program, entryPoint, runtime.GOARCH))
}
