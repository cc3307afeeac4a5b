package live

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Keys returns the names under a prefix, in order.
func (p *Peer) Keys(ctx context.Context, prefix string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, max(p.client.access.Timeout, settleLimit))
	defer cancel()
	response, err := p.client.etcd.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, p.named(err)
	}
	for _, kv := range response.Kvs {
		names = append(names, string(kv.Key))
	}
	return names, nil
}

// HasLease reports whether one still lasts.
func (p *Peer) HasLease(ctx context.Context, id int64) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, p.client.access.Timeout)
	defer cancel()
	response, err := p.client.etcd.TimeToLive(ctx, clientv3.LeaseID(id))
	return err == nil && response.TTL > 0, p.named(err)
}

// KeyValue is one to create. A Lease of 0 is none.
type KeyValue struct {
	Key, Value string
	Lease      int64
}

// ErrRefused is wrapped by the error for a request that etcd has turned down for what it asks.
var ErrRefused = errors.New("etcd refuses it")

// Create puts some keys, unless any of them exists.
func (p *Peer) Create(ctx context.Context, kvs []KeyValue) (isCreated bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, max(p.client.access.Timeout, settleLimit))
	defer cancel()
	var areAbsent []clientv3.Cmp
	var puts []clientv3.Op
	for _, kv := range kvs {
		areAbsent = append(areAbsent, clientv3.Compare(clientv3.CreateRevision(kv.Key), "=", 0))
		puts = append(puts, clientv3.OpPut(kv.Key, kv.Value, clientv3.WithLease(clientv3.LeaseID(kv.Lease))))
	}
	response, err := p.client.etcd.Txn(ctx).If(areAbsent...).Then(puts...).Commit()
	isOfTheKeys := func(kind error) bool { return errors.Is(err, kind) }
	if slices.ContainsFunc([]error{rpctypes.ErrRequestTooLarge, rpctypes.ErrTooManyOps, rpctypes.ErrPermissionDenied, rpctypes.ErrLeaseNotFound}, isOfTheKeys) {
		return false, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err == nil && response.Succeeded, p.named(err)
}
