package main

import (
	"cmp"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// command is a process to time. Its output goes to the null device.
type command struct {
	args  []string
	exit  int
	setup func() error // not timed
	// readyAt, unless it is empty, stops the watch when it is printed on stderr.
	readyAt string
	// inProcess, unless it is nil, is timed in place of args.
	inProcess func() error
}

func (c command) exiting(code int) command {
	c.exit = code
	return c
}

func (c command) after(setup func() error) command {
	c.setup = setup
	return c
}

func (c command) quietly() error {
	_, err := c.time()
	return err
}

// result is a median time, and the highest resident memory with mapped pages.
type result struct {
	seconds float64
	peakMiB int64
}

func (c command) time() (result, error) {
	if c.setup != nil {
		if err := c.setup(); err != nil {
			return result{}, err
		}
	}
	if start := time.Now(); c.inProcess != nil {
		err := c.inProcess()
		return result{seconds: time.Since(start).Seconds()}, err
	}
	stderr := watchedOutput{words: c.readyAt}
	cmd := exec.Command(c.args[0], c.args[1:]...)
	cmd.Stderr = &stderr
	start := time.Now()
	err := cmd.Run()
	elapsed := cmp.Or(stderr.printed, time.Now()).Sub(start)
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != c.exit {
		return result{}, fmt.Errorf("%s did not exit %d: %v\n%s", cmd, c.exit, err, stderr.text) //nolint:errorlint // err may be nil
	}
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
	if runtime.GOOS == "darwin" { // which counts bytes
		peak >>= 10
	}
	return result{elapsed.Seconds(), peak}, nil
}

// watchedOutput notes when some words are first printed.
type watchedOutput struct {
	words, text string
	printed     time.Time
}

func (w *watchedOutput) Write(p []byte) (int, error) {
	if w.text += string(p); w.words != "" && w.printed.IsZero() && strings.Contains(w.text, w.words) {
		w.printed = time.Now()
	}
	return len(p), nil
}

// measure runs the commands in turn, so that a change in the machine's load hits them alike.
func measure(runs int, commands ...command) ([]result, error) {
	results, times := make([]result, len(commands)), make([][]float64, len(commands))
	warmUps := min(runs-1, 1)
	for run := range warmUps + runs {
		for i, c := range commands {
			if c.args == nil {
				continue
			}
			r, err := c.time()
			if err != nil {
				return nil, err
			}
			if run >= warmUps {
				times[i] = append(times[i], r.seconds)
				slices.Sort(times[i])
				results[i] = result{times[i][len(times[i])/2], max(results[i].peakMiB, r.peakMiB)}
			}
		}
	}
	return results, nil
}
