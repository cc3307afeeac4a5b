//go:build sshd

package e2e

import (
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var cutStride = flag.Int("cut-stride", 3, "cut the connection at one in `N` of the messages")

// TestSSHD runs the remote tests through a real ssh, and the sshd that $SSHD names.
func TestSSHD(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	key, config := filepath.Join(dir, "key"), filepath.Join(dir, "config")
	must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	portOf := func(url string) string { return url[strings.LastIndex(url, ":")+1:] }
	port := portOf(etcdtest.FreeURL(t))

	sshd := exec.Command(os.Getenv("SSHD"), "-D", "-f", "/dev/null", "-h", key, "-p", port, "-oListenAddress=127.0.0.1",
		"-oAuthorizedKeysFile="+key+".pub", "-oStrictModes=no", "-oPidFile=none", "-oPasswordAuthentication=no", "-oMaxStartups=100")
	must(t, sshd.Start())
	t.Cleanup(func() { _, _ = sshd.Process.Kill(), sshd.Wait() })
	etcdtest.Eventually(t, "sshd listens", func() bool {
		connection, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && connection.Close() == nil
	})

	// The names work only through the user's config. It also asks for a terminal, which must be declined.
	const settings = "Host down\nPort %s\nHost *\nHostName 127.0.0.1\nPort %s\nIdentityFile %s\nUserKnownHostsFile /dev/null\n" +
		"StrictHostKeyChecking no\nBatchMode yes\nLogLevel ERROR\nRequestTTY force\nKexAlgorithms curve25519-sha256\n"
	must(t, os.WriteFile(config, fmt.Appendf(nil, settings, portOf(etcdtest.FreeURL(t)), port, key), 0o600))
	testRemote(t, hosts{[]string{"ssh", "-F", config}}, *cutStride)
}
