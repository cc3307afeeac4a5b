package snapdb

import (
	"cmp"
	"slices"
	"sync"
)

const (
	// batchBytes bounds what is read ahead for one branch. Pages that do not
	// fit are read when they are reached.
	batchBytes = 2 << 20
	// bridgedBytes is the largest gap that costs less to read than to skip.
	bridgedBytes = 8 << 10
)

// ref is a reference to a page whose keys must lie in [low, high).
type ref struct {
	id        PageID
	low, high []byte
	// startsAtLow is set when low is the key that a sound branch has for the page.
	startsAtLow bool
}

// batch reads the children of one branch in few system calls. It is only a
// cache: whatever it fails to read is read again, and judged, by the walker.
type batch struct {
	refs  []ref
	pages []page // by ref; may be nil, or lack overflow
	order []int
	buf   []byte
	ready sync.WaitGroup
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) release() {
	b.ready.Wait()
	batches.Put(b)
}

func (b *batch) load(db *DB) {
	limit := db.pagesInFile()
	b.pages = append(b.pages[:0], make([]page, len(b.refs))...)
	b.order = b.order[:0]
	for i, r := range b.refs {
		if r.id < limit {
			b.order = append(b.order, i)
		}
	}
	slices.SortFunc(b.order, func(i, j int) int { return cmp.Compare(b.refs[i].id, b.refs[j].id) })
	// Two pages a child is room enough unless values are large.
	for !b.fill(db) && len(b.buf) < batchBytes {
		b.buf = make([]byte, min(max(2*len(b.buf), 2*len(b.order)*db.Meta.PageSize), batchBytes))
	}
}

// fill reads pages into the buffer, and reports false if that was too small. Pages
// that lie close together share a read: 7, 8, 10 and 90 take two, of 7 to 10 and of 90.
func (b *batch) fill(db *DB) (fits bool) {
	pageSize := db.Meta.PageSize
	free, rest := b.buf, b.order
	clear(b.pages)
	for len(rest) > 0 && len(free) >= pageSize {
		first, n := b.refs[rest[0]].id, 1
		room := PageID(len(free) / pageSize)
		for n < len(rest) && b.refs[rest[n]].id-first < room &&
			b.refs[rest[n]].id-b.refs[rest[n-1]].id <= PageID(bridgedBytes/pageSize+1) {
			n++
		}
		length := int(b.refs[rest[n-1]].id-first+1) * pageSize
		if _, err := db.file.ReadAt(free[:length], db.Offset(first)); err != nil {
			return true
		}
		if more := int(page(free[length-pageSize:]).overflow()) * pageSize; more > 0 && more <= len(free)-length {
			if _, err := db.file.ReadAt(free[length:length+more], db.Offset(first)+int64(length)); err == nil {
				length += more
			}
		}
		for _, i := range rest[:n] {
			b.pages[i] = free[int(b.refs[i].id-first)*pageSize : length]
		}
		free, rest = free[length:], rest[n:]
	}
	return len(rest) == 0
}
