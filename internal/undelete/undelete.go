// Package undelete puts deleted plain keys back into a running cluster. It never overwrites a key.
package undelete

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
)

// Deletion is one request that deleted keys.
type Deletion struct {
	// Before is the last moment that has them, and After the next.
	Before, After clock.Moment
	// Earlier counts the requests before it that deleted keys under the prefix.
	Earlier int
	// PutSince has the keys that were put after it, and whether that was without a lease.
	PutSince map[string]bool
}

// LastDeletion returns the last under a prefix, or nil. The end of a lease is none.
func LastDeletion(in *state.Input, prefix string) (last *Deletion, gaps history.Gaps, err error) {
	count := 0
	gaps, err = in.History(history.Query{Range: entries.PrefixRange([]byte(prefix)), Ranges: true}, func(e *history.Event) error {
		if e.Op == entries.PutOp && last != nil {
			last.PutSince[string(e.Key)] = e.Lease == 0 && e.Doubt == history.Certain
		}
		if e.Op == entries.PutOp || e.Cause == history.LeaseRevoke {
			return nil
		}
		next := &Deletion{clock.Moment{Revision: e.Revision - 1}, clock.Moment{Revision: e.Revision}, count, map[string]bool{}}
		if e.Revision == 0 {
			next.Before, next.After = clock.Moment{Index: e.Index - 1}, clock.Moment{Index: e.Index}
		}
		if last == nil || last.After != next.After {
			last, count = next, count+1
		}
		return nil
	})
	return last, gaps, err
}

// Unseen counts the keys that a cluster lacks, though the files end with them. They went in a later deletion.
func (d *Deletion) Unseen(survivors []*inspect.Key, existing []string) (count int) {
	lasts := map[string]bool{}
	for _, key := range survivors {
		lasts[key.Name] = key.Lease == 0
	}
	maps.Copy(lasts, d.PutSince)
	for name, hasNoLease := range lasts {
		if _, exists := slices.BinarySearch(existing, name); hasNoLease && !exists {
			count++
		}
	}
	return count
}

// Fate is what becomes of a key.
type Fate string

// The fates.
const (
	Put Fate = "put"
	// PutWithLease is for a key whose lease still lasts, and PutWithoutLease for one that the user wants although it has ended.
	PutWithLease    Fate = "put-with-lease"
	PutWithoutLease Fate = "put-without-lease"
	Exists          Fate = "exists"
	LeaseEnded      Fate = "lease-ended"
	Refused         Fate = "refused"
)

// Writes reports whether the key is put back.
func (f Fate) Writes() bool { return f == Put || f == PutWithLease || f == PutWithoutLease }

// Step is the plan for one key.
type Step struct {
	*inspect.Key
	Fate Fate
	// Refusal is etcd's, for the fate Refused.
	Refusal error
}

// ErrKubernetes is for keys that only an API server may write.
var ErrKubernetes = errors.New("that prefix has Kubernetes objects, which `etcdmend export` brings back")

// Plan holds some keys of a store against a cluster. It writes nothing.
func Plan(ctx context.Context, store *inspect.Store, keys []*inspect.Key, existing []string, cluster *live.Peer, outlivesLease bool) (steps []Step, err error) {
	lasts := map[int64]bool{}
	for _, key := range keys {
		if err := requirePlain(store, key); err != nil {
			return nil, err
		}
		if _, isKnown := lasts[key.Lease]; key.Lease != 0 && !isKnown {
			if lasts[key.Lease], err = cluster.HasLease(ctx, key.Lease); err != nil {
				return nil, err
			}
		}
		fate := LeaseEnded
		switch _, exists := slices.BinarySearch(existing, key.Name); {
		case exists:
			fate = Exists
		case key.Lease == 0:
			fate = Put
		case lasts[key.Lease]:
			fate = PutWithLease
		case outlivesLease:
			fate = PutWithoutLease
		}
		steps = append(steps, Step{Key: key, Fate: fate})
	}
	return steps, nil
}

func requirePlain(store *inspect.Store, key *inspect.Key) error {
	value, err := store.Read(key)
	_, isUnderRoot := kube.UsualRoots().Parse(key.Name)
	if bytes.HasPrefix(value, []byte("k8s\x00")) || bytes.HasPrefix(value, []byte("k8s:enc:")) || (isUnderRoot && object.Metadata(value) != nil) {
		return ErrKubernetes
	}
	return err
}

// Apply carries out a plan. It changes the fate of a key that has come to exist meanwhile, or that etcd refuses.
func Apply(ctx context.Context, store *inspect.Store, steps []Step, cluster *live.Peer) error {
	const mostKeys, mostBytes = 32, 256 << 10 // far below etcd's limits for a txn
	var batch []*Step
	size := 0
	for i, step := range steps {
		if !step.Fate.Writes() {
			continue
		}
		if size += len(step.Name) + step.Size(); len(batch) == mostKeys || (size > mostBytes && len(batch) > 0) {
			if err := create(ctx, store, batch, cluster); err != nil {
				return err
			}
			batch, size = nil, len(step.Name)+step.Size()
		}
		batch = append(batch, &steps[i])
	}
	return create(ctx, store, batch, cluster)
}

// create tries each key by itself if etcd does not take them together.
func create(ctx context.Context, store *inspect.Store, batch []*Step, cluster *live.Peer) error {
	var kvs []live.KeyValue
	for _, step := range batch {
		value, err := store.Read(step.Key)
		if err != nil {
			return err
		}
		kvs = append(kvs, live.KeyValue{Key: step.Name, Value: string(value), Lease: step.lease()})
	}
	switch isCreated, err := cluster.Create(ctx, kvs); {
	case isCreated:
	case err != nil && !errors.Is(err, live.ErrRefused):
		return fmt.Errorf("%w. Some keys may be back; the same command puts back the rest", err)
	case len(batch) > 1:
		for single := range slices.Chunk(batch, 1) {
			if err := create(ctx, store, single, cluster); err != nil {
				return err
			}
		}
	case err != nil:
		batch[0].Fate, batch[0].Refusal = Refused, err
	default:
		batch[0].Fate = Exists
	}
	return nil
}

func (s Step) lease() int64 {
	if s.Fate == PutWithLease {
		return s.Lease
	}
	return 0
}
