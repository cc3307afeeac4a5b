// Package undelete puts deleted plain keys back into a running cluster. It never overwrites a key.
package undelete

import (
	"bytes"
	"context"
	"errors"
	"fmt"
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
}

// LastDeletion returns the last under a prefix, or nil. The end of a lease is none.
func LastDeletion(in *state.Input, prefix string) (last *Deletion, gaps history.Gaps, err error) {
	hasLease, count := map[string]bool{}, 0
	gaps, err = in.History(history.Query{Range: entries.PrefixRange([]byte(prefix))}, func(e *history.Event) error {
		key := string(e.Key)
		if e.Op == entries.PutOp {
			hasLease[key] = e.Lease != 0
		}
		if e.Op == entries.PutOp || e.IsExpiry(hasLease[key]) {
			return nil
		}
		next := &Deletion{clock.Moment{Revision: e.Revision - 1}, clock.Moment{Revision: e.Revision}, count}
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
)

// Writes reports whether the key is put back.
func (f Fate) Writes() bool { return f != Exists && f != LeaseEnded }

// Step is the plan for one key.
type Step struct {
	*inspect.Key
	Fate Fate
}

// ErrKubernetes is for keys that only an API server may write.
var ErrKubernetes = errors.New("that prefix has Kubernetes objects, which `etcdmend export` brings back")

// Plan holds some keys of a store against a cluster. It writes nothing.
func Plan(ctx context.Context, store *inspect.Store, keys []*inspect.Key, prefix string, cluster *live.Peer, outlivesLease bool) (steps []Step, err error) {
	existing, err := cluster.Keys(ctx, prefix)
	if err != nil {
		return nil, err
	}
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
		steps = append(steps, Step{key, fate})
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

// Apply carries out a plan. A key that has come to exist meanwhile is left alone, and its step then says so.
func Apply(ctx context.Context, store *inspect.Store, steps []Step, cluster *live.Peer) error {
	const mostKeys, mostBytes = 32, 256 << 10 // far below etcd's limits for a txn
	var pending []*Step
	for i := range steps {
		if steps[i].Fate.Writes() {
			pending = append(pending, &steps[i])
		}
	}
	for done := 0; done < len(pending); {
		var batch []live.KeyValue
		size := 0
		for _, step := range pending[done:min(done+mostKeys, len(pending))] {
			if size += len(step.Name) + step.Size(); size > mostBytes && len(batch) > 0 {
				break
			}
			value, err := store.Read(step.Key)
			if err != nil {
				return err
			}
			batch = append(batch, live.KeyValue{Key: step.Name, Value: string(value), Lease: step.lease()})
		}
		created, err := cluster.Create(ctx, batch)
		if err != nil {
			return fmt.Errorf("%w. At least %d of %d keys are back; the same command puts back the rest", err, done, len(pending))
		}
		for i, isCreated := range created {
			if !isCreated {
				pending[done+i].Fate = Exists
			}
		}
		done += len(batch)
	}
	return nil
}

func (s Step) lease() int64 {
	if s.Fate == PutWithLease {
		return s.Lease
	}
	return 0
}
