package wal

import (
	"bytes"
	"slices"
	"testing"
)

// scanSound returns the type and data of each record up to the first damage,
// and the offset of that, or -1.
func scanSound(segment []byte) (records []Record, damagedAt int64) {
	for scanner := NewScanner(bytes.NewReader(segment), int64(len(segment))); scanner.Next(); {
		r := scanner.Record()
		if r.Damage != Sound {
			return records, r.Offset
		}
		records = append(records, Record{Type: r.Type, Data: bytes.Clone(r.Data)})
	}
	return records, -1
}

// No CRC covers a record's type, so only the log around it can tell a flip there.
func TestEveryFlippedBitIsHarmlessOrFound(t *testing.T) {
	b := newBuilder()
	for index := uint64(1); index <= wordSize; index++ { // every size of padding
		b.add(2, index, index, int(index))
	}
	b.state(2, 1, 4)
	b.snapshot(4, 2)
	b.add(2, 9, 9, 200)
	b.state(2, 1, 9)
	for name, tail := range map[string]int{"trimmed": 0, "preallocated": sectorSize} {
		t.Run(name, func(t *testing.T) {
			segment := append(bytes.Clone(b.segments[0]), make([]byte, tail)...)
			want, _ := scanSound(segment)
			for bit := range 8 * int64(len(b.segments[0])) {
				offset, mask := bit/8, byte(1)<<(bit%8)
				segment[offset] ^= mask
				got, damagedAt := scanSound(segment)
				if damagedAt >= 0 {
					flips, err := FindBitFlips(bytes.NewReader(segment), int64(len(segment)), damagedAt)
					must(t, err)
					if len(flips) != 1 || flips[0].Offset != offset || flips[0].Mask != mask {
						t.Errorf("bit %#x at %d damages the record at %d, but found are %+v", mask, offset, damagedAt, flips)
					}
				} else if !sameButForTypes(got, want) {
					t.Errorf("bit %#x at %d changes the records unnoticed", mask, offset)
				}
				segment[offset] ^= mask
			}
		})
	}
}

func sameButForTypes(got, want []Record) bool {
	return slices.EqualFunc(got, want, func(a, b Record) bool { return bytes.Equal(a.Data, b.Data) })
}
