package disk

import (
	"fmt"
	"os"
)

// shelfMemory is how much a Shelf keeps before it needs a file.
const shelfMemory = 8 << 20

// Shelf keeps values out of memory until they are wanted again. Its zero value is ready.
type Shelf struct {
	file    *os.File
	written int64
	pending []byte
}

// Slot is the place of one value on a Shelf.
type Slot struct{ offset, size int64 }

// Put keeps a copy of a value.
func (s *Shelf) Put(value []byte) (_ Slot, err error) {
	if len(s.pending)+len(value) > shelfMemory {
		if s.file == nil {
			if s.file, err = Spool(shelfMemory); err != nil {
				return Slot{}, err
			}
		}
		if _, err := s.file.Write(s.pending); err != nil {
			return Slot{}, fmt.Errorf("%w; set TMPDIR to a place with more room", err)
		}
		s.written += int64(len(s.pending))
		s.pending = s.pending[:0]
	}
	slot := Slot{s.written + int64(len(s.pending)), int64(len(value))}
	s.pending = append(s.pending, value...)
	return slot, nil
}

// Get returns a value in its own memory.
func (s *Shelf) Get(slot Slot) ([]byte, error) {
	value := make([]byte, slot.size)
	if slot.offset >= s.written {
		copy(value, s.pending[slot.offset-s.written:])
		return value, nil
	}
	_, err := s.file.ReadAt(value, slot.offset)
	return value, err
}

// Close drops the values.
func (s *Shelf) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
