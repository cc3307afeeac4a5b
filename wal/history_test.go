package wal

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	upstream "go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"pgregory.net/rapid"
)

// follower does to a WAL what raft may do, and keeps what the log should hold.
type follower struct {
	wal       *upstream.WAL
	state     HardState
	last      uint64
	inForce   []int // into written
	written   []plainEntry
	snapshots []plainEntry
}

func (f *follower) dropFrom(index uint64) {
	for n := len(f.inForce); n > 0 && f.written[f.inForce[n-1]].Index >= index; n-- {
		f.inForce = f.inForce[:n-1]
	}
}

func (f *follower) termAt(index uint64) (uint64, bool) {
	for _, i := range f.inForce {
		if f.written[i].Index == index {
			return f.written[i].Term, true
		}
	}
	return 0, false
}

func (f *follower) save(t *rapid.T, first uint64, count int) {
	var entries []*raftpb.Entry
	f.dropFrom(first)
	f.last = first - 1
	for range count {
		f.last++
		data := bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, rapid.IntRange(0, 700).Draw(t, "size"))
		e := plainEntry{f.last, f.state.Term, string(data)}
		f.inForce, f.written, entries = append(f.inForce, len(f.written)), append(f.written, e), append(entries, e.proto())
	}
	must(t, f.wal.Save(f.state.proto(), entries))
}

func (f *follower) extend(t *rapid.T) { f.save(t, f.last+1, rapid.IntRange(1, 4).Draw(t, "count")) }

func (f *follower) commit(t *rapid.T) {
	f.state.Commit = rapid.Uint64Range(f.state.Commit, f.last).Draw(t, "commit")
	f.save(t, f.last+1, 0)
}

func (f *follower) overwrite(t *rapid.T) {
	f.state.Term, f.state.Vote = f.state.Term+1, rapid.Uint64Range(0, 3).Draw(t, "vote")
	f.save(t, rapid.Uint64Range(f.state.Commit+1, f.last+1).Draw(t, "from"), rapid.IntRange(1, 3).Draw(t, "count"))
}

func (f *follower) saveSnapshot(t *rapid.T, index, term uint64) {
	must(t, f.wal.SaveSnapshot(snapshotProto(index, term)))
	f.snapshots = append(f.snapshots, plainEntry{Index: index, Term: term})
}

func (f *follower) takeSnapshot(t *rapid.T) {
	if term, ok := f.termAt(f.state.Commit); ok {
		f.saveSnapshot(t, f.state.Commit, term)
	}
}

func (f *follower) receiveSnapshot(t *rapid.T) {
	index := rapid.Uint64Range(f.state.Commit+1, f.last+20).Draw(t, "index")
	f.state.Term, f.state.Vote = f.state.Term+1, 0
	f.saveSnapshot(t, index, f.state.Term)
	if rapid.Bool().Draw(t, "own snapshot in between") {
		f.takeSnapshot(t)
	}
	f.dropFrom(f.state.Commit + 1)
	f.state.Commit = index
	f.save(t, index+1, rapid.IntRange(0, 2).Draw(t, "count"))
}

func TestRandomHistoriesReadAsWritten(t *testing.T) {
	defer func(size int64) { upstream.SegmentSizeBytes = size }(upstream.SegmentSizeBytes)
	upstream.SegmentSizeBytes = 3000
	dir := filepath.Join(t.TempDir(), "wal")
	rapid.Check(t, func(t *rapid.T) {
		must(t, os.RemoveAll(dir))
		w, err := upstream.Create(zap.NewNop(), dir, testMetadata)
		must(t, err)
		w.SetUnsafeNoFsync()
		f := follower{wal: w, state: HardState{Term: 1}, snapshots: []plainEntry{{}}}
		f.extend(t)
		t.Repeat(map[string]func(*rapid.T){
			"extend": f.extend, "commit": f.commit, "overwrite": f.overwrite,
			"take snapshot": f.takeSnapshot, "receive snapshot": f.receiveSnapshot,
		})
		must(t, w.Close())

		log := readDir(t, dir)
		f.checkContent(t, log)
		f.checkPlaces(t, log)
		for _, s := range f.snapshots {
			checkRestart(t, dir, log, s.Index, s.Term)
		}
	})
}

func (f *follower) checkContent(t *rapid.T, log *Log) {
	equal(t, "faults", log.Faults, nil)
	equal(t, "identity", log.Identity, testIdentity)
	equal(t, "state", log.State, f.state)
	equal(t, "highest state", log.HighestState, f.state)
	equal(t, "last", log.Last(), f.last)
	equal(t, "reach", log.Reach(f.state.Commit), f.last)
	equal(t, "snapshots", len(log.CommittedSnapshots()), len(f.snapshots))
	equal(t, "written", collect(t, log.Written(0, math.MaxUint64)), f.written)

	from, to := rapid.Uint64Range(0, f.last).Draw(t, "from"), rapid.Uint64Range(0, f.last+1).Draw(t, "to")
	var all, some []plainEntry
	for _, i := range f.inForce {
		e := f.written[i]
		if all = append(all, e); from <= e.Index && e.Index <= to {
			some = append(some, e)
		}
		term, _ := log.Term(e.Index)
		equal(t, "term", term, e.Term)
	}
	equal(t, "entries", collect(t, log.Entries(0, math.MaxUint64)), all)
	equal(t, "range of entries", collect(t, log.Entries(from, to)), some)
}

func (f *follower) checkPlaces(t *rapid.T, log *Log) {
	var places []Position
	for i, segment := range log.Segments {
		content, err := os.ReadFile(segment.Path)
		must(t, err)
		offsets, end, _ := decodeUpstream(content)
		equal(t, "end of segment", segment.End, end)
		for _, offset := range offsets {
			places = append(places, Position{i, offset})
		}
	}
	var inForce []int
	n := 0
	for e, err := range log.Written(0, math.MaxUint64) {
		must(t, err)
		equal(t, "position", e.Position, places[n])
		if log.InForce(e.Position, e.Index) {
			inForce = append(inForce, n)
		}
		n++
	}
	equal(t, "records in force", inForce, f.inForce)
}

func checkRestart(t rapid.TB, dir string, log *Log, index, term uint64) {
	restart := log.Restart(index, term)
	state, entries, err := readUpstream(t, dir, index, term)
	if restart.Gap != nil {
		equal(t, "upstream stops at the gap", errors.Is(err, upstream.ErrSliceOutOfRange), true)
		equal(t, "last before the gap", restart.Gap.Before, index+uint64(len(entries)))
		return
	}
	// The snapshot's record may lie in a segment that upstream skips.
	if !errors.Is(err, upstream.ErrSnapshotNotFound) {
		must(t, err)
	}
	equal(t, "last after restart", restart.Last, index+uint64(len(entries)))
	equal(t, "state after restart", log.State, state)
}
