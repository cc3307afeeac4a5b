// Package waltest makes logs for tests that need entries no real server would
// write on demand.
package waltest

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/wal"
)

// Entry is a request at its place in the log. It needs no header.
type Entry struct {
	Index, Term uint64
	Request     *etcdserverpb.InternalRaftRequest
}

// Open writes one segment of entries, committed up to commit, and opens it as a
// member without a db.
func Open(tb testing.TB, commit uint64, log []Entry) *datadir.Member {
	tb.Helper()
	must := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	marshal := func(message proto.Message) []byte {
		data, err := proto.Marshal(message)
		must(err)
		return data
	}
	var encoder wal.Encoder
	segment := encoder.Append(nil, wal.CRCRecord, nil)
	segment = encoder.Append(segment, wal.MetadataRecord, marshal(&etcdserverpb.Metadata{NodeID: new(uint64(1)), ClusterID: new(uint64(2))}))
	for _, e := range log {
		e.Request.ID = e.Index
		segment = encoder.Append(segment, wal.EntryRecord, marshal(&raftpb.Entry{Index: &e.Index, Term: &e.Term, Data: marshal(e.Request)}))
	}
	segment = encoder.Append(segment, wal.StateRecord, marshal(&raftpb.HardState{Term: &log[len(log)-1].Term, Commit: &commit}))
	path := filepath.Join(tb.TempDir(), wal.SegmentName(0, 0))
	must(os.WriteFile(path, segment, 0o600))
	m, err := datadir.OpenContext(context.Background(), path, datadir.Options{})
	must(err)
	tb.Cleanup(func() { must(m.Close()) })
	return m
}

// Put returns a request to put a key.
func Put(key, value string) *etcdserverpb.InternalRaftRequest {
	return &etcdserverpb.InternalRaftRequest{Put: &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(value)}}
}

// Delete returns a request to delete a key, or a range if end is not empty.
func Delete(key, end string) *etcdserverpb.InternalRaftRequest {
	return &etcdserverpb.InternalRaftRequest{DeleteRange: &etcdserverpb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}
}

// PutIf returns a txn that puts one key if the compared key was last modified at
// a revision, and otherwise another.
func PutIf(compared string, modified int64, success, failure string) *etcdserverpb.InternalRaftRequest {
	put := func(key string) []*etcdserverpb.RequestOp {
		return []*etcdserverpb.RequestOp{{Request: &etcdserverpb.RequestOp_RequestPut{RequestPut: Put(key, "value").GetPut()}}}
	}
	compare := &etcdserverpb.Compare{
		Key: []byte(compared), Target: etcdserverpb.Compare_MOD, TargetUnion: &etcdserverpb.Compare_ModRevision{ModRevision: modified},
	}
	return &etcdserverpb.InternalRaftRequest{Txn: &etcdserverpb.TxnRequest{Compare: []*etcdserverpb.Compare{compare}, Success: put(success), Failure: put(failure)}}
}

// By returns the request as sent by a user.
func By(user string, request *etcdserverpb.InternalRaftRequest) *etcdserverpb.InternalRaftRequest {
	request.Header = &etcdserverpb.RequestHeader{Username: user, AuthRevision: 1}
	return request
}

// From numbers requests from an index on, in term 2.
func From(first uint64, requests ...*etcdserverpb.InternalRaftRequest) []Entry {
	log := make([]Entry, len(requests))
	for i, request := range requests {
		log[i] = Entry{first + uint64(i), 2, request}
	}
	return log
}
