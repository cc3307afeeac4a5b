package wal

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// threeSegments holds entries 1-4, 5-8 and 9-12, each longer than two sectors.
// Every segment ends with an entry, after a HardState that commits its first.
func threeSegments() *builder {
	b := newBuilder()
	for first := uint64(1); first < 12; first += 4 {
		if first > 1 {
			b.cut()
		}
		b.add(1, first, first, 1200)
		b.state(1, 1, first)
		b.add(1, first+1, first+3, 1200)
	}
	return b
}

const (
	typeByte = wordSize + 1
	crcByte  = wordSize + 3
)

func unreadable(f frame, damage Damage, torn bool, before, after, commit uint64) Fault {
	return Fault{
		Kind: Unreadable, Position: f.Position, Size: f.size, Damage: damage, LooksTorn: torn,
		Before: before, After: after, Commit: commit, Followed: after != 0,
	}
}

// sectorIn returns the offset of the first sector that starts inside a frame's data.
func sectorIn(f frame) int64 { return (f.Offset + 64 + sectorSize) &^ (sectorSize - 1) }

func TestFaults(t *testing.T) {
	tests := map[string]func(b *builder) []Fault{
		"none": func(*builder) []Fault { return nil },
		"preallocated zeros": func(b *builder) []Fault {
			b.segments[2] = append(b.segments[2], make([]byte, 10_000)...)
			return nil
		},
		"bit flip in data": func(b *builder) []Fault {
			b.from(b.entries[10])[100] ^= 1
			return []Fault{unreadable(b.entries[10], BadCRC, false, 9, 11, 9)}
		},
		"bit flip in the CRC field": func(b *builder) []Fault {
			b.from(b.entries[10])[crcByte] ^= 1
			return []Fault{unreadable(b.entries[10], BadCRC, false, 9, 11, 9)}
		},
		"bit flip at the end of an earlier segment": func(b *builder) []Fault {
			b.from(b.entries[4])[100] ^= 1
			return []Fault{unreadable(b.entries[4], BadCRC, false, 3, 5, 1)}
		},
		"bit flip in the last record": func(b *builder) []Fault {
			b.from(b.entries[12])[100] ^= 1
			return []Fault{unreadable(b.entries[12], BadCRC, false, 11, 0, 9)}
		},
		"zeroed length": func(b *builder) []Fault {
			clear(b.from(b.entries[10])[:wordSize])
			return []Fault{unreadable(b.entries[10], Hole, true, 9, 11, 9)}
		},
		"shortened length": func(b *builder) []Fault {
			binary.LittleEndian.PutUint64(b.from(b.entries[10]), 64)
			return []Fault{unreadable(b.entries[10], BadFrame, false, 9, 11, 9)}
		},
		"overrun": func(b *builder) []Fault {
			b.from(b.entries[10])[5] = 1
			return []Fault{unreadable(b.entries[10], CutShort, true, 9, 11, 9)}
		},
		"zeroed sector inside a record": func(b *builder) []Fault {
			clear(b.segments[2][sectorIn(b.entries[10]):][:sectorSize])
			return []Fault{unreadable(b.entries[10], BadCRC, true, 9, 11, 9)}
		},
		"zeroed record, which leaves the next unproven": func(b *builder) []Fault {
			lost := b.entries[10]
			clear(b.from(lost)[:lost.size])
			lost.size += b.entries[11].size
			return []Fault{unreadable(lost, Hole, true, 9, 12, 9)}
		},
		"tail torn into zeros": func(b *builder) []Fault {
			clear(b.segments[2][sectorIn(b.entries[12]):])
			b.segments[2] = append(b.segments[2], make([]byte, 4096)...)
			return []Fault{unreadable(b.entries[12], BadCRC, true, 11, 0, 9)}
		},
		"tail cut in a record": func(b *builder) []Fault {
			b.segments[2] = b.segments[2][:b.entries[12].Offset+100]
			return []Fault{unreadable(frame{b.entries[12].Position, 100}, CutShort, true, 11, 0, 9)}
		},
		"tail cut in a length word": func(b *builder) []Fault {
			b.segments[2] = b.segments[2][:b.entries[12].Offset+3]
			return []Fault{unreadable(frame{b.entries[12].Position, 3}, CutShort, true, 11, 0, 9)}
		},
		"entry turned into a HardState":   retype(StateRecord),
		"entry turned into a CRC record":  retype(CRCRecord),
		"entry turned into no known type": retype(6),
		"missing segment": func(b *builder) []Fault {
			b.segments[1] = nil
			gap := Fault{Kind: SequenceGap, Position: Position{Segment: 1}, Before: 4, After: 9, Commit: 1, Followed: true}
			chain := gap
			chain.Kind = BrokenChain
			return []Fault{gap, chain}
		},
		"purged first segment": func(b *builder) []Fault {
			b.segments[0] = nil
			return nil
		},
		"emptied last segment": func(b *builder) []Fault {
			b.segments[2] = []byte{}
			return []Fault{{Kind: EmptySegment, Position: Position{Segment: 2}, Before: 8, Commit: 5}}
		},
		"segment without a leading CRC": func(b *builder) []Fault {
			b.segments, b.names = append(b.segments, nil), append(b.names, SegmentName(3, 13))
			b.add(1, 13, 14, 10)
			return []Fault{{Kind: NoHeader, Position: Position{Segment: 3}, Wanted: CRCRecord, Emptied: true, Before: 12, After: 13, Commit: 9, Followed: true}}
		},
		"another member's metadata": func(b *builder) []Fault {
			f := b.record(MetadataRecord, metadataOf(Identity{2, 3}))
			return []Fault{{Kind: OtherIdentity, Position: f.Position, Before: 12, Commit: 9}}
		},
		"index gap": func(b *builder) []Fault {
			b.add(1, 20, 20, 10)
			return []Fault{{Kind: IndexGap, Position: b.entries[20].Position, Before: 12, After: 20, Commit: 9}}
		},
		"commit goes back": func(b *builder) []Fault {
			return []Fault{{Kind: Disorder, Position: b.state(1, 1, 8).Position, Before: 12, Commit: 9}}
		},
		"second vote in a term": func(b *builder) []Fault {
			return []Fault{{Kind: Disorder, Position: b.state(1, 2, 9).Position, Before: 12, Commit: 9}}
		},
		"committed entry replaced": func(b *builder) []Fault {
			b.add(2, 9, 9, 10)
			return []Fault{{Kind: Disorder, Position: b.entries[9].Position, Before: 12, Commit: 9}}
		},
		"term changes across damage": func(b *builder) []Fault {
			b.add(2, 11, 13, 200)
			b.from(b.entries[11])[100] ^= 1
			fault := unreadable(b.entries[11], BadCRC, false, 12, 12, 9)
			fault.Doubtful = true
			return []Fault{fault}
		},
	}
	for name, damage := range tests {
		t.Run(name, func(t *testing.T) {
			b := threeSegments()
			want := damage(b)
			log := readDir(t, b.write(t))
			got := slices.Clone(log.Faults)
			for i := range got {
				got[i].Detail = ""
			}
			equal(t, "faults", got, want)
			equal(t, "last entry", collect(t, log.Entries(log.Last(), math.MaxUint64))[0].Index, log.Last())
			for _, content := range b.segments {
				checkAgainstDecoder(t, content)
			}
		})
	}
}

func retype(kind RecordType) func(*builder) []Fault {
	return func(b *builder) []Fault {
		f := b.entries[10]
		b.from(f)[typeByte] = byte(kind)
		return []Fault{{
			Kind: Undecodable, Position: f.Position, Size: f.size, Before: 9, After: 11, Commit: 9, Followed: true,
			UnknownType: kind > SnapshotRecord,
		}}
	}
}

// checkAgainstDecoder compares the first damage in a last segment with where
// upstream stops, and with whether it would carry on.
func checkAgainstDecoder(t rapid.TB, content []byte) {
	t.Helper()
	var end int64
	starts := true
	for scanner := scan(content); scanner.Next(); {
		r := scanner.Record()
		if r.Damage != Sound {
			starts = r.LooksTorn
			break
		}
		end = r.Offset + r.Size
	}
	_, upstreamEnd, err := decodeUpstream(content)
	equal(t, "end of the sound records", end, upstreamEnd)
	equal(t, "etcd starts after "+err.Error(), starts, errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF))
}

func TestLooksTornAgreesWithUpstream(t *testing.T) {
	sound := threeSegments().segments[2]
	rapid.Check(t, func(t *rapid.T) {
		content := append(slices.Clone(sound), make([]byte, 2*sectorSize)...)
		at := rapid.IntRange(0, len(sound)).Draw(t, "at")
		switch rapid.SampledFrom([]string{"sector", "tail", "cut"}).Draw(t, "damage") {
		case "sector":
			clear(content[at&^(sectorSize-1):][:sectorSize])
		case "tail":
			clear(content[at:])
		case "cut":
			content = content[:at]
		}
		checkAgainstDecoder(t, content)
	})
}

func TestAsEtcdReadsEndsAtTheFirstDamage(t *testing.T) {
	b := threeSegments()
	b.state(1, 1, 12)
	clear(b.from(b.entries[11])[:wordSize])
	dir := b.write(t)
	log := readDir(t, dir)
	cut := log.AsEtcdReads()

	state, entries, err := readUpstream(t, dir, 0, 0)
	must(t, err)
	equal(t, "entries", collect(t, cut.Entries(0, math.MaxUint64)), entries)
	equal(t, "state", cut.State, state)
	equal(t, "faults", cut.Faults, nil)
	equal(t, "commit with the damage passed over", log.State.Commit, 12)

	last := cut.Segments[2]
	equal(t, "end", last.End, b.entries[11].Offset)
	b.segments[2], b.CRC = b.segments[2][:last.End], last.CRC
	b.add(1, 11, 11, 10)
	equal(t, "faults after appending at the cut", readDir(t, b.write(t)).Faults, nil)
}
