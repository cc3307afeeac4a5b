package datadir

import (
	"cmp"
	"context"
)

// WithContext returns the same member, whose reads of the log and the dbs report to
// ctx's progress callback, and fail once ctx is done. The two share their open files,
// so close only one of them.
func (m *Member) WithContext(ctx context.Context) *Member {
	bound := *m
	bound.ctx = ctx
	if m.Log != nil {
		bound.Log = m.Log.WithContext(ctx)
	}
	bound.Backend = m.Backend.WithContext(ctx)
	bound.Received = nil
	for _, backend := range m.Received {
		bound.Received = append(bound.Received, backend.WithContext(ctx))
	}
	return &bound
}

// WithBackend returns the member as it would be with another db. The two share their other files.
func (m *Member) WithBackend(backend *Backend) *Member {
	view := *m
	view.Backend, view.Received = backend, nil
	return &view
}

// Context returns the context given to WithContext, or else the background.
func (m *Member) Context() context.Context { return cmp.Or(m.ctx, context.Background()) }

// WithContext is [Member.WithContext] for one db. It may be called on nil.
func (b *Backend) WithContext(ctx context.Context) *Backend {
	if b == nil || b.DB == nil {
		return b
	}
	bound := *b
	bound.DB = b.DB.WithContext(ctx)
	return &bound
}
