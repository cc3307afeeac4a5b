package wal

import (
	"encoding/binary"
	"hash/crc32"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Fixed by the disk format.
const (
	wordSize   = 8
	sectorSize = 512

	typeTag = 1<<3 | byte(protowire.VarintType)
	crcTag  = 2<<3 | byte(protowire.VarintType)
	dataTag = 3<<3 | byte(protowire.BytesType)
)

// maxRecordSize bounds what a damaged length can make a reader allocate. etcd
// accepts requests of 1.5 MiB by default, and warns above 10 MiB.
const maxRecordSize = 512 << 20

// maxHeaderSize is three tags and three varints.
const maxHeaderSize = 3 * (1 + binary.MaxVarintLen64)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// RecordType says what a record's data is.
type RecordType uint64

// The record types that etcd writes.
const (
	MetadataRecord RecordType = 1 + iota
	EntryRecord
	StateRecord
	CRCRecord
	SnapshotRecord
)

func (t RecordType) known() bool { return t >= MetadataRecord && t <= SnapshotRecord }

func (t RecordType) String() string {
	if !t.known() {
		return "type " + strconv.FormatUint(uint64(t), 10)
	}
	return [...]string{"metadata", "entry", "hardstate", "crc", "snapshot"}[t-1]
}

// splitWord returns the record and padding sizes in a length word.
func splitWord(word uint64) (size, padding int64) {
	if word>>63 == 1 {
		padding = int64(word >> 56 & 7)
	}
	return int64(word & (1<<56 - 1)), padding
}

// lengthWord is the word that etcd writes before a record of this size.
func lengthWord(size int64) uint64 {
	if padding := -size & (wordSize - 1); padding != 0 {
		return uint64(size) | uint64(0x80|padding)<<56
	}
	return uint64(size)
}

// header is the part of a record before its data.
type header struct {
	kind     RecordType
	crc      uint32
	size     int64 // of the header
	dataSize int64
}

// parseHeader reads the fields in the order that every release writes them.
// recordSize keeps it from taking padding for a data field.
func parseHeader(b []byte, recordSize int64) (h header, ok bool) {
	b = b[:min(int64(len(b)), recordSize)]
	field := func(tag byte) (uint64, bool) {
		if h.size >= int64(len(b)) || b[h.size] != tag {
			return 0, false
		}
		value, n := binary.Uvarint(b[h.size+1:])
		if n <= 0 {
			return 0, false
		}
		h.size += 1 + int64(n)
		return value, true
	}
	kind, ok := field(typeTag)
	crc, _ := field(crcTag)
	dataSize, _ := field(dataTag)
	h.kind, h.crc, h.dataSize = RecordType(kind), uint32(crc), int64(dataSize)
	return h, ok && dataSize <= maxRecordSize
}

// IsSegment reports whether a file that starts with head is a WAL segment.
func IsSegment(head []byte) bool {
	if len(head) < wordSize {
		return false
	}
	_, ok := plausibleFrame(head)
	return ok
}

// plausibleFrame reports whether b starts with a frame exactly as etcd would
// write one, and returns the frame's size.
func plausibleFrame(b []byte) (frameSize int64, ok bool) {
	if len(b) <= wordSize || b[wordSize] != typeTag {
		return 0, false
	}
	word := binary.LittleEndian.Uint64(b)
	size, padding := splitWord(word)
	h, ok := parseHeader(b[wordSize:], size)
	return wordSize + size + padding, ok && word == lengthWord(size) && h.kind.known() && h.size+h.dataSize == size
}

// Encoder frames records and continues a CRC chain. It only builds bytes.
type Encoder struct {
	CRC uint32 // the running value
}

// Append adds one frame to dst.
func (e *Encoder) Append(dst []byte, kind RecordType, data []byte) []byte {
	e.CRC = crc32.Update(e.CRC, castagnoli, data)
	start := len(dst)
	dst = append(dst, make([]byte, wordSize)...)
	dst = binary.AppendUvarint(append(dst, typeTag), uint64(kind))
	dst = binary.AppendUvarint(append(dst, crcTag), uint64(e.CRC))
	if kind != CRCRecord {
		dst = append(binary.AppendUvarint(append(dst, dataTag), uint64(len(data))), data...)
	}
	word := lengthWord(int64(len(dst) - start - wordSize))
	binary.LittleEndian.PutUint64(dst[start:], word)
	_, padding := splitWord(word)
	return append(dst, make([]byte, padding)...)
}
