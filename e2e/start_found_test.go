package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"go.etcd.io/bbolt"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/snapdb"
)

// runOnHost runs etcdmend where a folder is the host's file system.
func runOnHost(t *testing.T, root string, exit int, args ...string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := asProgram(args...)
	command.Env, command.Stdout, command.Stderr = append(command.Env, launch.RootVariable+"="+root), &stdout, &stderr
	_ = command.Run() // the exit code tells
	r := result{args, command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	if r.exit != exit {
		t.Fatalf("exit %d, want %d: %s", r.exit, exit, r)
	}
	return r
}

func manifestOf(release etcdtest.Release, dataDir string, flags ...string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
spec:
  containers:
  - name: etcd
    image: registry.example/etcd:%s-0
    command: [etcd, --data-dir=%s, %s]
    livenessProbe: {httpGet: {path: /livez, port: 2381}}
    volumeMounts: [{name: data, mountPath: /var/lib/etcd}]
  volumes: [{name: data, hostPath: {path: /var/lib/etcd}}]
`, release, dataDir, strings.Join(flags, ", "))
}

// kubeadmHost lays out a host with a copy of a member, and returns its data dir.
func kubeadmHost(t *testing.T, root, dir string, release etcdtest.Release) string {
	writeFile(t, root+"/etc/kubernetes/manifests/etcd.yaml", manifestOf(release, "/var/lib/etcd"))
	must(t, os.MkdirAll(root+"/var/lib", 0o755))
	must(t, etcdtest.CopyTo(dir, root+"/var/lib/etcd"))
	return root + "/var/lib/etcd"
}

// nextCommand returns the one that a check ends with.
func nextCommand(t *testing.T, r result) []string {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(r.stdout), "\n")
	command, isCommand := strings.CutPrefix(lines[len(lines)-1], "next: etcdmend ")
	words, err := shellquote.Split(command)
	if !isCommand || err != nil {
		t.Fatalf("it does not end with a command: %s", r)
	}
	return words
}

func TestCommandsWithNoArguments(t *testing.T) {
	t.Parallel()
	s, root := noSnapshot(t, etcdtest.V36), t.TempDir()
	requireSays(t, runOnHost(t, root, exitCannotRun, "check"), "found no etcd")
	dir := kubeadmHost(t, root, s.first().Dir, etcdtest.V36)
	for _, command := range []string{"check", "verify", "inspect", "repair"} {
		requireSays(t, runOnHost(t, root, exitFine, command), "found "+dir+", from kubeadm's")
	}

	// The manifest is moved aside, and given an older image.
	must(t, os.Remove(root+"/etc/kubernetes/manifests/etcd.yaml"))
	writeFile(t, root+"/etc/kubernetes/etcd.yaml", manifestOf(etcdtest.V35, "/var/lib/etcd"))
	blocked := runOnHost(t, root, exitProblem, "check")
	if !strings.HasPrefix(blocked.stdout, "blocked: etcd "+string(etcdtest.V35)) {
		t.Fatal(blocked)
	}
	runOnHost(t, root, exitFine, append(nextCommand(t, blocked), "--yes")...)
	requireSays(t, runOnHost(t, root, exitFine, "check"), "next: mv "+root+"/etc/kubernetes/etcd.yaml "+root+"/etc/kubernetes/manifests/etcd.yaml")

	running := etcdtest.Open(t, dir)
	running.Start(etcdtest.V35)
	runOnHost(t, root, exitFine, "check")
	runOnHost(t, root, exitRunning, "snapshot", "--yes")

	writeFile(t, root+"/lib/systemd/system/etcd.service", "[Service]\nExecStart=/usr/bin/etcd --data-dir /srv/etcd\n")
	requireSays(t, runOnHost(t, root, exitCannotRun, "check"), "more than one", dir, root+"/srv/etcd")
}

func TestWhatKeepsASupervisorFromStartingEtcd(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	kubeadmHost(t, root, noSnapshot(t, etcdtest.V36).first().Dir, etcdtest.V36)
	manifest := root + "/etc/kubernetes/manifests/etcd.yaml"
	for says, content := range map[string]string{
		"cert.missing":  manifestOf(etcdtest.V36, "/var/lib/etcd", "--peer-trusted-ca-file=/not/mounted.crt"),
		"dir.elsewhere": strings.Replace(manifestOf(etcdtest.V36, "/var/lib/etcd"), "{path: /var/lib/etcd}", "{path: /var/lib/etcd-new}", 1),
		"start.refused": strings.Replace(manifestOf(etcdtest.V36, "/var/lib/etcd"), "volumeMounts: [", "volumeMounts: [{name: pki, mountPath: /pki}, ", 1),
	} {
		writeFile(t, manifest, content)
		requireSays(t, runOnHost(t, root, exitProblem, "check"), says)
	}
	must(t, os.Remove(manifest))

	const unit = "[Service]\nExecStart=/etcd --data-dir /var/lib/etcd\n"
	must(t, os.Symlink(etcdtest.V36.Binary(t), root+"/etcd"))
	for says, more := range map[string]string{
		"more than one ExecStart": "ExecStart=/etcd --data-dir /var/lib/etcd",
		"not executable":          "ExecStart=\nExecStart=/gone/etcd --data-dir /var/lib/etcd",
		"working directory":       "WorkingDirectory=/gone",
		"the folder of its log":   "Environment=ETCD_LOG_OUTPUTS=/gone/etcd.log",
	} {
		writeFile(t, root+"/etc/systemd/system/etcd.service", unit+more)
		requireSays(t, runOnHost(t, root, exitProblem, "check"), "blocked: ", says)
	}
	writeFile(t, root+"/etc/systemd/system/etcd.service", unit)
	runOnHost(t, root, exitFine, "check")
}

func TestRunningProcessIsFound(t *testing.T) {
	t.Parallel()
	root, m := t.TempDir(), etcdtest.Open(t, etcdtest.Copy(t, noSnapshot(t, etcdtest.V36).first().Dir))
	named := filepath.Join(t.TempDir(), "etcd")
	must(t, os.Symlink(etcdtest.V36.Binary(t), named))
	var server *exec.Cmd
	m.Program = func(_ string, args ...string) *exec.Cmd {
		server = exec.Command(named, args...)
		return server
	}
	m.Start(etcdtest.V36)
	m.Put("/while", "running")
	saveBackup(t, m) // which commits the put to the db
	// The host has this one process, which is as in a container, since its files are not below the host's root.
	proc := fmt.Sprint("/proc/", server.Process.Pid)
	must(t, os.Mkdir(root+"/proc", 0o755))
	must(t, os.Symlink(proc, root+proc))
	requireSays(t, runOnHost(t, root, exitFine, "check"), "the running process", "ok: etcd 3.6")
	requireSays(t, runOnHost(t, root, exitFine, "db", "keys", "--prefix", "/while"), "/while")
}

func TestHostsAreJudgedWithTheirOwnConfigs(t *testing.T) {
	t.Parallel()
	c, base := etcdtest.Start(t, etcdtest.V36, 3), t.TempDir()
	c.Members[0].Fill("/key/", 80, 300)
	want := stopped(c).state
	for i, m := range c.Members {
		m.Dir = kubeadmHost(t, fmt.Sprint(base, "/cp", i+1), m.Dir, etcdtest.V36)
	}
	script := `while [ "${1#-}" != "$1" ]; do shift; done; [ -d "$0/${1##*@}" ] || exit 255; ` + launch.RootVariable + `="$0/${1##*@}" exec sh -c "$2"`
	flags := hosts{[]string{"sh", "-c", script, base}}.flags()
	all := func(command string) []string {
		return slices.Concat([]string{command}, flags, []string{"cp1:", "cp2:", "me@corp@cp3:"})
	}
	requireSays(t, mustExit(t, exitFine, all("check")...), "ok: 3 of 3 members will start")
	requireSays(t, mustExit(t, exitFine, all("inspect")...), "== cp2:")
	requireSays(t, mustExit(t, exitProblem, slices.Concat([]string{"check", "cp1:", "cp2:", "down:"}, flags)...), "2 of 3", "out of reach")

	d := damage.Open(t, c.Members[1].Dir)
	d.ZeroPage(d.MiddleLeaf())
	mustExit(t, exitProblem, all("verify")...)
	next := nextCommand(t, mustExit(t, exitProblem, all("check")...))
	if next[0] != "repair" || !strings.HasPrefix(next[len(next)-1], "cp2:") {
		t.Fatalf("the next step is %q", next)
	}
	requireSays(t, mustExit(t, exitFine, slices.Concat([]string{"repair", "--dry-run", "-w", "json", "cp2:"}, flags)...), `"proof":"proved"`)
	mustExit(t, exitFine, append(next, "--yes")...)
	mustExit(t, exitFine, all("check")...)

	// cp2 loses its files, and then gets those of cp1.
	own := c.Members[1].Dir
	must(t, os.Rename(own, own+".own"))
	writeFile(t, base+"/cp2/etc/kubernetes/manifests/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd", "--name=m2"))
	requireSays(t, mustExit(t, exitProblem, all("check")...), "next: cp2: "+own+" holds no etcd data", "member replace")
	must(t, etcdtest.CopyTo(c.Members[0].Dir, own))
	requireSays(t, mustExit(t, exitProblem, all("check")...), "dir.other-member", "next: On cp2: Put this member's own data dir back")
	must(t, os.RemoveAll(own))
	must(t, os.Rename(own+".own", own))

	writeFile(t, base+"/cp3/etc/kubernetes/manifests/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd", "--force-new-cluster"))
	requireSays(t, mustExit(t, exitProblem, all("check")...), "unsafe: 2 of 3", "next: On me@corp@cp3: Remove the setting")
	mustExit(t, exitFine, append(all("downgrade"), "--target", "3.5", "--yes")...)
	c.Start(etcdtest.V35)
	if got := c.Members[1].State(); got.Hash != want.Hash {
		t.Errorf("etcd serves %+v", got)
	}
}

func TestDataThatEtcdWouldPassOver(t *testing.T) {
	t.Parallel()
	s := noSnapshot(t, etcdtest.V36)
	for name, scene := range map[string]func(t *testing.T, m *etcdtest.Member) (args []string, data string){
		"the member folder is named": func(_ *testing.T, m *etcdtest.Member) ([]string, string) {
			m.Dir = filepath.Join(m.Dir, "member")
			return settingsOf(m).flags(), m.Dir
		},
		"a restore landed in member/member": func(t *testing.T, m *etcdtest.Member) ([]string, string) {
			restored := m.Dir
			m.Dir = t.TempDir()
			must(t, os.Rename(restored, filepath.Join(m.Dir, "member")))
			return settingsOf(m).flags(), filepath.Join(m.Dir, "member", "member")
		},
		"a config file hides the flag": func(t *testing.T, m *etcdtest.Member) ([]string, string) {
			own := settingsOf(m)
			delete(own, "data-dir")
			return append(own.asFile(t, true), "--data-dir="+m.Dir), filepath.Join(m.Dir, "member")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Open(t, etcdtest.Copy(t, s.first().Dir))
			args, data := scene(t, m)
			r := mustExit(t, exitProblem, "check", "--allow-empty", "--etcd-flags", shellquote.Join(args...))
			requireSays(t, r, "unsafe: ", "dir.elsewhere", "The data is in "+data+".")
			m.Program = func(binary string, _ ...string) *exec.Cmd {
				command := exec.Command(binary, args...)
				command.Dir = t.TempDir()
				return command
			}
			if m.Start(etcdtest.V36); len(m.State().Keys) > 0 {
				t.Error("etcd does find the data")
			}
		})
	}
	t.Run("a pod's data dir is on no volume", func(t *testing.T) {
		root := t.TempDir()
		dir := kubeadmHost(t, root, s.first().Dir, etcdtest.V36)
		writeFile(t, root+"/etc/kubernetes/manifests/etcd.yaml", manifestOf(etcdtest.V36, "/var/lib/etcd-restored"))
		requireSays(t, runOnHost(t, root, exitProblem, "check"), "unsafe: ", "on no volume", "The data is in "+dir+"/member.")
	})
}

func TestSettingsAgainstTheFiles(t *testing.T) {
	t.Parallel()
	m := etcdtest.Open(t, etcdtest.Copy(t, noSnapshot(t, etcdtest.V36).first().Dir))
	flags := shellquote.Join(settingsOf(m).flags()...)
	moved := check(t, etcdtest.V36, "--etcd-flags", flags).find(t, "flag.peer-url")
	mustExit(t, exitFine, append(moved.Command[1:], "--yes")...)
	if r := check(t, etcdtest.V36, "--etcd-flags", flags); strings.Contains(r.String(), "flag.peer-url") {
		t.Error(r)
	}

	check(t, etcdtest.V36, "--etcd-flags", flags+" --quota-backend-bytes=4096").find(t, "flag.quota")
	m.Start(etcdtest.V36, "--quota-backend-bytes=4096")
	if _, err := m.Client().Put(t.Context(), "/one", "more"); err == nil || !contains(t, err.Error(), "database space exceeded") {
		t.Errorf("a put gives %v", err)
	}
	m.Stop()

	writeFile(t, filepath.Join(m.Dir, "tombstone"), "")
	requireSays(t, mustExit(t, exitProblem, "check", m.Dir), "unsafe: ", "dir.tombstone")
}

func TestProbeThatAReleaseDoesNotServe(t *testing.T) {
	t.Parallel()
	for release, exit := range map[etcdtest.Release]int{"3.5.9": exitProblem, etcdtest.V35: exitFine} {
		m, root := etcdtest.Start(t, release, 1).Members[0], t.TempDir()
		response, err := http.Get(m.ClientURL + "/livez")
		must(t, err)
		must(t, response.Body.Close())
		if (response.StatusCode == http.StatusOK) != (exit == exitFine) {
			t.Errorf("%s answers %s", release, response.Status)
		}
		m.Stop()
		kubeadmHost(t, root, m.Dir, release)
		runOnHost(t, root, exit, "check")
	}
}

func TestBackupWithNoBuckets(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "empty.db")
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Close())
	for _, release := range minors {
		if _, err := release.TryEtcdutl(t, "snapshot", "restore", "--skip-hash-check", "--data-dir", filepath.Join(t.TempDir(), "data"), path); err == nil {
			t.Errorf("%s restores it", release)
		}
		check(t, release, path).find(t, "db.bad-buckets")
	}
	mustExit(t, exitProblem, "verify", path)
}

func TestMembersOfAnEarlierStartWithNoWAL(t *testing.T) {
	t.Parallel()
	d := damage.Open(t, etcdtest.Copy(t, noSnapshot(t, etcdtest.V37).first().Dir))
	must(t, os.RemoveAll(filepath.Join(d.Path, "member", "wal")))
	d.SetConsistentIndex(0)
	d.Put(snapdb.MembersBucket, "abc", []byte(`{"id":2748,"peerURLs":["`+etcdtest.FreeURL(t)+`"],"name":"gone"}`))
	if r := check(t, etcdtest.V37, "--allow-empty", d.Path); r.Verdict == verdictOK {
		t.Error(r)
	}
	m := etcdtest.Open(t, d.Path)
	m.Start(etcdtest.V37)
	m.Stop()
	if m.Launch(etcdtest.V37); m.Await(hangWindow) == etcdtest.Serves {
		t.Error("etcd serves at its second start too")
	}
}
