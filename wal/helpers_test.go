package wal

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	upstream "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"
)

var (
	testIdentity = Identity{MemberID: 0xa1, ClusterID: 0xc1}
	testMetadata = metadataOf(testIdentity)
)

func metadataOf(id Identity) []byte {
	return marshal(&etcdserverpb.Metadata{NodeID: &id.MemberID, ClusterID: &id.ClusterID})
}

func marshal(m proto.Message) []byte {
	data, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return data
}

// plainEntry is an entry without its place, in its own memory.
type plainEntry struct {
	Index, Term uint64
	Data        string
}

func (e plainEntry) proto() *raftpb.Entry {
	return &raftpb.Entry{Index: &e.Index, Term: &e.Term, Data: []byte(e.Data)}
}

func (s HardState) proto() *raftpb.HardState {
	return &raftpb.HardState{Term: &s.Term, Vote: &s.Vote, Commit: &s.Commit}
}

func snapshotProto(index, term uint64) *walpb.Snapshot {
	return &walpb.Snapshot{Index: &index, Term: &term, ConfState: &raftpb.ConfState{Voters: []uint64{1}}}
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t rapid.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(Segment{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func readDir(t rapid.TB, dir string) *Log {
	t.Helper()
	segments, err := List(dir)
	must(t, err)
	log, err := ReadContext(context.Background(), segments, nil)
	must(t, err)
	return log
}

func collect(t rapid.TB, entries iter.Seq2[*Entry, error]) (all []plainEntry) {
	t.Helper()
	for e, err := range entries {
		must(t, err)
		all = append(all, plainEntry{e.Index, e.Term, string(e.Data)})
	}
	return all
}

func readUpstream(t rapid.TB, dir string, index, term uint64) (state HardState, entries []plainEntry, err error) {
	t.Helper()
	w, err := upstream.OpenForRead(zap.NewNop(), dir, snapshotProto(index, term))
	must(t, err)
	defer w.Close()
	_, stored, read, err := w.ReadAll()
	for _, e := range read {
		entries = append(entries, plainEntry{e.GetIndex(), e.GetTerm(), string(e.GetData())})
	}
	return HardState{stored.GetTerm(), stored.GetVote(), stored.GetCommit()}, entries, err
}

// decodeUpstream returns where upstream's decoder finds entries in a segment,
// where it stops, and why.
func decodeUpstream(content []byte) (entries []int64, end int64, err error) {
	decoder := upstream.NewDecoder(memoryFile{Reader: bytes.NewReader(content), size: int64(len(content))})
	for {
		var record walpb.Record
		if err := decoder.Decode(&record); err != nil {
			return entries, end, err
		}
		switch record.GetType() {
		case upstream.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case upstream.EntryType:
			entries = append(entries, end)
		}
		end = decoder.LastOffset()
	}
}

// memoryFile has just what upstream's decoder asks of a file.
type memoryFile struct {
	io.Reader
	size int64
}

func (f memoryFile) FileInfo() (fs.FileInfo, error) { return memoryInfo{size: f.size}, nil }

type memoryInfo struct {
	fs.FileInfo
	size int64
}

func (i memoryInfo) Size() int64 { return i.size }
func (memoryInfo) Name() string  { return "memory" }

// builder makes segments record by record, for logs that etcd would never write.
type builder struct {
	Encoder
	segments [][]byte
	names    []string
	last     uint64
	// entries holds where each index was last written.
	entries map[uint64]frame
}

// frame is the place of a record that a builder added.
type frame struct {
	Position
	size int64
}

func newBuilder() *builder {
	b := &builder{entries: map[uint64]frame{}}
	b.open(0)
	b.snapshot(0, 0)
	return b
}

func (b *builder) open(index uint64) {
	b.segments, b.names = append(b.segments, nil), append(b.names, SegmentName(uint64(len(b.names)), index))
	b.record(CRCRecord, nil)
	b.record(MetadataRecord, testMetadata)
}

func (b *builder) cut() { b.open(b.last + 1) }

func (b *builder) record(kind RecordType, data []byte) frame {
	i := len(b.segments) - 1
	offset := len(b.segments[i])
	b.segments[i] = b.Append(b.segments[i], kind, data)
	return frame{Position{i, int64(offset)}, int64(len(b.segments[i]) - offset)}
}

func (b *builder) add(term, first, last uint64, size int) {
	for b.last = first - 1; b.last < last; {
		b.last++
		b.entries[b.last] = b.record(EntryRecord, marshal(plainEntry{b.last, term, strings.Repeat("x", size)}.proto()))
	}
}

func (b *builder) state(term, vote, commit uint64) frame {
	return b.record(StateRecord, marshal(HardState{term, vote, commit}.proto()))
}

func (b *builder) snapshot(index, term uint64) frame {
	return b.record(SnapshotRecord, marshal(snapshotProto(index, term)))
}

// from returns a segment's bytes from a frame on, to be changed in place.
func (b *builder) from(f frame) []byte { return b.segments[f.Segment][f.Offset:] }

// write leaves out the segments that were set to nil.
func (b *builder) write(t testing.TB) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for i, content := range b.segments {
		if content != nil {
			must(t, os.WriteFile(filepath.Join(dir, b.names[i]), content, 0o600))
		}
	}
	return dir
}
