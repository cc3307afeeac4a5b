package etcdtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Release is an exact etcd version that can be run.
type Release string

// The newest pinned patch of each minor. V34 cannot be built as a Go tool, so
// it is the binary named by $ETCD_3_4; tests that use it have the tag etcd34.
const (
	V34 Release = "3.4.23"
	V35 Release = "3.5.37"
	V36 Release = "3.6.18"
	V37 Release = "3.7.5"
)

// Older patches that behave differently.
const (
	V350 Release = "3.5.0" // takes its members from the backend
	V359 Release = "3.5.9" // never updates a member's row in the backend
	V360 Release = "3.6.0" // dies on replayed changes to members since removed
	V371 Release = "3.7.1" // dies on any v2 entry
)

const serverPackage = "go.etcd.io/etcd/server/v3"

// Minor returns the release without its patch, such as "3.6".
func (r Release) Minor() string {
	return string(r[:strings.LastIndexByte(string(r), '.')])
}

// Binary returns the path of the release's server, building it if need be.
func (r Release) Binary(t T) string {
	t.Helper()
	if path := r.readyMade(); path != "" {
		return path
	}
	if r != V34 {
		return r.tool(t, serverPackage)
	}
	path := os.Getenv("ETCD_3_4")
	if path == "" {
		t.Fatalf("set ETCD_3_4 to the path of etcd %s, from Debian's etcd-server package", r)
	}
	return path
}

// readyMade returns the binary that a variable such as $ETCD_3_4_13 names.
func (r Release) readyMade() string {
	return os.Getenv("ETCD_" + strings.ReplaceAll(string(r), ".", "_"))
}

// Etcdutl runs the release's etcdutl, which V35, V36 and V37 have, and fails
// the test unless it succeeds.
func (r Release) Etcdutl(t T, args ...string) {
	t.Helper()
	if output, err := r.TryEtcdutl(t, args...); err != nil {
		t.Fatalf("etcdutl %s %q: %v\n%s", r, args, err, output)
	}
}

// TryEtcdutl is Etcdutl for a run that may fail. It returns all that was printed.
func (r Release) TryEtcdutl(t T, args ...string) (string, error) {
	t.Helper()
	output, err := exec.Command(r.tool(t, "go.etcd.io/etcd/etcdutl/v3"), args...).CombinedOutput()
	return string(output), err
}

type pinnedTool struct {
	release Release
	pkg     string
}

// builds runs one at a time: each uses every core, and they share dependencies.
var builds = struct {
	sync.Mutex
	paths map[pinnedTool]string
}{paths: map[pinnedTool]string{}}

func (r Release) tool(t T, pkg string) string {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	tool := pinnedTool{r, pkg}
	if builds.paths[tool] == "" {
		module, err := r.module()
		Must(t, err)
		builds.paths[tool], err = runGo(module, "tool", "-n", pkg)
		Must(t, err)
	}
	return builds.paths[tool]
}

// Available reports whether the release's server is at hand, or can be had as a Go module.
func (r Release) Available() bool {
	if r.Minor() == V34.Minor() {
		return r.readyMade() != ""
	}
	_, err := r.module()
	return err == nil
}

// module returns a module that has the release's server as a tool. For a release that
// is not pinned, it makes one under bin/servers.
func (r Release) module() (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	pinned := filepath.Join(root, "fixtures", "servers", "v"+string(r))
	made := filepath.Join(root, "bin", "servers", "v"+string(r))
	for _, dir := range []string{pinned, made} {
		if _, err := os.Stat(filepath.Join(dir, "go.sum")); err == nil {
			return dir, nil
		}
	}
	if err := os.MkdirAll(made, 0o700); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(made, "go.mod"), []byte("module server\n\ngo 1.26\n"), 0o600); err != nil {
		return "", err
	}
	if _, err := runGo(made, "get", "-tool", serverPackage+"@v"+string(r)); err != nil {
		return "", errors.Join(err, os.RemoveAll(made))
	}
	return made, nil
}

// ModuleRoot returns the top of the checkout that holds the working directory.
func ModuleRoot() (string, error) {
	goMod, err := runGo("", "env", "GOMOD")
	if err == nil && goMod == os.DevNull {
		err = errors.New("the working directory is outside the checkout")
	}
	return filepath.Dir(goMod), err
}

func runGo(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s in %q: %w\n%s", strings.Join(args, " "), dir, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
