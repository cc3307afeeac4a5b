package packed

import "strings"

const blockBytes = 64 << 10

// Strings stores many short strings in a few long ones. The zero value is empty.
type Strings struct {
	blocks []string
	open   strings.Builder // of the last block
}

// StringRef is the place of a string of less than 4 GiB in its Strings.
type StringRef struct{ block, from, to uint32 }

// Add stores a copy of text.
func (s *Strings) Add(text []byte) StringRef {
	if len(s.blocks) == 0 || len(text) > s.open.Cap()-s.open.Len() {
		s.open.Reset()
		s.open.Grow(max(blockBytes, len(text)))
		s.blocks = append(s.blocks, "")
	}
	ref := StringRef{block: uint32(len(s.blocks) - 1), from: uint32(s.open.Len())}
	s.open.Write(text)
	s.blocks[ref.block] = s.open.String()
	ref.to = uint32(s.open.Len())
	return ref
}

// At returns a string without copying it.
func (s *Strings) At(ref StringRef) string { return s.blocks[ref.block][ref.from:ref.to] }
