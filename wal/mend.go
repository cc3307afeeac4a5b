package wal

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"io"
)

// BitFlip is one bit of a segment.
type BitFlip struct {
	Offset int64
	Mask   byte
	// Record is the record that flipping the bit makes sound, with its own copy of Data.
	Record Record
}

// InData reports whether the bit was located by the CRC. Other damage can then
// look like it by chance, about once in 2^32 / (8 * len(Data)) times. A bit
// of the framing leaves the CRC its full strength.
func (f BitFlip) InData() bool { return f.Offset >= f.Record.DataOffset }

// FindBitFlips returns each single bit that, flipped, makes the first unsound
// record from offset on sound, with the next record continuing its CRC.
//
// Trying every bit of a large record would take too long. A CRC is linear, so the
// difference between the stored and the computed value depends only on how far from
// the end the bit lies, and one pass finds it. If the difference is the one that the
// ninth bit from the end makes, the flip is in the last byte but one. The CRC does not
// cover the framing, so those few bits are tried one by one. See [BitFlip.InData] for
// how other damage can pass for a flip.
func FindBitFlips(segment io.ReaderAt, size, offset int64) ([]BitFlip, error) {
	scanner := NewScanner(segment, size)
	var previous Record
	for scanner.Next() && scanner.record.Offset < offset {
		previous = scanner.record
	}
	bad := scanner.record
	if err := scanner.Err(); err != nil || bad.Offset != offset {
		return nil, err
	}
	var flips []BitFlip
	try := func(from Record, at int64, mask byte) {
		if record, ok := soundWith(flipped{segment, at, mask}, size, from); ok {
			flips = append(flips, BitFlip{at, mask, record})
		}
	}
	if bad.Damage == BadCRC {
		if at, mask, ok := locateBit(crc32.Update(bad.Seed, castagnoli, bad.Data)^bad.CRC, len(bad.Data)); ok {
			try(bad, bad.DataOffset+int64(at), mask)
		}
	}
	for bit := range int64(8 * (wordSize + maxHeaderSize)) {
		if at := bad.Offset + bit/8; bad.DataOffset == 0 || at < bad.DataOffset {
			try(bad, at, 1<<(bit%8))
		}
	}
	// A wrong padding size, or a wrong leading CRC, shows only at the next record.
	// The latter looks exactly like a flip in that record's first four bytes.
	suspect := len(flips) == 0 || previous.Type == CRCRecord
	for bit := int64(0); suspect && previous.Damage == Sound && bit/8 < previous.DataOffset-previous.Offset; bit++ {
		try(previous, previous.Offset+bit/8, 1<<(bit%8))
	}
	return flips, nil
}

// writtenWhole returns the unsound record at an offset as it was written, if only its length word or one bit
// is wrong, or else nil. A bit does not count if the last sector is zeros, as a tear there can pass for one.
func writtenWhole(segment io.ReaderAt, size, offset int64, seed uint32) (*Record, error) {
	win := window{file: segment, size: size}
	if h, ok := parseHeader(win.at(offset+wordSize, maxHeaderSize), maxHeaderSize); ok && h.dataSize > 0 {
		at := offset + wordSize + h.size
		end := (at + h.dataSize + wordSize - 1) &^ (wordSize - 1)
		if data := win.at(at, end-at); int64(len(data)) >= end-at && crc32.Update(seed, castagnoli, data[:h.dataSize]) == h.crc {
			return &Record{Offset: offset, Size: end - offset, Type: h.kind, CRC: h.crc, Seed: seed, Data: bytes.Clone(data[:h.dataSize]), DataOffset: at}, nil
		}
	}
	flips, err := FindBitFlips(segment, size, offset)
	for _, flip := range flips {
		end := flip.Record.Offset + flip.Record.Size
		if flip.Record.Offset == offset && !win.hasZeroPiece(max(offset, (end-1)/sectorSize*sectorSize), end) {
			return &flip.Record, nil
		}
	}
	return nil, cmp.Or(err, win.err)
}

// locateBit finds the bit whose flip changes a CRC by difference.
func locateBit(difference uint32, size int) (at int, mask byte, ok bool) {
	change := uint32(1)
	for distance := range 8 * size {
		change = change>>1 ^ crc32.Castagnoli*(change&1)
		if change == difference {
			return size - 1 - distance/8, 0x80 >> (distance % 8), true
		}
	}
	return 0, 0, false
}

// soundWith reports whether a record decodes as its type, and the next is sound too.
func soundWith(segment io.ReaderAt, size int64, from Record) (Record, bool) {
	scanner := NewScanner(segment, size)
	scanner.seek(from.Offset, from.Seed)
	head := scanner.win.at(from.Offset, wordSize+maxHeaderSize)
	// A CRC of zero would also read as empty data, but etcd never leaves the CRC out before data.
	omitsCRC := bytes.HasPrefix(head[min(wordSize+2, len(head)):], []byte{dataTag})
	if _, ok := plausibleFrame(head); !ok || omitsCRC {
		return Record{}, false
	}
	if !scanner.Next() || scanner.record.Damage != Sound {
		return Record{}, false
	}
	record := scanner.record
	record.Data = append([]byte{}, record.Data...)
	if !decodes(&record) {
		return Record{}, false
	}
	switch next := &scanner.record; {
	case !scanner.Next():
		return record, true
	case record.Type == CRCRecord: // only the next record vouches for it
		return record, next.Damage == Sound && decodes(next)
	default:
		return record, next.Damage == Sound || next.Offset > from.Offset+from.Size
	}
}

func decodes(record *Record) bool {
	probe := segmentPass{SegmentSummary: &SegmentSummary{}}
	return probe.decode(record, Position{}) == nil
}

// flipped is a file with one bit flipped.
type flipped struct {
	io.ReaderAt
	offset int64
	mask   byte
}

func (f flipped) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.ReaderAt.ReadAt(p, offset)
	if at := f.offset - offset; at >= 0 && at < int64(n) {
		p[at] ^= f.mask
	}
	return n, err
}
