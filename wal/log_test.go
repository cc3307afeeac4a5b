package wal

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	upstream "go.etcd.io/etcd/server/v3/storage/wal"
)

func TestUpstreamReadsWhatEncoderWrites(t *testing.T) {
	b := newBuilder()
	for size := range 2 * wordSize { // every padding
		b.add(1, b.last+1, b.last+1, size)
	}
	b.cut()
	b.add(2, b.last+1, b.last+3, 200)
	b.state(2, 7, b.last)
	dir := b.write(t)

	state, entries, err := readUpstream(t, dir, 0, 0)
	must(t, err)
	equal(t, "state", state, HardState{2, 7, 19})
	equal(t, "count", len(entries), 19)
	equal(t, "entries", collect(t, readDir(t, dir).Entries(1, 19)), entries)
}

func TestGapsAndTerms(t *testing.T) {
	b := newBuilder()
	b.add(1, 1, 5, 10)
	b.state(1, 1, 3)
	b.snapshot(20, 2)
	b.state(2, 0, 20)
	b.add(2, 21, 22, 10)
	b.add(3, 23, 23, 10)
	b.snapshot(50, 4) // never committed
	log := readDir(t, b.write(t))

	equal(t, "terms", log.Terms(), []TermRange{{1, 1, 3}, {2, 21, 22}, {3, 23, 23}})
	equal(t, "first and last", []uint64{log.First(), log.Last()}, []uint64{1, 23})
	equal(t, "reach", []uint64{log.Reach(0), log.Reach(10), log.Reach(20)}, []uint64{3, 10, 23})
	equal(t, "unbroken from", []uint64{log.UnbrokenFrom(3), log.UnbrokenFrom(20), log.UnbrokenFrom(23)}, []uint64{0, 20, 20})
	for index, want := range map[uint64]uint64{3: 1, 4: 0, 20: 2, 50: 0} {
		term, ok := log.TermOrSnapshot(index)
		equal(t, "term", term, want)
		equal(t, "has a term", ok, want != 0)
	}
}

func TestReachLeavesOutDoubtfulEntries(t *testing.T) {
	b := threeSegments()
	b.add(2, 11, 13, 200)
	b.from(b.entries[11])[100] ^= 1
	equal(t, "reach", readDir(t, b.write(t)).Reach(0), 9)
}

func TestOldSnapshotBeforeTheFirstHardStateVoidsNothing(t *testing.T) {
	b := threeSegments()
	b.cut()
	b.add(1, 13, 15, 10)
	b.snapshot(11, 1)
	b.state(1, 1, 14)
	clear(b.segments[:3])
	equal(t, "terms", readDir(t, b.write(t)).Terms(), []TermRange{{1, 13, 15}})
}

func TestRestartObstacles(t *testing.T) {
	b := threeSegments()
	conflict := b.snapshot(9, 1)
	b.cut()
	b.add(1, 13, 13, 10)
	b.cut()
	b.segments[0], b.segments[3] = nil, nil
	log := readDir(t, b.write(t))
	equal(t, "segment for a purged index", log.Restart(2, 1).Segment, -1)
	equal(t, "sequence gap", log.Restart(9, 1).SequenceGap, 2)
	equal(t, "sequence gap below the snapshot", log.Restart(14, 1).SequenceGap, 0)
	equal(t, "conflict", log.Restart(9, 2).Conflict.Offset, conflict.Offset)

	b.segments[4] = nil
	if _, _, err := readUpstream(t, b.write(t), 9, 2); !errors.Is(err, upstream.ErrSnapshotMismatch) {
		t.Errorf("upstream on the conflict: %v", err)
	}
}

func TestEntriesNoticeAChangedSegment(t *testing.T) {
	b := threeSegments()
	log := readDir(t, b.write(t))
	b.from(b.entries[6])[100] ^= 1
	must(t, os.WriteFile(log.Segments[1].Path, b.segments[1], 0o600))
	var last error
	for _, last = range log.Entries(1, 12) {
		if last != nil {
			break
		}
	}
	if !errors.Is(last, ErrChanged) {
		t.Errorf("got %v, want ErrChanged", last)
	}
}

func TestListIgnoresWhatEtcdIgnores(t *testing.T) {
	dir := t.TempDir()
	name := SegmentName(1, 0x2a)
	for _, file := range []string{"0.tmp", "notes.wal", name + ".broken", name} {
		must(t, os.WriteFile(filepath.Join(dir, file), []byte("x"), 0o600))
	}
	segments, err := List(dir)
	must(t, err)
	equal(t, "segments", segments, []Segment{{Path: filepath.Join(dir, name), Seq: 1, Index: 0x2a, Size: 1}})
}

func TestNoAllocationPerRecord(t *testing.T) {
	const count = 3 * maxSpanEntries
	b := newBuilder()
	for index := uint64(1); index <= count; index++ {
		b.add(1, index, index, 100)
		b.state(1, 1, index)
	}
	segments, err := List(b.write(t))
	must(t, err)
	var observed, yielded atomic.Int64
	allocations := testing.AllocsPerRun(1, func() {
		observed.Store(0)
		yielded.Store(0)
		log, err := ReadContext(context.Background(), segments, func(*Entry) { observed.Add(1) })
		must(t, err)
		for _, err := range log.Entries(0, math.MaxUint64) {
			if err != nil {
				t.Fatal(err)
			}
			yielded.Add(1)
		}
	})
	equal(t, "entries observed and yielded", []int64{observed.Load(), yielded.Load()}, []int64{count, count})
	if allocations > 100 {
		t.Errorf("%v allocations for %d records", allocations, 2*count)
	}
}
