package packed

import "iter"

const minSlots = 1 << 8

// Table maps well-mixed 64-bit hashes to values, which it numbers from 0 in the
// order of their arrival. The zero value is empty.
type Table[T any] struct {
	// slots has one for each row, at its hash or in the next free place.
	slots []slot
	rows  List[row[T]]
}

type slot struct {
	// number is 1 + that of the row, or 0 for a free slot.
	number uint32
	// tag is the top of the hash, and gives the slot's place. It saves reading the rows, which are seldom in a cache.
	tag uint32
}

func tagOf(hash uint64) uint32 { return uint32(hash >> 32) }

type row[T any] struct {
	hash  uint64
	value T
}

// Len returns the number of values.
func (t *Table[T]) Len() int { return t.rows.Len() }

// At returns a value by its number.
func (t *Table[T]) At(number int) *T { return &t.rows.At(number).value }

// All yields each value, by number.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for number := 0; number < t.Len(); number++ {
			if !yield(t.At(number)) {
				return
			}
		}
	}
}

// Find returns the value for a hash, or nil.
func (t *Table[T]) Find(hash uint64) *T {
	if len(t.slots) > 0 {
		if n := t.slot(hash).number; n != 0 {
			return t.At(int(n - 1))
		}
	}
	return nil
}

// Add returns the number of the value for a hash. A new value is zero.
func (t *Table[T]) Add(hash uint64) (number int, isNew bool) {
	if 4*t.Len() >= 3*len(t.slots) {
		t.grow()
	}
	s := t.slot(hash)
	isNew = s.number == 0
	if isNew {
		t.rows.Append(row[T]{hash: hash})
		*s = slot{uint32(t.Len()), tagOf(hash)}
	}
	return int(s.number - 1), isNew
}

// slot returns the slot that has a hash, or the free one where it belongs.
func (t *Table[T]) slot(hash uint64) *slot {
	tag := tagOf(hash)
	for i := t.home(tag); ; i = t.after(i) {
		if s := &t.slots[i]; s.number == 0 || (s.tag == tag && t.rows.At(int(s.number-1)).hash == hash) {
			return s
		}
	}
}

// home keeps the slots in the order of their tags, so that growing goes through memory in order.
func (t *Table[T]) home(tag uint32) int { return int(uint64(tag) * uint64(len(t.slots)) >> 32) }

func (t *Table[T]) after(i int) int { return (i + 1) & (len(t.slots) - 1) }

func (t *Table[T]) grow() {
	old := t.slots
	t.slots = make([]slot, max(minSlots, 2*len(old)))
	for _, s := range old {
		if s.number == 0 {
			continue
		}
		i := t.home(s.tag)
		for t.slots[i].number != 0 {
			i = t.after(i)
		}
		t.slots[i] = s
	}
}
