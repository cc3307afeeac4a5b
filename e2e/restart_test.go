package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/launch"
)

var restartStride = flag.Int("restart-crash-stride", 7, "kill a command with --restart at one in `N` of its writes")

// podHost is a folder as kubeadm lays a host out. The test stands in for its kubelet, which the hosts_* tests have for real.
type podHost struct {
	t      *testing.T
	root   string
	member *etcdtest.Member
}

func startPodHost(t *testing.T, from *etcdtest.Member) podHost {
	h := podHost{t: t, root: t.TempDir()}
	h.member = from.At(t, kubeadmHost(t, h.root, from.Dir, etcdtest.V36))
	writeFile(t, h.manifest("kube-apiserver"), "kind: Pod\n")
	h.member.Start(etcdtest.V36)
	return h
}

func (h podHost) manifest(name string) string {
	return h.root + "/etc/kubernetes/manifests/" + name + ".yaml"
}

func (h podHost) syncPods() {
	manifest, err := os.ReadFile(h.manifest("etcd"))
	switch isWanted := err == nil; {
	case isWanted == h.member.Running():
	case !isWanted:
		h.member.Stop()
	case bytes.Contains(manifest, []byte("etcd:"+etcdtest.V35)):
		h.member.Launch(etcdtest.V35)
	default:
		h.member.Launch(etcdtest.V36)
	}
}

// run kills the command at a write, unless that is 0. It finds no systemctl.
func (h podHost) run(fatalWrite int, args ...string) result {
	var stdout, stderr bytes.Buffer
	command := asProgram(append(args, "--yes")...)
	command.Env = append(command.Env, "PATH=", launch.RootVariable+"="+h.root, fmt.Sprint(dieAtWrite, "=", fatalWrite))
	command.Stdout, command.Stderr = &stdout, &stderr
	ended := make(chan error, 1)
	go func() { ended <- command.Run() }()
	etcdtest.Eventually(h.t, "the command ends", func() bool {
		hasEnded := len(ended) > 0
		h.syncPods()
		return hasEnded
	})
	if h.member.Running() { // or it could take its locks while the next command stops it
		h.member.AwaitServing()
	}
	return result{args, command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// configs returns each file under /etc.
func (h podHost) configs() map[string]string {
	files := map[string]string{}
	must(h.t, filepath.WalkDir(h.root+"/etc", func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a folder has none
		files[strings.TrimPrefix(path, h.root)] = string(content)
		return err
	}))
	return files
}

// requireServing requires the configs, and that etcd has the mistake or not.
func (h podHost) requireServing(configs map[string]string, hasMistake bool, runs ...result) {
	h.t.Helper()
	if diff := cmp.Diff(configs, h.configs()); diff != "" {
		h.t.Fatalf("the configs differ (-want +got):\n%s\nafter %s", diff, runs)
	}
	h.member.AwaitServing()
	if got := strings.Contains(fmt.Sprint(h.member.State().Keys), "/mistake"); got != hasMistake {
		h.t.Fatalf("the mistake is there: %t, after %s", got, runs)
	}
}

func mistakenMember(t *testing.T) (m *etcdtest.Member, backup string) {
	c, m := startPopulated(t, etcdtest.V36, 1, frequentSnapshots)
	backup = saveBackup(t, m)
	m.Put("/mistake", "value")
	c.Stop()
	trimBackends(t, m.Dir)
	return m, backup
}

// For all writes:
//
//	go test ./e2e -timeout 0 -run TestRestartKilledAtEachWrite -restart-crash-stride 1
func TestRestartKilledAtEachWrite(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"restore", "downgrade"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			m, backup := mistakenMember(t)
			args, keepsMistake := []string{command, "--restart", "--from", backup}, command == "downgrade"
			if keepsMistake {
				args = []string{command, "--restart", "--target", string(etcdtest.V35)}
			}
			h := startPodHost(t, m)
			before, whole := h.configs(), h.run(0, args...)
			requireSays(t, whole, "etcd serves")
			after := h.configs()
			h.requireServing(after, keepsMistake, whole)
			h.member.Kill()

			for write, isKilled := 1, true; isKilled; write += *restartStride {
				t.Run(fmt.Sprint("again after ", write), func(t *testing.T) {
					isKilled = false // which ends the loop if this fails
					h := startPodHost(t, m)
					if killed := h.run(write, args...); killed.exit != exitFine {
						h.requireServing(after, keepsMistake, killed, h.run(0, args...))
						isKilled = true
					}
				})
				t.Run(fmt.Sprint("undo after ", write), func(t *testing.T) {
					h := startPodHost(t, m)
					killed, undo := h.run(write, args...), h.run(0, "undo")
					if isTooLate := strings.Contains(undo.stderr, "moved on") || strings.Contains(killed.stderr, "etcd serves"); isTooLate {
						h.requireServing(after, keepsMistake, killed, undo)
					} else {
						h.requireServing(before, true, killed, undo)
					}
				})
			}
		})
	}
}

func TestRestartStartsWhatWasRunningAfterARefusal(t *testing.T) {
	t.Parallel()
	m, _ := mistakenMember(t)
	h := startPodHost(t, m)
	before, r := h.configs(), h.run(0, "member", "remove", "--restart", "nobody", h.member.Dir)
	requireSays(t, r, "stopping etcd", "nobody", "starting again what was running")
	h.requireServing(before, true, r)
}

func TestRestartStartsOnlyWhatPassesTheCheck(t *testing.T) {
	t.Parallel()
	m, backup := mistakenMember(t)
	h := startPodHost(t, m)
	before := h.configs()
	writeFile(t, h.manifest("etcd"), manifestOf(etcdtest.V36, "/var/lib/etcd", "--enable-v2"))
	args := []string{"restore", "--from", backup, "--restart"}
	r := h.run(0, args...)
	if requireSays(t, r, "stays stopped", "enable-v2"); r.exit != exitProblem || h.member.Running() || !isAbsent(h.manifest("kube-apiserver")) {
		t.Fatalf("want nothing started: %s", r)
	}
	writeFile(t, h.root+"/etc/kubernetes/stopped-by-etcdmend/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd"))
	h.requireServing(before, false, r, h.run(0, args...))
}

// One command fails to start etcd, and then another. That one is run again with a better backup at the same path.
func TestRestartGoesOnWithTheLastCommandAndItsSource(t *testing.T) {
	t.Parallel()
	m, backup := mistakenMember(t)
	h := startPodHost(t, m)
	before, better := h.configs(), saveBackup(t, h.member)
	writeFile(t, h.manifest("etcd"), manifestOf(etcdtest.V36, "/var/lib/etcd", "--enable-v2"))
	requireSays(t, h.run(0, "restore", "--restart", "--to-revision=3"), "stays stopped")
	args := []string{"restore", "--restart", "--from", backup}
	requireSays(t, h.run(0, args...), "stays stopped")
	must(t, os.Rename(better, backup))
	writeFile(t, h.root+"/etc/kubernetes/stopped-by-etcdmend/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd"))
	h.requireServing(before, true, h.run(0, args...))
}

func TestRestoreKeepsTheAddressThatTheMemberListensAt(t *testing.T) {
	t.Parallel()
	m, _ := mistakenMember(t)
	root, other := t.TempDir(), "http://127.0.0.1:1"
	kubeadmHost(t, root, m.Dir, etcdtest.V36)
	for _, listener := range []string{m.PeerURL, other} {
		manifest := manifestOf(etcdtest.V36, "/var/lib/etcd", "'--listen-peer-urls="+listener+"'", "'--initial-advertise-peer-urls="+other+"'")
		writeFile(t, root+"/etc/kubernetes/manifests/etcd.yaml", manifest)
		requireSays(t, runOnHost(t, root, exitFine, "restore", "--dry-run"), "at "+listener+".")
	}
}
