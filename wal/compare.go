package wal

import (
	"bytes"
	"iter"
)

// Comparison is how two logs agree at the indexes that both have.
type Comparison struct {
	// SameUpTo is the last entry that is alike in both, before any that differs. It is 0 if there is none.
	SameUpTo uint64
	// DiffersAt is the first entry with another term, type or content, or 0.
	DiffersAt uint64
	// SharesRequest is set if one of those that are alike is a request. Each has a random number,
	// whereas the other entries are the same in any cluster that was made with the same flags.
	SharesRequest bool
}

// Compare holds the entries of two logs against each other, from one index up to another. It stops at the first that differs.
func Compare(a, b *Log, from, to uint64) (c Comparison, err error) {
	from, to = max(from, a.First(), b.First()), min(to, a.lastEntry(), b.lastEntry())
	next, stop := iter.Pull2(b.Entries(from, to))
	defer stop()
	theirs, err, hasMore := next()
	for ours, ourErr := range a.Entries(from, to) {
		if ourErr != nil {
			return c, ourErr
		}
		for hasMore && err == nil && theirs.Index < ours.Index {
			theirs, err, hasMore = next()
		}
		switch {
		case !hasMore || err != nil:
			return c, err
		case theirs.Index > ours.Index:
		case theirs.Term != ours.Term || theirs.Type != ours.Type || !bytes.Equal(theirs.Data, ours.Data):
			c.DiffersAt = ours.Index
			return c, nil
		default:
			c.SameUpTo = ours.Index
			c.SharesRequest = c.SharesRequest || (ours.Type == NormalEntry && len(ours.Data) > 0)
		}
	}
	return c, err
}
