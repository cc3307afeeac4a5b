package progress

import (
	"context"
	"slices"
	"sync"
)

// Phase is what an operation is doing. It is zero between passes over the files.
type Phase struct {
	// Name is such as "reading the db".
	Name string
	// Percent is from 0 to 99. It stays 0 where the size of the work is not known.
	Percent int
}

// Watch returns a context that calls report whenever the phase or its percentage changes.
// The calls come from any goroutine, but one at a time, and report must not block.
func Watch(ctx context.Context, report func(Phase)) context.Context {
	return context.WithValue(ctx, watcherKey{}, &watcher{report: report})
}

// Begin announces a pass that expects to count total bytes, or 0 if that is not known:
//
//	defer progress.Begin(ctx, "reading the db", size)()
//
// Passes that overlap make one phase, with the name of the oldest that still runs and the
// sum of their totals. So a pass leaves out of its total what an inner one announces.
func Begin(ctx context.Context, name string, total int64) (end func()) {
	w, ok := ctx.Value(watcherKey{}).(*watcher)
	if !ok {
		return func() {}
	}
	own := &pass{name}
	w.update(func() {
		if len(w.running) == 0 {
			w.done, w.total = 0, 0
		}
		w.running = append(w.running, own)
		w.total += total
	})
	return func() {
		w.update(func() { w.running = slices.DeleteFunc(w.running, func(p *pass) bool { return p == own }) })
	}
}

type watcherKey struct{}

type pass struct{ name string }

// watcher counts for all running passes together, since a reader is bound to its
// context long before a pass begins, and cannot say which pass it serves.
type watcher struct {
	mu          sync.Mutex
	running     []*pass // oldest first
	done, total int64
	reported    Phase
	report      func(Phase)
}

func (w *watcher) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	if now := w.phase(); now != w.reported {
		w.reported = now
		w.report(now)
	}
}

func (w *watcher) phase() Phase {
	if len(w.running) == 0 {
		return Phase{}
	}
	phase := Phase{Name: w.running[0].name}
	if w.total > 0 {
		// A total is an estimate, and only the end of the pass says that it is done.
		phase.Percent = int(min(100*w.done/w.total, 99))
	}
	if w.reported.Name != "" {
		// A pass that joins late raises the total. The percentage then waits, and does not fall.
		phase.Percent = max(phase.Percent, w.reported.Percent)
	}
	return phase
}
