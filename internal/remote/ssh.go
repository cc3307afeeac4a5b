// Package remote runs a job on members that lie on several hosts. It starts etcdmend at each
// far end through the user's own ssh, and talks to it over that command's input and output.
//
// Every member, a local one too, gets an ordinary run of the job, with all of its guards.
// This end only relays what the runs share, asks the user once, and stops them all if one fails.
// Paths travel in those messages, so no shell ever sees them.
package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/progress"
)

// ServeCommand is the command of etcdmend that runs Serve.
const ServeCommand = "far-end"

const (
	// greeting opens the far end's output, and is followed by its build.
	greeting = "etcdmend far end, protocol 1, build "
	// maxChatter is how much a login may print before the greeting, and how much of ssh's errors is kept.
	maxChatter = 64 << 10
	// exitOfSSH is ssh's own failure, and exitNotFound a shell's for a missing program.
	exitOfSSH, exitNotFound = 255, 127
)

// Dialer says how to reach other hosts.
type Dialer struct {
	// SSH is the local command, in words. Program is the far one, as its shell reads it.
	SSH     []string
	Program string
	// Build must be the same at both ends, since each plans for its own member.
	Build func() string
	// Progress, unless it is nil, is told the phase of each member's run, by the member's name.
	// The calls for different members are concurrent.
	Progress func(member string, phase progress.Phase)
	// Pool may be nil.
	Pool *Pool
}

// dial starts the far end of an address. A local one runs in this process, with the hook.
func (d Dialer) dial(ctx context.Context, address Address, hook job.Hook) (*link, error) {
	if !address.IsRemote() {
		return d.serveHere(ctx, address, hook)
	}
	if l := d.Pool.take(address); l != nil {
		return l, nil
	}
	// A terminal would garble the messages. The keep-alives end a connection that has gone silent.
	args := slices.Concat(d.SSH[1:], []string{"-T", "-oServerAliveInterval=15", address.Host, d.Program + " " + ServeCommand})
	ssh := exec.Command(d.SSH[0], args...)
	var complaints chatter
	ssh.Stderr, ssh.WaitDelay = &complaints, time.Second
	in, inErr := ssh.StdinPipe()
	out, outErr := ssh.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := ssh.Start(); err != nil {
		return nil, fmt.Errorf("%s: %w", address.Name, err)
	}
	stop := func() {
		// The far end leaves once its input ends. That needs a moment to get there.
		_ = in.Close()
		defer time.AfterFunc(silenceLimit, func() { _ = ssh.Process.Kill() }).Stop()
		_ = ssh.Wait() // its status is read where it matters
	}
	output := bufio.NewReader(out)
	build, greeted := readGreeting(output)
	if greeted && build == d.Build() {
		l := d.newLink(address, output, in, stop)
		l.pool = d.Pool
		return l, nil
	}
	stop()
	said := complaints.lastLine()
	switch status := ssh.ProcessState.ExitCode(); {
	case greeted:
		return nil, fmt.Errorf("%s has etcdmend %s, and this is %s; install the same build on every host", address.Host, build, d.Build())
	case status == exitOfSSH:
		return nil, fmt.Errorf("%s is out of reach: %s", address.Host, said)
	case status == exitNotFound:
		return nil, fmt.Errorf("%s has no etcdmend (%s); %w", address.Host, said, ErrNoProgram)
	}
	return nil, fmt.Errorf("what runs on %s is not this build of etcdmend (%s); %w", address.Host, said, ErrNoProgram)
}

// ErrNoProgram is wrapped by the error for a far end that does not start.
var ErrNoProgram = errors.New("install the same build there")

func (d Dialer) serveHere(ctx context.Context, address Address, hook job.Hook) (*link, error) {
	farIn, in := io.Pipe()
	out, farOut := io.Pipe()
	left := make(chan struct{})
	go func() {
		defer close(left)
		farOut.CloseWithError(Serve(ctx, farIn, farOut, "", hook, nil))
		_ = farIn.Close()
	}()
	output := bufio.NewReader(out)
	readGreeting(output)
	return d.newLink(address, output, in, func() {
		_, _ = in.Close(), out.Close()
		<-left
	}), nil
}

// readGreeting passes over what a shell's start-up files print.
func readGreeting(output *bufio.Reader) (build string, found bool) {
	for read := 0; read < maxChatter && !found; {
		line, err := output.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", false
		}
		read += len(line)
		_, build, found = strings.Cut(strings.TrimSpace(string(line)), strings.TrimSpace(greeting))
	}
	return strings.TrimSpace(build), found
}

// chatter keeps the start of what ssh writes to its standard error.
type chatter struct{ kept []byte }

func (c *chatter) Write(text []byte) (int, error) {
	c.kept = append(c.kept, text[:min(len(text), maxChatter-len(c.kept))]...)
	return len(text), nil
}

func (c *chatter) lastLine() string {
	text := bytes.TrimSpace(c.kept)
	if len(text) == 0 {
		return "it said nothing"
	}
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
