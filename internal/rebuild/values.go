package rebuild

import (
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// writeRows writes rows of the key bucket: stored ones as they are, and the others as etcd would.
func (e *search) writeRows(b *scratch.Builder, rows []*timeline.Row, stored []*row) error {
	log := &logReader{log: e.Member.Log}
	defer log.close()
	for _, r := range rows {
		encoded, err := encode(r, stored, log)
		if err != nil {
			return err
		}
		if err := b.Put(snapdb.KeyBucket, r.Revision.Key(), encoded); err != nil {
			return err
		}
	}
	return nil
}

func encode(r *timeline.Row, stored []*row, log *logReader) ([]byte, error) {
	switch {
	case r.Logged == nil:
		return stored[r.Number].copy.Read()
	case r.Tombstone:
		return proto.Marshal(&mvccpb.KeyValue{Key: []byte(r.Key)})
	}
	value, err := valueOf(r, stored, log)
	if err != nil {
		return nil, err
	}
	return proto.Marshal(&mvccpb.KeyValue{
		Key: []byte(r.Key), Value: value, Lease: r.Lease, CreateRevision: r.Created, ModRevision: r.Main, Version: r.Version,
	})
}

func valueOf(r *timeline.Row, stored []*row, log *logReader) ([]byte, error) {
	for r.Logged != nil && r.Logged.ValueOf != nil {
		r = r.Logged.ValueOf
	}
	if r.Logged == nil {
		var kv snapdb.KeyValue
		encoded, err := stored[r.Number].copy.Read()
		if err == nil {
			err = kv.Decode(&snapdb.Item{Key: r.Revision.Key(), Value: encoded})
		}
		return kv.Value, err
	}
	paths, err := log.pathsOf(r.Logged.Index)
	if err != nil {
		return nil, err
	}
	return paths[r.Logged.Path].Writes[r.Logged.Write].Bytes, nil
}

// logReader reads entries by index. It is quick when they come in order.
type logReader struct {
	log   *wal.Log
	next  func() (*wal.Entry, error, bool)
	stop  func()
	index uint64
	paths []*model.Path
}

func (r *logReader) pathsOf(index uint64) ([]*model.Path, error) {
	if r.next == nil || index < r.index {
		r.close()
		r.next, r.stop = iter.Pull2(r.log.Entries(index, r.log.Last()))
		r.index = 0
	}
	for r.index < index {
		raw, err, ok := r.next()
		switch {
		case err != nil:
			return nil, err
		case !ok || raw.Index > index:
			return nil, wal.ErrChanged
		case raw.Index == index:
			var e entries.Entry
			e.Decode(raw)
			r.paths, _ = model.Paths(&e)
		}
		r.index = raw.Index
	}
	return r.paths, nil
}

func (r *logReader) close() {
	if r.stop != nil {
		r.stop()
	}
}
