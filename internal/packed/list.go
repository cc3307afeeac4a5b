// Package packed has containers for an item per key or per revision. They grow
// without copying their items, and add no pointers for the collector to follow.
package packed

const blockItems = 1 << 8

// List is a sequence whose items never move. The zero value is empty.
type List[T any] struct {
	blocks []*[blockItems]T
	length int
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.length }

// At returns an item. Its address is good for as long as the list.
func (l *List[T]) At(i int) *T { return &l.blocks[uint(i)/blockItems][uint(i)%blockItems] }

// Append adds an item at the end.
func (l *List[T]) Append(item T) {
	if l.length == len(l.blocks)*blockItems {
		l.blocks = append(l.blocks, new([blockItems]T))
	}
	*l.At(l.length) = item
	l.length++
}
