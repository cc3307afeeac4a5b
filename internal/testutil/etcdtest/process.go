package etcdtest

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"sync"
)

// process is one run of a server, with all that it printed.
type process struct {
	cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, done: make(chan struct{})}
	// etcd reads flags from ETCD_* variables, so it inherits none but those that cmd names.
	p.cmd.Env = append([]string{}, cmd.Env...)
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, dieWithParent())
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // The log tells more than the exit status.
		close(p.done)
	}()
	return p, nil
}

// Write collects the server's output.
func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// end reports whether the process is gone after the signal.
func (p *process) end(signal os.Signal) bool {
	_ = p.cmd.Process.Signal(signal) // It may have died already.
	return within(Patience, p.exited)
}
