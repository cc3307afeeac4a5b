package etcdtest

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// ControlPlane is a Kubernetes API server and its controllers on one member,
// run from the binaries in $KUBE_BIN. Tests that use it have the tag kube.
type ControlPlane struct {
	t           T
	dir         string
	controllers *process
	serverFlags []string
}

const kubeconfig = `{
  "current-context": "test",
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
  "clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": "apiserver.crt"}}],
  "users": [{"name": "admin", "user": {"token": %q}}]
}`

// StartControlPlane returns once the API server is ready. The flags are added to that server's.
func StartControlPlane(t T, m *Member, flags ...string) *ControlPlane {
	t.Helper()
	c := &ControlPlane{t: t, dir: t.TempDir()}
	listen := strings.TrimPrefix(FreeURL(t), "http://")
	token := rand.Text()
	host, port, _ := strings.Cut(listen, ":")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	keyFile := c.write("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	config := c.write("kubeconfig", fmt.Appendf(nil, kubeconfig, listen, token))

	c.serverFlags = append([]string{
		"--etcd-servers=" + m.ClientURL, "--etcd-compaction-interval=0",
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port, "--endpoint-reconciler-type=none",
		"--cert-dir=" + c.dir, "--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file=" + c.write("tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		"--service-account-issuer=test", "--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
	}, flags...)
	server := c.start("kube-apiserver", c.serverFlags...)
	Eventually(t, "the API server is ready", func() bool {
		if server.exited() {
			t.Fatalf("the API server died:\n%s", server.log())
		}
		_, err := c.TryKubectl("", "get", "--raw=/readyz")
		return err == nil
	})
	c.controllers = c.start("kube-controller-manager",
		"--kubeconfig="+config, "--secure-port=0", "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m", "--kube-api-qps=500",
		"--service-account-private-key-file="+keyFile,
	)
	return c
}

// FailToStart runs a second API server with some flags changed, and returns what it said before it died.
func (c *ControlPlane) FailToStart(flags ...string) string {
	c.t.Helper()
	host, port, _ := strings.Cut(strings.TrimPrefix(FreeURL(c.t), "http://"), ":")
	server := c.start("kube-apiserver", slices.Concat(c.serverFlags, []string{"--bind-address=" + host, "--secure-port=" + port}, flags)...)
	Eventually(c.t, "the API server gives up", server.exited)
	return server.log()
}

// StopControllers leaves the objects as they are from now on.
func (c *ControlPlane) StopControllers() { c.controllers.end(syscall.SIGKILL) }

// Kubectl returns what kubectl prints, and fails the test unless it succeeds.
func (c *ControlPlane) Kubectl(stdin string, args ...string) string {
	c.t.Helper()
	output, err := c.TryKubectl(stdin, args...)
	Must(c.t, err)
	return output
}

// TryKubectl is Kubectl for a run that may fail.
func (c *ControlPlane) TryKubectl(stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(c.binary("kubectl"), args...)
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig")}
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w\n%s%s", strings.Join(args, " "), err, output, &stderr)
	}
	return string(output), nil
}

func (c *ControlPlane) start(name string, args ...string) *process {
	c.t.Helper()
	p, err := startProcess(exec.Command(c.binary(name), args...))
	Must(c.t, err)
	c.t.Cleanup(func() { p.end(syscall.SIGKILL) })
	return p
}

func (c *ControlPlane) binary(name string) string {
	dir := os.Getenv("KUBE_BIN")
	if dir == "" {
		c.t.Fatalf("set KUBE_BIN to a folder that has %s", name)
	}
	return filepath.Join(dir, name)
}

func (c *ControlPlane) write(name string, content []byte) string {
	path := filepath.Join(c.dir, name)
	Must(c.t, os.WriteFile(path, content, 0o600))
	return path
}
