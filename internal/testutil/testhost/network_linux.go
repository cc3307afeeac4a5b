//go:build hosts

package testhost

import (
	"fmt"
	"os/exec"
)

// Connect joins hosts by a bridge on the first, and lets root ssh from each to each by name.
func Connect(hosts ...*Host) {
	first := hosts[0]
	first.Run("ip link add lan type bridge; ip link set lan up; ip route add 192.0.2.0/24 dev lan src " + first.Address)
	first.Run("mkdir -p /run/keys; ssh-keygen -q -t ed25519 -N '' -f /run/keys/key")
	private, public := first.Run("cat /run/keys/key"), first.Run("cat /run/keys/key.pub")
	names := "127.0.0.1 localhost\n"
	for _, h := range hosts {
		names += h.Address + " " + h.Name + "\n"
	}
	for _, h := range hosts {
		if h != first {
			h.plugInto(first)
		}
		h.Write("/etc/hosts", names)
		h.Write("/run/keys/key", private)
		h.Write("/run/keys/key.pub", public)
		h.Write("/etc/ssh/ssh_config", "IdentityFile /run/keys/key\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nLogLevel ERROR\nKexAlgorithms curve25519-sha256\n")
		h.Unpack("openssh-server")
		h.Run("chmod 600 /run/keys/key; mkdir -p /run/sshd; id sshd || useradd --system sshd")
		h.Run("/usr/sbin/sshd -f /dev/null -h /run/keys/key -oAuthorizedKeysFile=/run/keys/key.pub -oStrictModes=no -oListenAddress=" + h.Address)
	}
}

// plugInto enters only the other host's network, since this one's process ID means nothing among that one's.
func (h *Host) plugInto(bridge *Host) {
	script := fmt.Sprintf("ip link add %[1]s type veth peer name lan netns %[2]s; ip link set %[1]s master lan up", h.Name, h.pid)
	if output, err := exec.Command("nsenter", "--target", bridge.pid, "--net", "sh", "-ec", script).CombinedOutput(); err != nil {
		h.t.Fatalf("%v: %s", err, output)
	}
	h.Run("ip link set lan up; ip route add 192.0.2.0/24 dev lan src " + h.Address)
}
