package etcdtest

import (
	"os/exec"
	"syscall"
)

// Helper is a program that runs beside the servers, and ends with the test.
type Helper struct{ process *process }

// StartHelper starts a command with only the environment that it names.
func StartHelper(t T, cmd *exec.Cmd) *Helper {
	t.Helper()
	p, err := startProcess(cmd)
	Must(t, err)
	h := &Helper{p}
	t.Cleanup(h.Kill)
	return h
}

// Kill ends the program as a crash would.
func (h *Helper) Kill() { h.process.end(syscall.SIGKILL) }

// Signal sends a signal, and does not wait.
func (h *Helper) Signal(signal syscall.Signal) { _ = h.process.cmd.Process.Signal(signal) }

// Log returns all that it has printed.
func (h *Helper) Log() string { return h.process.log() }

// PID returns its process ID.
func (h *Helper) PID() int { return h.process.cmd.Process.Pid }
