package wal_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	etcdwal "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"

	"github.com/etcdmend/etcdmend/wal"
)

func TestEtcdReadsWhatWriterWrites(t *testing.T) {
	var first, second bytes.Buffer
	w := wal.NewWriter(&first, 0, []byte("metadata"))
	w.Snapshot(wal.Snapshot{Index: 4, Term: 2})
	w.Entry(wal.Entry{Index: 5, Term: 2, Data: []byte("five"), TypeOmitted: true})
	w = wal.NewWriter(&second, w.CRC(), []byte("metadata"))
	w.Entry(wal.Entry{Index: 6, Term: 3, Type: wal.ConfChangeEntry, TypeOmitted: true})
	w.State(wal.HardState{Term: 3, Vote: 7, Commit: 5})
	dir := t.TempDir()
	err := errors.Join(w.Err(),
		os.WriteFile(filepath.Join(dir, wal.SegmentName(0, 0)), first.Bytes(), 0o600),
		os.WriteFile(filepath.Join(dir, wal.SegmentName(1, 6)), second.Bytes(), 0o600))
	if err != nil {
		t.Fatal(err)
	}

	log, err := etcdwal.OpenForRead(zap.NewNop(), dir, &walpb.Snapshot{Index: new(uint64(4)), Term: new(uint64(2))})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	metadata, state, entries, err := log.ReadAll()

	if err != nil || string(metadata) != "metadata" || len(entries) != 2 {
		t.Fatalf("etcd reads %q and %v: %v", metadata, entries, err)
	}
	if state.GetTerm() != 3 || state.GetVote() != 7 || state.GetCommit() != 5 {
		t.Errorf("etcd reads the state %v", state)
	}
	if e := entries[0]; e.GetIndex() != 5 || e.GetTerm() != 2 || e.Type != nil || string(e.Data) != "five" {
		t.Errorf("etcd reads the first entry as %v", e)
	}
	if e := entries[1]; e.GetIndex() != 6 || e.GetTerm() != 3 || wal.EntryType(e.GetType()) != wal.ConfChangeEntry {
		t.Errorf("etcd reads the second entry as %v", e)
	}
}
