//go:build hosts

// Package testhost boots a host with real systemd, in namespaces and a cgroup of its own. It needs root.
// The host sees this machine's files, but its changes are its own, and its network reaches only other test hosts.
package testhost

import (
	_ "embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

//go:embed boot.sh
var bootScript string

// Host is a running one.
type Host struct {
	Name, Address string

	t   *testing.T
	pid string
}

// Boot starts the host cpN, which ends with the test.
func Boot(t *testing.T, number int) *Host {
	h := &Host{Name: fmt.Sprint("cp", number), Address: fmt.Sprint("192.0.2.", 10*number), t: t}
	log, err := os.Create(filepath.Join(t.TempDir(), "boot.log"))
	etcdtest.Must(t, err)
	defer log.Close()
	cgroup := newCgroup(t)
	defer cgroup.Close()
	first := exec.Command("unshare", "--cgroup", "sh", "-c", bootScript, "boot", t.TempDir(), h.Address, h.Name)
	first.Stdout, first.Stderr = log, log
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UseCgroupFD: true, CgroupFD: int(cgroup.Fd()), Pdeathsig: syscall.SIGKILL,
	}
	etcdtest.Must(t, first.Start())
	h.pid = strconv.Itoa(first.Process.Pid)
	t.Cleanup(func() {
		_, _ = first.Process.Kill(), first.Wait() // which ends all its processes
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the boot said: %s", said)
		}
	})
	// Until systemd runs, a command would still have this machine's root.
	etcdtest.Eventually(t, "systemd runs", func() bool {
		name, _ := os.ReadFile("/proc/" + h.pid + "/comm")
		return string(name) == "systemd\n"
	})
	h.Await("systemctl is-active default.target")
	return h
}

// newCgroup makes one below the test's own, and removes it afterwards.
func newCgroup(t *testing.T) *os.File {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	etcdtest.Must(t, err)
	_, own, _ := strings.Cut("\n"+string(memberships), "\n0::")
	top := "/sys/fs/cgroup/unified"
	if _, err := os.Stat(top); err != nil {
		top = "/sys/fs/cgroup"
	}
	dir, err := os.MkdirTemp(filepath.Join(top, strings.TrimSpace(own)), "etcdmend-test-")
	etcdtest.Must(t, err)
	t.Cleanup(func() {
		var dirs []string
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, path := range slices.Backward(dirs) {
			etcdtest.Eventually(t, "the host's cgroup is empty", func() bool { return os.Remove(path) == nil })
		}
	})
	cgroup, err := os.Open(dir)
	etcdtest.Must(t, err)
	return cgroup
}

// Write makes a file, with its folders.
func (h *Host) Write(path, content string) { h.copyIn(path, strings.NewReader(content), "644") }

// Install copies a program from this machine.
func (h *Host) Install(program, path string) {
	file, err := os.Open(program)
	etcdtest.Must(h.t, err)
	defer file.Close()
	h.copyIn(path, file, "755")
}

// copyIn writes from within, so that no symlink can lead to this machine's own files.
func (h *Host) copyIn(path string, content io.Reader, mode string) {
	command := h.shell(`mkdir -p "$(dirname "$0")"; cat >"$0"; chmod $1 "$0"`, path, mode)
	command.Stdin = content
	etcdtest.Must(h.t, command.Run())
}

func (h *Host) shell(scriptAndArgs ...string) *exec.Cmd {
	command := exec.Command("nsenter", append([]string{"--target", h.pid, "--mount", "--pid", "--net", "--uts", "--ipc", "sh", "-ec"}, scriptAndArgs...)...)
	command.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	return command
}

// Unpack adds the files of Debian packages from the folder that $HOST_DEBS names. It runs none of their scripts.
func (h *Host) Unpack(packages ...string) {
	for _, name := range packages {
		found, _ := filepath.Glob(filepath.Join(os.Getenv("HOST_DEBS"), name+"_*.deb")) // the pattern is valid
		if len(found) != 1 {
			h.t.Fatalf("set HOST_DEBS to a folder with one %s_*.deb", name)
		}
		h.Install(found[0], "/run/package.deb")
		h.Run("dpkg-deb --fsys-tarfile /run/package.deb | tar -x --keep-directory-symlink -C /")
	}
}

// Try runs a shell script on the host as root, and returns all its output.
func (h *Host) Try(script string) (output string, exit int) {
	command := h.shell(script)
	said, _ := command.CombinedOutput() // the exit code tells
	return string(said), command.ProcessState.ExitCode()
}

// Run is Try for a script that must succeed.
func (h *Host) Run(script string) string {
	h.t.Helper()
	output, exit := h.Try(script)
	if exit != 0 {
		h.t.Fatalf("exit %d: %s\n%s", exit, script, output)
	}
	return output
}

// Await runs a script until it succeeds.
func (h *Host) Await(script string) {
	h.t.Helper()
	h.Run("for try in $(seq 600); do if (" + script + ") >/run/said 2>&1; then exit; fi; sleep 0.3; done; tail -n 15 /run/said /run/*.log; exit 1")
}
