package packed

import "iter"

const minSlots = 1 << 8

// Table maps well-mixed 64-bit hashes to values, which it numbers from 0 in the
// order of their arrival. The zero value is empty.
type Table[T any] struct {
	// slots has 1 + the number of each row, at its hash or in the next free slot.
	slots []uint32
	rows  List[row[T]]
}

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
		for number := 0; number < t.Len() && yield(t.At(number)); number++ {
		}
	}
}

// Find returns the value for a hash, or nil.
func (t *Table[T]) Find(hash uint64) *T {
	if len(t.slots) > 0 {
		if n := *t.slot(hash); n != 0 {
			return t.At(int(n - 1))
		}
	}
	return nil
}

// Add returns the number of the value for a hash. A new value is zero.
func (t *Table[T]) Add(hash uint64) (number int, isNew bool) {
	if 2*t.Len() >= len(t.slots) {
		t.grow()
	}
	slot := t.slot(hash)
	isNew = *slot == 0
	if isNew {
		t.rows.Append(row[T]{hash: hash})
		*slot = uint32(t.Len())
	}
	return int(*slot - 1), isNew
}

// slot returns the slot that has a hash, or the free one where it belongs.
func (t *Table[T]) slot(hash uint64) *uint32 {
	mask := uint64(len(t.slots) - 1)
	for i := hash; ; i++ {
		if slot := &t.slots[i&mask]; *slot == 0 || t.rows.At(int(*slot-1)).hash == hash {
			return slot
		}
	}
}

func (t *Table[T]) grow() {
	t.slots = make([]uint32, max(minSlots, 2*len(t.slots)))
	mask := uint64(len(t.slots) - 1)
	for number := range t.Len() {
		i := t.rows.At(number).hash
		for t.slots[i&mask] != 0 {
			i++
		}
		t.slots[i&mask] = uint32(number + 1)
	}
}
