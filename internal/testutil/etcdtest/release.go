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

// Minor returns the release without its patch, such as "3.6".
func (r Release) Minor() string {
	return string(r[:strings.LastIndexByte(string(r), '.')])
}

// Binary returns the path of the release's server, building it if need be.
func (r Release) Binary(t T) string {
	t.Helper()
	if r != V34 {
		return r.tool(t, "go.etcd.io/etcd/server/v3")
	}
	path := os.Getenv("ETCD_3_4")
	if path == "" {
		t.Fatalf("set ETCD_3_4 to the path of etcd %s, from Debian's etcd-server package", r)
	}
	return path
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
		root, err := ModuleRoot()
		Must(t, err)
		builds.paths[tool], err = runGo(filepath.Join(root, "fixtures", "servers", "v"+string(r)), "tool", "-n", pkg)
		Must(t, err)
	}
	return builds.paths[tool]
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
