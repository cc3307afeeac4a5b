package etcdtest

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Member is a data dir and the addresses to serve it on. It can be run many
// times, by any release. Its fields may be changed between runs.
type Member struct {
	Name      string
	Dir       string
	WALDir    string // empty for the usual place
	PeerURL   string
	ClientURL string
	// Program, if set, makes the command for a run in place of exec.Command.
	Program func(binary string, args ...string) *exec.Cmd

	t       T
	flags   []string // of every run
	release Release  // of the latest run
	process *process
	client  *clientv3.Client
}

// Fate is what becomes of a server that was launched.
type Fate string

// The fates.
const (
	Serves Fate = "serves"
	Dies   Fate = "dies"
	Hangs  Fate = "hangs"
)

// A server logs this once its own first proposal is applied, and so after
// every entry that was in its log.
const readyMessage = "ready to serve client requests"

// From 3.5 on, a server logs this once it handles SIGTERM. Until then, the signal is a kill.
const handlesSignalsMessage = "notifying init daemon"

// Open returns a stopped member for an existing data dir, which a run changes.
// It is named like the first member of a cluster, and listens on new ports, so
// it serves only if it is the sole voter.
func Open(t T, dir string) *Member {
	t.Helper()
	return &Member{
		Name: memberName(0), Dir: dir, PeerURL: FreeURL(t), ClientURL: FreeURL(t),
		t: t, flags: timingFlags(1),
	}
}

// Launch starts a server and does not wait for it.
func (m *Member) Launch(release Release, flags ...string) {
	m.t.Helper()
	if m.Running() {
		m.t.Fatalf("%s is running already", m.Name)
	}
	m.disconnect()
	args := []string{
		"--name=" + m.Name,
		"--data-dir=" + m.Dir,
		"--wal-dir=" + m.WALDir,
		"--listen-peer-urls=" + m.PeerURL,
		"--initial-advertise-peer-urls=" + m.PeerURL,
		"--listen-client-urls=" + m.ClientURL,
		"--advertise-client-urls=" + m.ClientURL,
		"--bcrypt-cost=4",
		// The check refuses member changes for five seconds after any start.
		"--strict-reconfig-check=false",
	}
	program := m.Program
	if program == nil {
		program = exec.Command
	}
	p, err := startProcess(program(release.Binary(m.t), slices.Concat(args, m.flags, flags)...))
	Must(m.t, err)
	m.release, m.process = release, p
	m.t.Cleanup(m.Kill)
}

// Await watches a launched server until it serves or dies. One that does
// neither within the limit hangs.
func (m *Member) Await(limit time.Duration) Fate {
	switch {
	case !within(limit, func() bool { return !m.Running() || m.Said(readyMessage) }):
		return Hangs
	case m.Running():
		return Serves
	default:
		return Dies
	}
}

// AwaitServing fails the test unless a launched server comes to serve.
func (m *Member) AwaitServing() {
	m.t.Helper()
	if fate := m.Await(Patience); fate != Serves {
		m.t.Fatalf("etcd %s %s on %s:\n%s", m.release, fate, m.Name, m.LogTail())
	}
}

// Start launches a server and waits until it serves.
func (m *Member) Start(release Release, flags ...string) {
	m.t.Helper()
	m.Launch(release, flags...)
	m.AwaitServing()
}

// Running reports whether the member has a live process.
func (m *Member) Running() bool { return m.process != nil && !m.process.exited() }

// Stop shuts the server down cleanly, if it is running.
func (m *Member) Stop() {
	m.t.Helper()
	// Open connections would delay the shutdown.
	m.disconnect()
	if m.Running() && m.release.Minor() != "3.4" && m.Said(readyMessage) {
		within(Patience, func() bool { return !m.Running() || m.Said(handlesSignalsMessage) })
	}
	m.end(syscall.SIGTERM)
}

// Kill ends the server as a crash would, if it is running.
func (m *Member) Kill() {
	m.t.Helper()
	m.end(syscall.SIGKILL)
	m.disconnect()
}

// Signal can pause the server, or let it go on.
func (m *Member) Signal(signal syscall.Signal) { Must(m.t, m.process.cmd.Process.Signal(signal)) }

func (m *Member) end(signal os.Signal) {
	m.t.Helper()
	if m.Running() && !m.process.end(signal) {
		m.t.Fatalf("%s outlived the signal %q:\n%s", m.Name, signal, m.LogTail())
	}
}

// Log returns all that the latest run printed.
func (m *Member) Log() string { return m.process.log() }

// LogTail returns the end of the log, for a failure message.
func (m *Member) LogTail() string {
	const size = 4 << 10
	log := m.Log()
	return log[max(0, len(log)-size):]
}

// Said reports whether the latest run printed text, plainly or inside a JSON
// log line. It fails the test for an empty text, which every log holds.
func (m *Member) Said(text string) bool {
	if text == "" {
		m.t.Fatalf("no words were given to look for in the log of %s", m.Name)
	}
	log := m.Log()
	return strings.Contains(log, text) || strings.Contains(log, strings.ReplaceAll(text, `"`, `\"`))
}

// At returns a stopped member with the same name, addresses and flags on another
// data dir, which belongs to t. Only one of the two can run at a time.
func (m *Member) At(t T, dir string) *Member {
	return &Member{Name: m.Name, Dir: dir, PeerURL: m.PeerURL, ClientURL: m.ClientURL, t: t, flags: m.flags}
}
