package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/kballard/go-shellquote"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/progress"
)

// hosts is a way to reach this machine under the names cp1, cp2 and so on. "down" does not answer.
type hosts struct{ ssh []string }

// shellHosts stands in for ssh where there is no server to test with.
func shellHosts(*testing.T) hosts {
	const script = `while [ "${1#-}" != "$1" ]; do shift; done
		[ "$1" != down ] || { echo "ssh: connect to host down: Connection refused" >&2; exit 255; }
		echo "A line from a login script"; exec sh -c "$2"`
	return hosts{[]string{"sh", "-c", script, "ssh"}}
}

func (h hosts) flags() []string {
	return []string{"--ssh", shellquote.Join(h.ssh...), "--remote-etcdmend", farProgram()}
}

func farProgram() string {
	return shellquote.Join("env", runAsProgram+"=1", "TMPDIR="+os.TempDir(), asProgram().Path)
}

// on completes a command with each member on a host of its own.
func (h hosts) on(members []*etcdtest.Member, args ...string) []string {
	return slices.Concat(args[:1], h.flags(), args[1:], farDirs(members))
}

func farDirs(members []*etcdtest.Member) (dirs []string) {
	for i, m := range members {
		dirs = append(dirs, fmt.Sprintf("cp%d:%s", i+1, m.Dir))
	}
	return dirs
}

// cutAfter is the first argument that makes the test binary a connection that breaks.
const cutAfter = "cut-after"

// runCut runs a command, and kills it in place of passing on one message, in either direction.
func runCut(messages string, command []string) int {
	left, _ := strconv.Atoi(messages)
	ssh := exec.Command(command[0], command[1:]...)
	in, _ := ssh.StdinPipe()
	out, _ := ssh.StdoutPipe()
	if ssh.Start() != nil {
		return 1
	}
	var counting sync.Mutex
	done := make(chan struct{}, 2)
	pass := func(to io.Writer, from io.Reader) {
		defer func() { done <- struct{}{} }()
		for lines := bufio.NewReader(from); ; {
			line, err := lines.ReadString('\n')
			counting.Lock()
			if isMessage := strings.HasPrefix(line, `{`); isMessage && (to == os.Stdout || line != "{}\n") {
				left--
			}
			isCut := left < 0
			counting.Unlock()
			if err != nil || isCut {
				return
			}
			_, _ = io.WriteString(to, line)
		}
	}
	go pass(in, os.Stdin)
	go pass(os.Stdout, out)
	<-done
	if filepath.Base(command[0]) == "ssh" { // a shell that stands in for it is the far end itself
		_ = ssh.Process.Kill()
	}
	return 255
}

func TestRemote(t *testing.T) {
	t.Parallel()
	testRemote(t, shellHosts(t), 5)
}

// testRemote cuts one in stride of the messages.
func testRemote(t *testing.T, h hosts, stride int) {
	for name, test := range map[string]func(*testing.T, hosts){
		"rollback by the runbook": rollBackByTheRunbook,
		"nothing changes":         changeNothingUnlessAllCan,
		"removal by name":         removeByName,
		"progress of each host":   reportProgressOfEach,
		"cut downgrade":           func(t *testing.T, h hosts) { cutAtEachStep(t, h, stride, "downgrade", "--target=3.5") },
		"cut edit":                func(t *testing.T, h hosts) { cutAtEachStep(t, h, stride, "db", "delete", "--prefix=/") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, h)
		})
	}
}

func rollBackByTheRunbook(t *testing.T, h hosts) {
	s := oneOfThreeLagging(t, etcdtest.V36)
	c := s.cluster
	odd := filepath.Join(t.TempDir(), `it's "$(touch x)"; a dir`)
	must(t, os.Rename(c.Members[1].Dir, odd))
	c.Members[1].Dir = odd
	dirs := append(farDirs(c.Members[:2]), c.Members[2].Dir)
	commands := runbook(t, "rollback.md", "A cluster", manualDirs, shellquote.Join(dirs...), "3.5.21", string(etcdtest.V35),
		"https://cp1:2379 https://cp2:2379 https://cp3:2379", strings.Join(urlsOf(c.Members...), " "))
	if commands = commands[1:]; len(commands) != 2 { // the first needs a kubelet
		t.Fatalf("the runbook has the commands %q", commands)
	}
	judgeCluster(t, exitProblem, dirs, append(h.flags(), "--target=3.5")...).finds(cluster.TargetBlocked, "cp2:")
	requireSays(t, mustExit(t, exitFine, slices.Concat(commands[0], h.flags(), []string{"--yes"})...), "cp1:"+c.Members[0].Dir, "Done")
	requireSays(t, mustExit(t, exitFine, h.on(c.Members, "undo", "--list")...), "cp3:", "downgrade --target")
	c.Launch(etcdtest.V35)
	mustExit(t, exitFine, commands[1]...)
	requireState(t, c, s.state)

	c.Members[0].Stop()
	requireSays(t, mustLeaveAlone(t, c.Members[0].Dir, exitRunning, h.on(c.Members, "downgrade", "--target=3.4", "--yes")...), "on cp2", "etcd is running")
	c.Stop()
	requireSays(t, mustExit(t, exitProblem, h.on(c.Members, "undo", "--yes")...), "etcd has moved on")
}

func changeNothingUnlessAllCan(t *testing.T, h hosts) {
	m1, m2, m3 := fixtureTrio(t)
	all := []*etcdtest.Member{m1, m2, m3}
	refused := func(exit int, words string, members []*etcdtest.Member, more ...string) {
		t.Helper()
		args := append(h.on(members, "downgrade", "--target=3.5"), more...)
		if strings.Contains(strings.Join(more, " "), "--remote-etcdmend") {
			usual := slices.Index(args, "--remote-etcdmend")
			args = slices.Delete(args, usual, usual+2)
		}
		requireSays(t, mustLeaveAlone(t, m1.Dir, exit, args...), words)
	}
	refused(exitCannotRun, "down is out of reach", all[:2], "--yes", "down:"+m3.Dir)
	refused(exitCannotRun, "cp1 has no etcdmend", all, "--yes", "--remote-etcdmend=/no/such/etcdmend")
	refused(exitCannotRun, "is not this build", all, "--yes", "--remote-etcdmend=echo there is no command >&2; exit 2;")
	refused(exitCannotRun, "cp1 has etcdmend 0.1", all, "--yes", "--remote-etcdmend=echo etcdmend far end, protocol 1, build 0.1;:")
	other := filepath.Join(t.TempDir(), "etcdmend")
	program, err := os.ReadFile(asProgram().Path)
	must(t, err)
	must(t, os.WriteFile(other+".new", append(program, "another build with no version"...), 0o600))
	must(t, exec.Command("install", other+".new", other).Run()) // a file that this process has had open may be busy
	refused(exitCannotRun, "install the same build", all, "--yes", "--remote-etcdmend="+strings.Replace(farProgram(), asProgram().Path, other, 1))
	refused(exitCannotRun, "ssh would take", all[:2], "--yes", "--", "-oProxyCommand:"+m3.Dir)
	refused(exitCannotRun, "on cp3", all[:2], "--yes", "cp3:/no/such/dir")
	refused(exitProblem, "Not given", all[:2], "--yes")
	refused(exitProblem, "are the same member", all, "--yes", "cp4:"+etcdtest.Copy(t, m1.Dir))
	refused(exitProblem, "pass --yes", all)
	refused(exitFine, "Dry run", all, "--dry-run")
	alterValue(t, m3)
	refused(exitProblem, "have diverged", all, "--yes")
	judgeCluster(t, exitProblem, farDirs(all), h.flags()...).finds(cluster.KeysDiverge, "cp3:")
}

func removeByName(t *testing.T, h hosts) {
	m1, _, _ := fixtureTrio(t)
	remove := h.on([]*etcdtest.Member{m1}, "member", "remove", "--yes", "m2,"+fixtureM3)
	mustExit(t, exitFine, remove...)
	requireSays(t, mustExit(t, exitFine, remove...), "already removed")
	m1.Start(etcdtest.V36)
	if members := m1.State().Members; len(members) != 1 {
		t.Errorf("the members are %+v", members)
	}
}

func reportProgressOfEach(t *testing.T, h hosts) {
	m1, m2, m3 := fixtureTrio(t)
	dirs := append(farDirs([]*etcdtest.Member{m1, m2}), m3.Dir)
	var mu sync.Mutex
	phases := map[string][]progress.Phase{}
	_, build, _ := strings.Cut(mustExit(t, exitCannotRun, remote.ServeCommand).stdout, " build ")
	dialer := remote.Dialer{SSH: h.ssh, Program: farProgram(), Build: func() string { return strings.TrimSpace(build) }, Progress: func(member string, phase progress.Phase) {
		mu.Lock()
		defer mu.Unlock()
		phases[member] = append(phases[member], phase)
	}}
	plans, err := dialer.Run(t.Context(), job.Request{Dirs: dirs}, dispatch.Job{DowngradeTo: "3.5"})
	if err != nil || len(plans) != len(dirs) || !plans[0].Applied {
		t.Fatalf("the downgrade gives the plans %v, and %v", plans, err)
	}
	mu.Lock()
	defer mu.Unlock()
	for _, dir := range dirs {
		own := phases[dir]
		isUnderWay := func(p progress.Phase) bool { return p.Name == "reading the WAL" && p.Percent > 0 }
		if !slices.ContainsFunc(own, isUnderWay) || own[len(own)-1] != (progress.Phase{}) {
			t.Errorf("%s reports %v, want a percentage of the WAL, and no phase at the end", dir, own)
		}
	}
}

// cutAtEachStep breaks the connection to the middle member, in a change and in its undo.
func cutAtEachStep(t *testing.T, h hosts, stride int, change ...string) {
	m1, m2, m3 := fixtureTrio(t)
	original := &etcdtest.Cluster{Members: []*etcdtest.Member{m1, m2, m3}}
	changed := original.Clone(t)
	change = append(change, "--yes")
	mustExit(t, exitFine, append(change, dirsOf(changed.Members...)...)...)
	for from, command := range map[*etcdtest.Cluster][]string{original: change, changed: {"undo", "--yes"}} {
		for messages, exit := 0, exitProblem; exit != exitFine; messages += stride {
			c := from.Clone(t)
			breaking := hosts{slices.Concat([]string{asProgram().Path, cutAfter, strconv.Itoa(messages)}, h.ssh)}
			r := run(slices.Concat(command, breaking.flags(), []string{c.Members[0].Dir, "cp2:" + c.Members[1].Dir, c.Members[2].Dir})...)
			etcdtest.Eventually(t, "the far end has left", func() bool {
				locked, _ := disk.DBLocked(backendPath(c.Members[1]))
				return !locked
			})
			exit = r.exit
			requireTrueAccount(t, r, from, c)

			finished := c.Clone(t)
			mustExit(t, exitFine, append(change, dirsOf(finished.Members...)...)...)
			requireSays(t, mustExit(t, exitFine, append(change, dirsOf(finished.Members...)...)...), "Nothing to do")
			mustExit(t, exitFine, undoAll(c)...)
			if diff := cmp.Diff(contentsOfAll(t, original), contentsOfAll(t, c)); diff != "" {
				t.Fatalf("%s\nand an undo left other files (-original +undone):\n%s", r, diff)
			}
		}
	}
}

// requireTrueAccount holds what a broken run says of each member against its files.
func requireTrueAccount(t *testing.T, r result, before, after *etcdtest.Cluster) {
	t.Helper()
	for i, m := range after.Members {
		isSame := cmp.Equal(memberContents(t, before.Members[i].Dir), memberContents(t, m.Dir))
		says := func(state string) bool { return strings.Contains(r.stderr, m.Dir+": "+state+"\n") }
		switch {
		case r.exit == exitFine, says("changed in part"), says("not known, as the connection was lost"):
		case says("changed") && !isSame:
		case (says("not changed") || strings.Contains(r.stderr, "nothing was changed")) && isSame:
		default:
			t.Fatalf("%s is unchanged: %t, but %s", m.Dir, isSame, r)
		}
	}
}
