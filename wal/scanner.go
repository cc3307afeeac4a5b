package wal

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"math"
)

// Damage says why a stretch of a segment is not a sound record.
type Damage string

// The kinds of damage. etcd reacts differently to each.
const (
	// Sound is the absence of damage.
	Sound Damage = ""
	// BadCRC is a well-formed record whose data and CRC disagree.
	BadCRC Damage = "crc-mismatch"
	// BadFrame is a frame that holds no record.
	BadFrame Damage = "bad-frame"
	// CutShort is a frame that runs past the end of the file.
	CutShort Damage = "cut-short"
	// Hole is a zero length word, which ends a segment, with bytes after it.
	Hole Damage = "hole"
	// Unproven is the first record after other damage. It looks whole, but the
	// CRC that it continues was lost, so nothing vouches for its data.
	Unproven Damage = "unproven"
	// IOError is a record or a stretch that touches a block which the disk cannot read.
	IOError Damage = "io-error"
)

// maxResyncs bounds the work that a file of noise can cause. Past it, the rest
// of the segment is one stretch of damage.
const maxResyncs = 256

// Record is one frame of a segment, or one stretch of damage.
type Record struct {
	Offset int64
	Size   int64 // in the file, with length word and padding
	Type   RecordType
	CRC    uint32 // as stored
	// Seed is the running CRC before this record.
	Seed uint32
	// Data is valid until the next call of Next. A damaged record has it only
	// for BadCRC and Unproven.
	Data       []byte
	DataOffset int64

	Damage Damage
	// LooksTorn is set where etcd, meeting this damage in the last segment,
	// would cut the log here and start.
	LooksTorn bool
	// LostAt is the offset of the first such block of an IOError.
	LostAt int64
}

// Scanner yields the records of one segment in order. After damage it finds
// the next frame and goes on.
//
// Frames start at multiples of 8, so the scanner tries each such offset until one holds
// a frame exactly as etcd writes it. If record 5 is zeroed, record 6 is found that way,
// but is Unproven, as its CRC continues a value that was lost. Record 7 continues the
// CRC stored in 6, and is sound again. A value that itself contains WAL frames can be
// taken for records.
type Scanner struct {
	win     window
	offset  int64
	record  Record
	resyncs int

	// The running CRC. After a mismatch either the stored or the computed value
	// may be the true one, and after a lost frame neither is known.
	crc, otherCRC uint32
	chainLost     bool
}

// NewScanner reads the first size bytes of a segment.
func NewScanner(segment io.ReaderAt, size int64) *Scanner {
	return &Scanner{win: window{file: segment, size: size}}
}

// seek continues at a record's Offset, given its Seed.
func (s *Scanner) seek(offset int64, seed uint32) {
	s.offset = offset
	s.continueFrom(seed)
}

func (s *Scanner) continueFrom(crc uint32) {
	s.crc, s.otherCRC = crc, crc
	s.chainLost = false
}

// Record returns what Next found. It is overwritten by the next call.
func (s *Scanner) Record() *Record { return &s.record }

// Err returns the error that stopped the scan. Damage is not an error.
func (s *Scanner) Err() error { return s.win.err }

// Next moves to the next record or stretch of damage.
func (s *Scanner) Next() bool {
	if !s.parseNext() {
		return false
	}
	r := &s.record
	if lost := s.win.lost.Within(r.Offset, r.Offset+r.Size); len(lost) > 0 {
		r.Damage, r.LostAt = IOError, lost[0]
		r.Data, r.LooksTorn = nil, false
	}
	return true
}

// parseNext takes a lost block for zeros, except that it does not end the segment.
func (s *Scanner) parseNext() bool {
	b := s.win.at(s.offset, wordSize+maxHeaderSize)
	if len(b) == 0 {
		return false
	}
	s.record = Record{Offset: s.offset, Seed: s.crc}
	if len(b) < wordSize {
		return s.skip(CutShort, true)
	}
	word := binary.LittleEndian.Uint64(b)
	if word == 0 {
		wordIsLost := len(s.win.lost.Within(s.offset, s.offset+wordSize)) > 0
		isEnd := !wordIsLost && s.win.nextNonZero(s.offset) == s.win.size
		return !isEnd && s.skip(Hole, true)
	}
	size, padding := splitWord(word)
	end := s.offset + wordSize + size + padding
	if end > s.win.size {
		return s.skip(CutShort, true)
	}
	h, ok := parseHeader(b[wordSize:], size)
	if !ok || h.size+h.dataSize != size {
		return s.skip(BadFrame, s.win.hasZeroPiece(s.offset+wordSize, end))
	}
	b = s.win.at(s.offset, end-s.offset)
	if len(b) == 0 {
		return false
	}
	r := &s.record
	r.Size, r.Type, r.CRC = end-s.offset, h.kind, h.crc
	r.Data, r.DataOffset = b[wordSize+h.size:wordSize+size], s.offset+wordSize+h.size
	s.checkCRC()
	r.LooksTorn = r.Damage == BadCRC && s.win.hasZeroPiece(s.offset+wordSize, end)
	s.offset = end
	return true
}

func (s *Scanner) checkCRC() {
	r := &s.record
	computed := crc32.Update(s.crc, castagnoli, r.Data)
	switch {
	case r.Type == CRCRecord && (r.Offset == 0 || s.crc == 0), computed == r.CRC:
	case s.otherCRC != s.crc && crc32.Update(s.otherCRC, castagnoli, r.Data) == r.CRC:
		r.Seed = s.otherCRC
	case s.chainLost:
		r.Damage = Unproven
	default:
		r.Damage = BadCRC
	}
	s.continueFrom(r.CRC)
	if r.Damage == BadCRC {
		s.otherCRC = computed
	}
}

// skip reports damage from the current offset up to the next plausible frame.
func (s *Scanner) skip(damage Damage, looksTorn bool) bool {
	// If only the length word is damaged, the CRC behind it still links the chain.
	if b := s.win.at(s.offset+wordSize, maxHeaderSize); len(b) > 0 {
		if h, ok := parseHeader(b, math.MaxInt64); ok {
			s.otherCRC = h.crc
		}
	}
	next := s.win.size
	s.resyncs++
	if s.resyncs <= maxResyncs {
		next = s.findFrame(s.offset&^(wordSize-1) + wordSize)
	}
	s.record.Size = next - s.offset
	s.record.Damage, s.record.LooksTorn = damage, looksTorn
	s.offset = next
	s.chainLost = true
	return s.win.err == nil
}

func (s *Scanner) findFrame(offset int64) int64 {
	for ; offset < s.win.size; offset += wordSize {
		b := s.win.at(offset, wordSize+maxHeaderSize)
		if len(b) <= wordSize {
			break
		}
		if binary.LittleEndian.Uint64(b) == 0 {
			offset = s.win.nextNonZero(offset)&^(wordSize-1) - wordSize
			continue
		}
		if size, ok := plausibleFrame(b); ok && offset+size <= s.win.size {
			return offset
		}
	}
	return s.win.size
}
