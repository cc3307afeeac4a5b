package timeline_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/apply"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// A term above 1 keeps a purged log from looking like a restored one.
const term = 2

func init() { etcdwal.SegmentSizeBytes = 1 << 20 }

// truth is what etcd's own applier made of one entry.
type truth struct {
	wrote, isRejected bool
	revision          int64
	// branches says whether each txn that ran succeeded, outermost first.
	branches []bool
	// writes are the puts and deletes that ran.
	writes []*pb.RequestOp
}

// history is a log, and the backend that results from it.
type history struct {
	t       testing.TB
	dir     string
	applier *apply.Applier
	// header goes with each request.
	header  *pb.RequestHeader
	entries []*raftpb.Entry
	truths  []truth
	// bumpedTo is the revision of the last bump, or 0.
	bumpedTo int64
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHistory(t testing.TB) *history {
	h := &history{t: t, dir: t.TempDir(), header: &pb.RequestHeader{ID: 1}}
	must(t, os.MkdirAll(filepath.Dir(h.dbPath()), 0o700))
	var err error
	h.applier, err = apply.Open(h.dbPath(), release.V(7, 0))
	must(t, err)
	return h
}

func (h *history) dbPath() string { return filepath.Join(h.dir, "member", "snap", "db") }

func (h *history) apply(request *pb.InternalRaftRequest) truth {
	request.Header = h.header
	data, err := proto.Marshal(request)
	must(h.t, err)
	index, before := uint64(len(h.entries)+1), h.applier.Revision()
	h.entries = append(h.entries, &raftpb.Entry{Term: new(uint64(term)), Index: &index, Data: data})
	if err := h.applier.Apply(&wal.Entry{Index: index, Term: term, Data: data}); !errors.As(err, new(*apply.Uncertain)) {
		must(h.t, err)
	}
	did := truth{revision: h.applier.Revision()}
	switch answer := h.applier.Result(); {
	case answer.Err != nil:
		did.isRejected = true
	case request.GetTxn() != nil:
		did.follow(request.GetTxn(), answer.Resp.(*pb.TxnResponse))
	}
	did.wrote = did.revision > before
	h.truths = append(h.truths, did)
	return did
}

func (did *truth) follow(txn *pb.TxnRequest, response *pb.TxnResponse) {
	did.branches = append(did.branches, response.GetSucceeded())
	ops := txn.GetFailure()
	if response.GetSucceeded() {
		ops = txn.GetSuccess()
	}
	for i, op := range ops {
		if nested := op.GetRequestTxn(); nested != nil {
			did.follow(nested, response.GetResponses()[i].GetResponseTxn())
		} else if op.GetRequestRange() == nil {
			did.writes = append(did.writes, op)
		}
	}
}

// bump raises the revision with no entry, and compacts there.
func (h *history) bump(amount int64, keepRow bool) {
	h.bumpedTo = h.applier.Revision() + amount
	must(h.t, h.applier.Close())
	db, err := bbolt.Open(h.dbPath(), 0o600, &bbolt.Options{NoSync: true})
	must(h.t, err)
	row := snapdb.Revision{Main: h.bumpedTo}.Key()
	must(h.t, db.Update(func(tx *bbolt.Tx) error {
		meta := tx.Bucket([]byte(snapdb.MetaBucket))
		if keepRow {
			must(h.t, tx.Bucket([]byte(snapdb.KeyBucket)).Put(row, []byte{}))
		}
		return meta.Put([]byte(snapdb.ScheduledCompactKey), row)
	}))
	must(h.t, db.Close())
	h.applier, err = apply.Open(h.dbPath(), release.V(7, 0))
	must(h.t, err)
}

// stop compacts the backend, and writes the log but for its first entries.
func (h *history) stop(compaction int64, purged int) {
	if compaction > 0 {
		h.apply(&pb.InternalRaftRequest{Compaction: &pb.CompactionRequest{Revision: compaction, Physical: true}})
	}
	must(h.t, h.applier.Close())
	db, err := bbolt.Open(h.dbPath(), 0o600, &bbolt.Options{NoSync: true})
	must(h.t, err)
	must(h.t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte(snapdb.MetaBucket)).Put([]byte(snapdb.ConsistentIndexKey), snapdb.EncodeUint(uint64(len(h.entries))))
	}))
	must(h.t, db.Close())
	log, err := etcdwal.Create(zap.NewNop(), filepath.Join(h.dir, "member", "wal"), nil)
	must(h.t, err)
	log.SetUnsafeNoFsync()
	if purged > 0 {
		must(h.t, log.SaveSnapshot(&walpb.Snapshot{Index: new(uint64(purged)), Term: new(uint64(term)), ConfState: &raftpb.ConfState{Voters: []uint64{1}}}))
	}
	must(h.t, log.Save(&raftpb.HardState{Term: new(uint64(term)), Commit: new(uint64(len(h.entries)))}, h.entries[purged:]))
	must(h.t, log.Close())
}

// open returns the member, with a backend that has applied all entries but some last ones.
func (h *history) open(unapplied int) *datadir.Member {
	m, err := datadir.OpenContext(context.Background(), h.dir, datadir.Options{})
	must(h.t, err)
	if m.Backend.FinishedCompaction != m.Backend.ScheduledCompaction {
		h.t.Fatalf("the applier left the compaction to %d unfinished", m.Backend.ScheduledCompaction)
	}
	m.Backend.ConsistentIndex = uint64(len(h.entries) - unapplied)
	return m
}

func (h *history) place(unapplied int) *timeline.Placement {
	m := h.open(unapplied)
	logged, err := proof.ReadLogged(m.Log, proof.WholeLog)
	must(h.t, err)
	placed, err := timeline.Place(m, m.Backend, logged)
	must(h.t, errors.Join(err, m.Close()))
	return placed
}

// judge has the db as it is judged, with a witness from the join.
func (h *history) judge() proof.Verdict { return h.judgeIn(context.Background()) }
