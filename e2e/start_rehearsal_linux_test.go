package e2e

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

type rehearsed struct {
	report
	Rehearsal struct {
		Outcome  string `json:"outcome"`
		EtcdSays string `json:"etcd_says"`
	} `json:"rehearsal"`
}

func mustRehearse(t *testing.T, dir, binary string, exit int, outcome string, flags ...string) (r rehearsed) {
	t.Helper()
	out := mustLeaveAlone(t, dir, exit, append([]string{"check", "-w", "json", "--rehearse", "--etcd", binary, dir}, flags...)...)
	must(t, json.Unmarshal([]byte(out.stdout), &r))
	if r.Rehearsal.Outcome != outcome {
		t.Fatalf("want %s: %s", outcome, out)
	}
	return r
}

// script returns a program that is a release in all but the lines given.
func script(t *testing.T, release etcdtest.Release, lines string) string {
	path := filepath.Join(t.TempDir(), "etcd")
	// A file that this process has had open for writing may be busy in a child that is being forked.
	must(t, exec.Command("sh", "-c", `printf '%s\n' "$2" >"$1" && chmod +x "$1"`, "sh", path, "#!/bin/sh\n"+lines+"\nexec "+release.Binary(t)+` "$@"`).Run())
	return path
}

func TestRehearsal(t *testing.T) {
	t.Parallel()
	m := withSnapshots(t, etcdtest.V36).first()
	config := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(config, []byte("name: '7'\ndata-dir: "+m.Dir+"\nsnapshot-count: 5\nlog-outputs: [/no/such/log]\nlisten-metrics-urls: http://192.0.2.1:2381\n"), 0o600))
	for name, test := range map[string]func(t *testing.T){
		"serves, with addresses and files that only its host has": func(t *testing.T) {
			mustRehearse(t, m.Dir, etcdtest.V36.Binary(t), exitFine, "served", "--etcd-flags",
				"--data-dir="+m.Dir+" --listen-client-urls=https://192.0.2.1:2379 --advertise-client-urls=https://192.0.2.1:2379 --cert-file=/no/such.crt --key-file=/no/such.key --client-cert-auth --log-level=error")
		},
		"serves with a config file": func(t *testing.T) {
			mustRehearse(t, m.Dir, etcdtest.V36.Binary(t), exitFine, "served", "--config", config)
		},
		"dies as foretold": func(t *testing.T) {
			if r := mustRehearse(t, m.Dir, etcdtest.V35.Binary(t), exitProblem, "died"); !contains(t, r.Rehearsal.EtcdSays, "invalid downgrade") {
				t.Errorf("etcd says %q", r.Rehearsal.EtcdSays)
			}
		},
		"a fork dies in its second start": func(t *testing.T) {
			fork := script(t, etcdtest.V36, `case "$*" in *--data-dir*) test -e ran && { echo "panic: second start"; exit 2; }; : >ran;; esac`)
			if r := mustRehearse(t, m.Dir, fork, exitProblem, "died"); r.Verdict != verdictBlocked || r.Rehearsal.EtcdSays != "panic: second start" {
				t.Errorf("%s\netcd says %q", r, r.Rehearsal.EtcdSays)
			}
		},
		"the model is the worse": func(t *testing.T) {
			fork := script(t, etcdtest.V36, `test "$1" = --version && { echo "etcd Version: 3.5.21-fork"; exit; }`)
			mustRehearse(t, m.Dir, fork, exitProblem, "served").find(t, "rehearsal.disagrees")
		},
		"an unknown release": func(t *testing.T) {
			newer := script(t, etcdtest.V37, `test "$1" = --version && { echo "etcd Version: 3.99.0"; exit; }`)
			requireSays(t, mustExit(t, exitCannotRun, "check", "--etcd", newer, m.Dir), "3.99 is not known", "--rehearse")
			mustRehearse(t, m.Dir, newer, exitFine, "served")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func TestRehearsalOfOneMemberReachesNoPeer(t *testing.T) {
	t.Parallel()
	c, m := startPopulated(t, etcdtest.V36, 2)
	c.Stop()
	peer, err := net.Listen("tcp", strings.TrimPrefix(c.Members[1].PeerURL, "http://"))
	must(t, err)
	defer peer.Close()

	mustRehearse(t, m.Dir, etcdtest.V36.Binary(t), exitFine, "stayed-up")

	accept := func(within time.Duration) error {
		must(t, peer.(*net.TCPListener).SetDeadline(time.Now().Add(within)))
		_, err := peer.Accept()
		return err
	}
	if accept(100*time.Millisecond) == nil {
		t.Fatal("the copy dialled its peer")
	}
	m.Launch(etcdtest.V36) // outside a namespace it does
	must(t, accept(etcdtest.Patience))
}

func TestNoRehearsalWithoutANamespace(t *testing.T) {
	t.Parallel()
	m, started := noSnapshot(t, etcdtest.V36).first(), filepath.Join(t.TempDir(), "started")
	binary := script(t, etcdtest.V36, `case "$*" in *--data-dir*) : >`+started+`;; esac`)
	// A user namespace without a mapping can make no other.
	command := asProgram("check", "--rehearse", "--etcd", binary, m.Dir)
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	output, _ := command.CombinedOutput() // the exit code is checked next
	if exit := command.ProcessState.ExitCode(); exit != exitCannotRun || !contains(t, string(output), "without a network namespace") || !isAbsent(started) {
		t.Errorf("exit %d: %s", exit, output)
	}
}

func TestRehearsalWithoutPrivileges(t *testing.T) {
	t.Parallel()
	m := noSnapshot(t, etcdtest.V36).first()
	command := asProgram("check", "--rehearse", "--etcd", etcdtest.V36.Binary(t), m.Dir)
	command.SysProcAttr = asUser(1000)
	if output, err := command.CombinedOutput(); err != nil || !contains(t, string(output), "rehearsal: served") {
		t.Errorf("%v: %s", err, output)
	}
}

// asUser makes a child see this process's user as another, in a user namespace.
func asUser(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
}

func TestDiskTooFullForTheNextSegment(t *testing.T) {
	t.Parallel()
	m := noSnapshot(t, etcdtest.V36).first()
	// Each run has a small file system of its own.
	onDisk := func(size string, command ...string) *exec.Cmd {
		const setUp = `mount -t tmpfs -o size="$1" none "$2" && cp -R "$3"/member "$2" && cd "$2" && shift 3 && exec "$@"`
		shell := exec.Command("sh", append([]string{"-c", setUp, "sh", size, t.TempDir(), etcdtest.Copy(t, m.Dir)}, command...)...)
		shell.Env, shell.SysProcAttr = asProgram().Env, asUser(0)
		shell.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
		return shell
	}
	for size, words := range map[string]string{"40m": "dir.disk-full", "41m": "The disk holds ", "200m": "will start"} {
		output, _ := onDisk(size, asProgram().Path, "check", "--target=3.6", ".").CombinedOutput() // the words are checked
		if !contains(t, string(output), words) {
			t.Errorf("with %s: %s", size, output)
		}
	}

	cramped := m.At(t, ".")
	cramped.Program = func(binary string, args ...string) *exec.Cmd {
		return onDisk("40m", append([]string{binary}, args...)...)
	}
	cramped.Launch(etcdtest.V36)
	cramped.Await(etcdtest.Patience)
	growsOnlyTheWAL := clientv3.OpDelete(strings.Repeat("x", 1<<20))
	etcdtest.Eventually(t, "etcd has died", func() bool {
		return cramped.Try(time.Second, etcdtest.Sending(growsOnlyTheWAL)) != nil && !cramped.Running()
	})
	if !cramped.Said("no space left on device") {
		t.Error(cramped.LogTail())
	}
}

func TestRehearsalOfAnUnknownReleaseKeepsTheJudge(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, etcdtest.V37, 1).Members[0]
	m.Put("/config", rightConfig)
	m.Stop()
	next := script(t, etcdtest.V37, `[ "$1" = --version ] && exec echo 'etcd Version: 3.8.0'`)
	mustExit(t, exitFine, "check", "--etcd", next, "--rehearse", m.Dir)
	requireSays(t, mustExit(t, exitProblem, "check", "--etcd", next, "--rehearse", withStoredTextChanged(t, m, rightConfig, rottenConfig)), "db.value-differs")
}
