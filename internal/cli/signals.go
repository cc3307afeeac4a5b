package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// lastWork, unless it is nil, is what a signal waits for.
var lastWork atomic.Pointer[func()]

// EndOnSignals deletes the temporary files before a signal ends the process.
// To a data dir that is a crash, which a change survives at any point.
func EndOnSignals() {
	caught := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(caught, s)
		}
	}
	go func() {
		s := (<-caught).(syscall.Signal)
		if finish := lastWork.Load(); finish != nil {
			(*finish)()
		}
		disk.AbandonTemp()
		os.Exit(128 + int(s))
	}()
}

// untilSignal runs work with a context that a signal cancels, and gives it some time to end then.
func untilSignal(ctx context.Context, work func(context.Context) error) error {
	const grace = 15 * time.Second
	signalled, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan struct{})
	lastWork.Store(new(func() {
		cancel()
		select {
		case <-ended:
		case <-time.After(grace):
		}
	}))
	err := work(signalled)
	close(ended)
	if signalled.Err() != nil && ctx.Err() == nil {
		select {} // the signal sets the exit code
	}
	return err
}
