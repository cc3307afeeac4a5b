package launch

import (
	"path/filepath"
	"strings"
)

// Distribution is one that keeps state of its own about etcd, and so has to restore etcd itself.
type Distribution string

// The distributions.
const (
	K3s       Distribution = "k3s"
	RKE2      Distribution = "RKE2"
	K0s       Distribution = "k0s"
	Talos     Distribution = "Talos"
	OpenShift Distribution = "OpenShift"
)

// DistributionOf tells the one that a data dir of this host belongs to, or returns "".
func DistributionOf(dataDir string) Distribution {
	dir, _ := filepath.Abs(dataDir) // without it, none is told
	isUsual := dir == filepath.Clean(hostRoot()+usualDataDir)
	switch {
	case strings.HasSuffix(dir, "/rke2/server/db/etcd"):
		return RKE2
	case strings.HasSuffix(dir, "/server/db/etcd"):
		return K3s
	case strings.HasSuffix(dir, "/k0s/etcd"):
		return K0s
	case isUsual && exists(hostRoot()+"/system/secrets/etcd"):
		return Talos
	case isUsual && exists(hostRoot()+"/etc/kubernetes/static-pod-resources/etcd-certs"):
		return OpenShift
	}
	return ""
}
