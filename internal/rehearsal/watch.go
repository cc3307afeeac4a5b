package rehearsal

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/etcdmend/etcdmend/internal/text"
)

const (
	// readyMessage is logged once the member's own first entry is applied.
	readyMessage = "ready to serve client requests"

	// afterReady outlasts the second for which a removed member stays up.
	afterReady = 1500 * time.Millisecond
	toStop     = 20 * time.Second
)

// raftRuns matches the log of a member that has loaded its files, and begun to replay its log.
var raftRuns = regexp.MustCompile(`now serving peer/client/metrics|listening for peers|Starting server|starting server|starting etcd server`)

// watch runs a server until it dies, has served for a moment, or has had its time.
func watch(ctx context.Context, server *exec.Cmd, p patience) (Result, error) {
	output, err := server.StderrPipe()
	if err != nil {
		return Result{}, err
	}
	server.Stdout = server.Stderr
	// The server is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := server.Start(); err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrNoNamespace, err)
	}
	lines := linesOf(output)
	defer stop(server, lines)

	result := Result{Outcome: StayedUp}
	var last lastWords
	deadline := time.NewTimer(p.toLoad)
	for {
		select {
		case <-ctx.Done():
			return Result{}, ctx.Err()
		case <-deadline.C:
			return result, nil
		case line, isRunning := <-lines:
			if cause, failed := strings.CutPrefix(line, setUpFailed); failed {
				return Result{}, fmt.Errorf("%w: %s", ErrNoNamespace, cause)
			}
			if !isRunning {
				return Result{Outcome: Died, EtcdSays: last.words}, nil
			}
			last.add(line)
			switch {
			case result.Outcome == Served:
			case strings.Contains(line, readyMessage):
				result = Result{Outcome: Served, EtcdSays: readyMessage}
				deadline.Reset(afterReady)
			case raftRuns.MatchString(line):
				deadline.Reset(p.toReplay)
			}
		}
	}
}

func linesOf(output io.Reader) <-chan string {
	lines := make(chan string)
	go func() {
		defer close(lines)
		// A longer line comes in pieces.
		reader := bufio.NewReaderSize(output, 64<<10)
		for {
			line, _, err := reader.ReadLine()
			if err != nil {
				return
			}
			lines <- string(line)
		}
	}()
	return lines
}

func stop(server *exec.Cmd, lines <-chan string) {
	_ = server.Process.Signal(syscall.SIGTERM) // it may have died
	kill := time.AfterFunc(toStop, func() { _ = server.Process.Kill() })
	defer kill.Stop()
	for range lines { //nolint:revive // it must not block on its log
	}
	_ = server.Wait() // its log says more than its exit status
}

// lastWords keeps the line of a log that best says why etcd ended: the first fatal
// one, or else the last warning.
type lastWords struct {
	words string
	fatal bool
}

var (
	plainFatal   = regexp.MustCompile(`^(panic: |fatal error: |flag provided but|invalid .*value )| [CF] \| `)
	plainWarning = regexp.MustCompile(` [WE] \| `)
)

func (w *lastWords) add(line string) {
	var entry struct{ Level, Msg, Error string }
	isJSON := json.Unmarshal([]byte(line), &entry) == nil
	isFatal := entry.Level == "fatal" || entry.Level == "panic" || plainFatal.MatchString(line)
	isWarning := entry.Level == "warn" || entry.Level == "error" || plainWarning.MatchString(line)
	if isJSON {
		line = strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
	}
	if !w.fatal && (isFatal || isWarning || w.words == "") {
		w.words, w.fatal = fmt.Sprintf("%.500s", text.NoUserinfo(line)), isFatal
	}
}
