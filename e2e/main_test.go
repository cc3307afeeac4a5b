// Package e2e holds the command line to what real etcd servers do with the
// same files. With -short it runs nothing.
package e2e

import (
	"flag"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/etcdmend/etcdmend/internal/cli"
	"github.com/etcdmend/etcdmend/launch"
)

// These variables make the test binary run as etcdmend, and wait before each write until its input is closed.
const (
	runAsProgram     = "ETCDMEND_TEST_MAIN"
	holdAtFirstWrite = "ETCDMEND_TEST_HOLD"
	// dieAtWrite has the number of the write at which it is killed.
	dieAtWrite = "ETCDMEND_TEST_DIE"
)

// asProgram returns a command for a test that needs etcdmend in a process of its own.
func asProgram(args ...string) *exec.Cmd {
	path, _ := os.Executable() // without it the command fails
	command := exec.Command(path, args...)
	command.Env = append(os.Environ(), runAsProgram+"=1")
	return command
}

func TestMain(m *testing.M) {
	if len(os.Args) > 3 && os.Args[1] == cutAfter {
		os.Exit(runCut(os.Args[2], os.Args[3:]))
	}
	if os.Getenv(runAsProgram) != "" {
		signal.Ignore(syscall.SIGPIPE)
		cli.EndOnSignals()
		var writes atomic.Int64
		hold := func(string, string) (err error) {
			if strconv.FormatInt(writes.Add(1), 10) == os.Getenv(dieAtWrite) {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			if os.Getenv(holdAtFirstWrite) != "" {
				_, err = io.Copy(io.Discard, os.Stdin)
			}
			return err
		}
		os.Exit(cli.Run(os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}, cli.BeforeWriteForTesting(hold)))
	}
	// No test may find an etcd that another has started, or this machine's own.
	if err := os.Setenv(launch.RootVariable, os.DevNull); err != nil {
		log.Fatal(err)
	}
	// Servers mostly wait, so several tests share a core unless -parallel says otherwise.
	if err := flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0))); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if !testing.Short() {
		m.Run()
	}
}
