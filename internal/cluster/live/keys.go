package live

import (
	"context"
	"slices"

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

// Create puts each key that does not exist, and returns which those were. Unless one exists, that is one request.
func (p *Peer) Create(ctx context.Context, kvs []KeyValue) (created []bool, err error) {
	attempt, cancel := context.WithTimeout(ctx, max(p.client.access.Timeout, settleLimit))
	defer cancel()
	var areAbsent []clientv3.Cmp
	var puts []clientv3.Op
	for _, kv := range kvs {
		areAbsent = append(areAbsent, clientv3.Compare(clientv3.CreateRevision(kv.Key), "=", 0))
		puts = append(puts, clientv3.OpPut(kv.Key, kv.Value, clientv3.WithLease(clientv3.LeaseID(kv.Lease))))
	}
	response, err := p.client.etcd.Txn(attempt).If(areAbsent...).Then(puts...).Commit()
	if err != nil {
		return nil, p.named(err)
	}
	if response.Succeeded || len(kvs) == 1 {
		return slices.Repeat([]bool{response.Succeeded}, len(kvs)), nil
	}
	for single := range slices.Chunk(kvs, 1) {
		isCreated, err := p.Create(ctx, single)
		if err != nil {
			return nil, err
		}
		created = append(created, isCreated...)
	}
	return created, nil
}
