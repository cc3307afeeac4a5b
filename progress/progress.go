// Package progress lets a caller follow a long operation.
//
// Every function of this module that takes a context reports to the callbacks in it. That of
// [With] gets the bytes read or copied, and that of [Watch] the phase and its percentage. There
// is no total for a whole operation, as the number of passes depends on what the files hold.
package progress

import (
	"context"
	"io"
	"sync"
)

type counterKey struct{}

type counter struct {
	mu     sync.Mutex
	bytes  int64
	report func(bytes int64)
}

// With returns a context that calls report with the bytes handled so far. The calls
// come from any goroutine, but one at a time. They are frequent, so report must be quick.
func With(ctx context.Context, report func(bytes int64)) context.Context {
	return context.WithValue(ctx, counterKey{}, &counter{report: report})
}

// Add counts bytes, and returns the context's error. Call it once for each system
// call, not for each record.
func Add(ctx context.Context, bytes int64) error {
	if w, ok := ctx.Value(watcherKey{}).(*watcher); ok {
		w.update(func() { w.done += bytes })
	}
	if c, ok := ctx.Value(counterKey{}).(*counter); ok {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bytes += bytes
		c.report(c.bytes)
	}
	return ctx.Err()
}

// ReaderAt returns a reader that counts what it reads, and fails once ctx is done.
func ReaderAt(ctx context.Context, source io.ReaderAt) io.ReaderAt {
	return readerAt{ctx, source}
}

type readerAt struct {
	ctx    context.Context
	source io.ReaderAt
}

func (r readerAt) ReadAt(p []byte, offset int64) (int, error) {
	if err := Add(r.ctx, int64(len(p))); err != nil {
		return 0, err
	}
	return r.source.ReadAt(p, offset)
}
