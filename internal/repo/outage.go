package repo

import (
	"context"
	"slices"
	"time"
)

// outlast goes on dating the member's entries until the repo takes a write again. The entries themselves are read anew after that.
func (f *follower) outlast(ctx context.Context, live liveFiles) error {
	ctx, cancel := context.WithCancel(ctx)
	isBack, status := make(chan struct{}), Saver{Source: f.source(), Trouble: f.status.Trouble, reached: f.reached()}
	go func() {
		defer close(isBack)
		f.awaitRepo(ctx, status)
	}()
	defer func() { <-isBack }()
	defer cancel()
	for ticks := time.Tick(f.pollPeriod()); f.poll(ctx, live, f.forgetCommitted) == nil; _ = f.forgetCommitted(ctx) {
		select {
		case <-ticks:
		case <-isBack:
			return errLookAgain
		}
	}
	<-isBack // the member has changed too, so a new look must wait
	return errLookAgain
}

func (s *saver) awaitRepo(ctx context.Context, status Saver) {
	for ctx.Err() == nil {
		s.backOff(ctx)
		status.Seen = s.repo.now()
		err := s.storeStatus(ctx, status)
		if err == nil || isRoutine(err) {
			return
		}
		if isFull(err) {
			s.prune(ctx)
		}
	}
}

// forgetCommitted stands in for storing them.
func (f *follower) forgetCommitted(context.Context) error {
	at := f.positionAt(f.committed)
	f.entries = slices.Delete(f.entries, 0, int(at.Index-f.saved.Index))
	f.saved.position = at
	return nil
}
