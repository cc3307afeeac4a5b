// Package keys reads keys from a data dir or a backup, as etcd would serve them
// from the db. It only reads, and needs no running etcd.
package keys

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Latest stands for the db's newest revision, as 0 does in etcd's API.
const Latest = inspect.Latest

// The errors that a read may wrap.
var (
	// ErrNoDB is a path without a db, or with an empty file for one.
	ErrNoDB = inspect.ErrNoBackend
	// ErrCompacted is a revision whose history is gone.
	ErrCompacted = inspect.ErrCompacted
	// ErrFuture is a revision that the db has not reached.
	ErrFuture = inspect.ErrFuture
	// ErrDamaged means that the read went past damage. It still returns what it
	// found, but keys may be missing, or have an older value.
	ErrDamaged = errors.New("the db is damaged")
)

// Get returns a key at a revision, or nil if it did not exist then.
func Get(ctx context.Context, m *datadir.Member, key []byte, revision int64) (found *snapdb.KeyValue, err error) {
	err = read(ctx, m, func(store *inspect.Store) (err error) {
		found, err = store.Get(key, revision)
		return err
	})
	return found, err
}

// Range calls visit for each key with a prefix that existed at a revision, in key
// order. What visit is given is valid only during the call.
func Range(ctx context.Context, m *datadir.Member, prefix []byte, revision int64, visit func(*snapdb.KeyValue) error) error {
	return read(ctx, m, func(store *inspect.Store) error {
		found, err := store.Keys(prefix, revision)
		if err != nil {
			return err
		}
		for _, key := range found {
			kv, err := store.ReadRecord(key)
			if err != nil {
				return err
			}
			if err := visit(&kv); err != nil {
				return err
			}
		}
		return nil
	})
}

// Hash is etcd's answer to HashKV.
type Hash struct {
	Hash     uint32
	Revision int64
	// CompactRevision is -1 for a db that was never compacted.
	CompactRevision int64
}

// HashKV sums the history up to a revision, as a freshly started etcd does.
func HashKV(ctx context.Context, m *datadir.Member, revision int64) (hash Hash, err error) {
	err = read(ctx, m, func(store *inspect.Store) error {
		found, err := store.Hash(revision)
		hash = Hash(found)
		return err
	})
	return hash, err
}

// Unapplied counts the writes that the log has, and the db does not yet. The other
// functions do not see them. A backup from package repair's RecoverContext has them.
func Unapplied(ctx context.Context, m *datadir.Member) (writes int, err error) {
	err = read(ctx, m, func(store *inspect.Store) (err error) {
		writes, _, err = store.Unapplied(m.WithContext(ctx).Log)
		return err
	})
	return writes, err
}

func read(ctx context.Context, m *datadir.Member, use func(*inspect.Store) error) error {
	store, err := inspect.Open(m.WithContext(ctx))
	if _, noMeta := errors.AsType[*snapdb.MetaError](err); noMeta {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err == nil {
		err = use(store)
	}
	if err == nil && len(store.Skipped.Places) > 0 {
		err = fmt.Errorf("%w: %s", ErrDamaged, store.Skipped.Places[0].Reason)
	}
	return err
}
