package pages

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Merge reads the sound rows of some files in order. It holds only the leaves that overlap the row at hand.
type Merge struct {
	// waiting are the leaves that are yet to be read, in order.
	waiting []*Page
	open    openLeaves
	copies  []*Row

	buffer []byte
	page   snapdb.Page
}

// NewMerge starts before the first row.
func NewMerge(files ...*File) *Merge {
	m := &Merge{}
	for _, f := range files {
		first := len(m.waiting)
		for _, p := range f.pages {
			if p.isLeaf() {
				m.waiting = append(m.waiting, p)
			}
		}
		slices.SortFunc(m.waiting[first:], func(a, b *Page) int { return cmp.Compare(a.ID, b.ID) })
	}
	slices.SortStableFunc(m.waiting, func(a, b *Page) int { return a.runs[0].From.Compare(b.runs[0].From) })
	return m
}

// Next returns every copy of the next row, or none at the end. The slice is used again, but the rows are not.
func (m *Merge) Next() ([]*Row, error) {
	for len(m.waiting) > 0 && (len(m.open) == 0 || !m.open[0][0].Position().Before(m.waiting[0].runs[0].From)) {
		rows, err := m.read(m.waiting[0])
		if err != nil {
			return nil, err
		}
		m.waiting = m.waiting[1:]
		if len(rows) > 0 { // or a running etcd has written over it
			heap.Push(&m.open, rows)
		}
	}
	m.copies = m.copies[:0]
	for len(m.open) > 0 && (len(m.copies) == 0 || m.open[0][0].Position() == m.copies[0].Position()) {
		m.copies = append(m.copies, &m.open[0][0])
		m.open[0] = m.open[0][1:]
		if len(m.open[0]) == 0 {
			heap.Pop(&m.open)
		} else {
			heap.Fix(&m.open, 0)
		}
	}
	return m.copies, nil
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
	page := leaf.inline
	if page == nil {
		page = &m.page
		m.buffer = slices.Grow(m.buffer[:0], leaf.size)[:leaf.size]
		if err := leaf.File.DB.ReadPage(leaf.ID, m.buffer, page); err != nil {
			return nil, err
		}
	}
	rows := make([]Row, 0, len(page.Items))
	eachItem(page, func(item *snapdb.Item, kv *snapdb.KeyValue, isSound bool) {
		if isSound {
			row := NewRow(leaf.File.DB, item, kv)
			row.Leaf = leaf
			rows = append(rows, row)
		}
	})
	return rows, nil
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
