package pages

import (
	"container/heap"
	"slices"
	"sort"

	"github.com/etcdmend/etcdmend/snapdb"
)

// mostLeaves bounds those that are looked at for one place.
const mostLeaves = 64

// Merge reads the sound rows of some files in order. It holds only the leaves that overlap the row at hand.
type Merge struct {
	// waiting are the leaves that are yet to be read, in order.
	waiting []*Page
	open    openLeaves
	// copies are those last returned. The next go into the room after them.
	copies []*Row

	readers map[*File]*snapdb.PageReader
	page    snapdb.Page
}

// NewMerge starts before the first row.
func NewMerge(files ...*File) *Merge {
	leaves := files[0].leaves
	for _, f := range files[1:] {
		leaves = slices.Concat(leaves, f.leaves)
		slices.SortStableFunc(leaves, func(a, b *Page) int { return a.sound().From.Compare(b.sound().From) })
	}
	return newMerge(leaves)
}

func newMerge(leaves []*Page) *Merge {
	return &Merge{waiting: leaves, readers: map[*File]*snapdb.PageReader{}}
}

// Next returns every copy of the next row, or none at the end.
func (m *Merge) Next() ([]*Row, error) {
	for len(m.waiting) > 0 && (len(m.open) == 0 || !m.open[0][0].Position().Before(m.waiting[0].sound().From)) {
		rows, err := m.read(m.waiting[0])
		if err != nil {
			return nil, err
		}
		m.waiting = m.waiting[1:]
		if len(rows) > 0 { // or a running etcd has written over it
			m.open = append(m.open, rows)
			heap.Fix(&m.open, len(m.open)-1)
		}
	}
	const manyRows = 128
	if cap(m.copies)-len(m.copies) < len(m.open) {
		m.copies = make([]*Row, 0, max(manyRows, len(m.open)))
	}
	m.copies = m.copies[len(m.copies):]
	for len(m.open) > 0 && (len(m.copies) == 0 || m.open[0][0].Position() == m.copies[0].Position()) {
		m.copies = append(m.copies, &m.open[0][0])
		m.open[0] = m.open[0][1:]
		if len(m.open[0]) == 0 {
			heap.Pop(&m.open)
		} else if len(m.open) > 1 {
			heap.Fix(&m.open, 0)
		}
	}
	return slices.Clip(m.copies), nil
}

// FirstRowOf returns a copy of a revision's first row, or nil if none can be read. It prefers one of the newest commit.
func (f *File) FirstRowOf(revision int64) (found *Row) {
	at := StartOf(revision)
	end := sort.Search(len(f.leaves), func(i int) bool { return at.Before(f.leaves[i].sound().From) })
	endsEarlier := func(p *Page) bool { return !at.Before(p.end) }
	holders := slices.DeleteFunc(slices.Clone(f.leaves[max(end-mostLeaves, 0):end]), endsEarlier)
	_ = newMerge(holders).Each(func(copies []*Row) error { // what cannot be read is not known
		for _, row := range copies {
			if row.Position() == at && (found == nil || row.Leaf.IsNewest) {
				found = row
			}
		}
		return nil
	})
	return found
}

// LastPut returns the newest commit's last row that gives a key a value, or nil. It looks only at the last few leaves.
func (f *File) LastPut() (found *Row) {
	last := slices.DeleteFunc(slices.Clone(f.leaves[max(len(f.leaves)-mostLeaves, 0):]), func(p *Page) bool { return !p.IsNewest })
	_ = newMerge(last).Each(func(copies []*Row) error { // what cannot be read is not known
		if copies[0].IsPut() {
			found = copies[0]
		}
		return nil
	})
	return found
}

// Each calls visit with the copies of each row that is left.
func (m *Merge) Each(visit func(copies []*Row) error) error {
	for {
		copies, err := m.Next()
		if len(copies) == 0 || err != nil {
			return err
		}
		if err := visit(copies); err != nil {
			return err
		}
	}
}

func (m *Merge) read(leaf *Page) ([]Row, error) {
	page := &m.page
	if m.readers[leaf.File] == nil {
		m.readers[leaf.File] = leaf.File.DB.NewPageReader()
	}
	if leaf.odd != nil && leaf.odd.inline != nil {
		page = leaf.odd.inline
	} else if err := m.readers[leaf.File].Read(leaf.ID, int(leaf.size), m.spanOfNextLeaves, page); err != nil {
		return nil, err
	}
	rows := make([]Row, 0, len(page.Items))
	var kv leafReader
	for i := range page.Items {
		if item := &page.Items[i]; kv.decode(item) {
			row := NewRow(leaf.File.DB, item, &kv.KeyValue)
			row.Leaf = leaf
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// spanOfNextLeaves returns the bytes from the next leaf to the end of those that follow it closely in its file.
func (m *Merge) spanOfNextLeaves() (span int) {
	const mostSkipped = 16 << 10
	first := m.waiting[0]
	db := first.File.DB
	for _, leaf := range m.waiting[:min(len(m.waiting), mostLeaves)] {
		if leaf.File != first.File {
			continue
		}
		at := int(db.Offset(leaf.ID) - db.Offset(first.ID))
		if at < 0 || at > span+mostSkipped || leaf.size > mostSkipped {
			break
		}
		span = max(span, at+int(leaf.size))
	}
	return span
}

// openLeaves is a heap of the unread rows of each leaf, by the first of them.
type openLeaves [][]Row

func (h openLeaves) Len() int           { return len(h) }
func (h openLeaves) Less(i, j int) bool { return h[i][0].Position().Before(h[j][0].Position()) }
func (h openLeaves) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *openLeaves) Push(rows any)     { *h = append(*h, rows.([]Row)) }

func (h *openLeaves) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

// liveAt returns the latest date of some copies of a row.
func liveAt(copies []*Row) (revision int64) {
	for _, row := range copies {
		revision = max(revision, row.Leaf.LiveAt)
	}
	return revision
}

// KnownTo returns the revision up to which every later write of a row's key is stored too.
func KnownTo(copies []*Row) (revision int64) {
	for _, row := range copies {
		revision = max(revision, row.Main, row.Leaf.KnownTo)
	}
	return revision
}
