package inspect

import (
	"errors"
	"fmt"
)

// Latest stands for a store's current revision, as 0 does in etcd's API.
const Latest = 0

// The errors that a CompactedError and a FutureError wrap.
var (
	ErrCompacted = errors.New("the revision has been compacted")
	ErrFuture    = errors.New("the revision is in the future")
)

// CompactedError is a revision whose history is gone.
type CompactedError struct{ Wanted, Oldest int64 }

func (e *CompactedError) Error() string {
	return fmt.Sprintf("revision %d has been compacted; the oldest in the db is %d", e.Wanted, e.Oldest)
}

func (*CompactedError) Unwrap() error { return ErrCompacted }

// FutureError is a revision that the store has not reached.
type FutureError struct{ Wanted, Newest int64 }

func (e *FutureError) Error() string {
	return fmt.Sprintf("revision %d is in the future; the newest in the db is %d", e.Wanted, e.Newest)
}

func (*FutureError) Unwrap() error { return ErrFuture }

// Resolve returns the revision that a read at revision sees. Where etcd would
// refuse the read, it returns a *CompactedError or a *FutureError.
func (s *Store) Resolve(revision int64) (int64, error) {
	switch {
	case revision <= Latest:
		return s.Revision, nil
	case revision < s.Compacted():
		return 0, &CompactedError{Wanted: revision, Oldest: s.Compacted()}
	case revision > s.Revision:
		return 0, &FutureError{Wanted: revision, Newest: s.Revision}
	}
	return revision, nil
}
