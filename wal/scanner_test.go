package wal

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/fuzzguard"
)

func scan(content []byte) *Scanner { return NewScanner(bytes.NewReader(content), int64(len(content))) }

func TestRecordLargerThanTheBuffer(t *testing.T) {
	b := newBuilder()
	b.add(1, 1, 2, 2*readSize)
	log := readDir(t, b.write(t))
	equal(t, "faults", log.Faults, nil)
	equal(t, "largest", log.Segments[0].Largest, max(b.entries[1].size, b.entries[2].size))
	equal(t, "size of entry 2", len(collect(t, log.Entries(2, 2))[0].Data), 2*readSize)
}

func TestShrunkenFileIsAnErrorNotDamage(t *testing.T) {
	content := threeSegments().segments[0]
	scanner := NewScanner(bytes.NewReader(content), int64(len(content))+1)
	if scanner.Next() || !errors.Is(scanner.Err(), io.ErrUnexpectedEOF) {
		t.Errorf("got record %+v and error %v", scanner.Record(), scanner.Err())
	}
}

func TestIsSegment(t *testing.T) {
	equal(t, "a segment", IsSegment(threeSegments().segments[1][:64]), true)
	for _, head := range []string{"", "\x04\x00", "some text that is long enough", string(zeros[:64])} {
		equal(t, head, IsSegment([]byte(head)), false)
	}
}

func FuzzScanner(f *testing.F) {
	b := newBuilder()
	b.add(1, 1, 3, 5)
	b.state(1, 1, 1)
	b.add(2, 2, 2, 0)
	b.cut()
	b.snapshot(9, 2)
	b.state(2, 0, 9)
	b.add(2, 10, 11, 30)
	f.Add(b.segments[0], b.segments[1], false)
	f.Add(b.segments[0], b.segments[1], true)
	f.Add(b.segments[0][:100], append(make([]byte, 16), b.segments[1]...), false)
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff"), []byte{}, false)

	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, first, second []byte, sealed bool) {
		var encoder Encoder
		for i, content := range [][]byte{first, second} {
			if sealed {
				content = reseal(&encoder, content)
			}
			must(t, os.WriteFile(filepath.Join(dir, SegmentName(uint64(i), uint64(i))), content, 0o600))
		}
		fuzzguard.Run(t, len(first)+len(second), func() {
			checkRecordsTile(t, first)
			log := readDir(t, dir)
			checkLogIsCoherent(t, log)
			checkLogIsCoherent(t, log.AsEtcdReads())
		})
	})
}

// reseal gives the records good CRCs, so that mutations reach what lies behind that check.
func reseal(encoder *Encoder, content []byte) (sealed []byte) {
	for scanner := scan(content); scanner.Next(); {
		if r := scanner.Record(); r.Type != 0 {
			sealed = encoder.Append(sealed, r.Type, r.Data)
		}
	}
	return sealed
}

// checkRecordsTile checks that every byte is in one record, or in the zeros at the end.
func checkRecordsTile(t *testing.T, content []byte) {
	var offset int64
	scanner := scan(content)
	for scanner.Next() {
		r := scanner.Record()
		if r.Offset != offset || r.Size <= 0 || !bytes.HasPrefix(content[r.DataOffset:], r.Data) {
			t.Fatalf("after offset %d comes %+v", offset, r)
		}
		offset += r.Size
	}
	must(t, scanner.Err())
	if len(bytes.TrimLeft(content[offset:], "\x00")) > 0 {
		t.Fatalf("the bytes after offset %d went unreported", offset)
	}
}

func checkLogIsCoherent(t *testing.T, log *Log) {
	var previous uint64
	for e, err := range log.Entries(0, math.MaxUint64) {
		must(t, err)
		if term, _ := log.Term(e.Index); e.Index <= previous || term != e.Term || !log.InForce(e.Position, e.Index) {
			t.Fatalf("after entry %d comes %+v", previous, e)
		}
		previous = e.Index
	}
	if log.Last() < previous || log.Reach(0) > previous || log.UnbrokenFrom(previous) > previous {
		t.Fatalf("the bounds disagree with the last entry, %d", previous)
	}
	if written := collect(t, log.Written(1, math.MaxUint64)); len(written) > 0 {
		equal(t, "last after restart", log.Restart(0, 0).Last, written[len(written)-1].Index)
	}
}
