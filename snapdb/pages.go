package snapdb

import (
	"bytes"
	"slices"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// Page is a branch or a leaf, read on its own. It and its bytes are valid only
// during the call that receives it.
type Page struct {
	ID PageID
	// Size is its length in bytes, with the overflow that could be read.
	Size int
	// Items are those of a leaf. One that lies outside the page, or touches a
	// block that gives an I/O error, has no Key.
	Items []Item
	// Children are those of a branch.
	Children []Child
	// Regular is set when the elements follow each other as bbolt lays them out,
	// so that none is missing.
	Regular bool
}

// FirstKey returns the key of its first element, or nil.
func (p *Page) FirstKey() []byte {
	switch {
	case len(p.Children) > 0:
		return p.Children[0].Key
	case len(p.Items) > 0:
		return p.Items[0].Key
	}
	return nil
}

// Child is an element of a branch: a page, and the first key below it.
type Child struct {
	Key  []byte
	Page PageID
}

// Pages visits every branch and leaf in the file, whether or not a tree reaches
// it. A freed page holds old data until it is used again. A page ends early where
// another one has been written over its overflow.
func (db *DB) Pages(visit func(*Page) error) error {
	defer db.begin("reading the pages of the db")()
	const readAtOnce = 256 << 10 // which stays in the CPU's cache
	size, reader := db.Meta.PageSize, db.NewPageReader()
	var decoded Page
	for id := PageID(0); id < db.pagesInFile(); id++ {
		p, err := reader.bytes(id, size, readAtOnce)
		if err != nil {
			return err
		}
		if !p.beginsNode(id) {
			continue
		}
		for first := id; id < first+p.overflow() && id+1 < db.pagesInFile() && len(p) < MaxPageSpan; id++ {
			if p, err = reader.bytes(first, len(p)+size, max(readAtOnce, 2*len(p))); err != nil {
				return err
			}
			if p[len(p)-size:].begins(id + 1) {
				p = p[:len(p)-size]
				break
			}
		}
		decoded.fill(p, db.Offset(p.id()), reader.lost)
		if db.commit.mayBeLater(&decoded) {
			continue
		}
		if err := visit(&decoded); err != nil {
			return err
		}
	}
	return nil
}

// PageReader reads pages that lie close together in one system call.
type PageReader struct {
	db *DB
	// held is the part of the file from an offset, with zeros for the blocks that are lost.
	held []byte
	from int64
	lost disk.Blocks
}

// NewPageReader returns one that holds nothing yet.
func (db *DB) NewPageReader() *PageReader { return &PageReader{db: db} }

// Read reads again a page that [DB.Pages] gave, with its Size. The result is valid until the next
// call. If it has to go to the file, it takes as many bytes from the page on as wanted returns.
func (r *PageReader) Read(id PageID, size int, wanted func() int, into *Page) error {
	ahead := 0
	if !r.holds(id, size) {
		ahead = wanted()
	}
	p, err := r.bytes(id, size, ahead)
	if err == nil {
		into.fill(p, r.db.Offset(id), r.lost)
	}
	return err
}

func (r *PageReader) holds(id PageID, size int) bool {
	at := r.db.Offset(id) - r.from
	return at >= 0 && at+int64(size) <= int64(len(r.held))
}

func (r *PageReader) bytes(id PageID, size, ahead int) (_ page, err error) {
	if !r.holds(id, size) {
		r.from = r.db.Offset(id)
		length := max(size, int(min(int64(ahead), r.db.Size-r.from)))
		r.held = slices.Grow(r.held[:0], length)[:length]
		if r.lost, err = r.db.readAround(r.held, r.from); err != nil {
			r.held = r.held[:0]
			return nil, err
		}
	}
	return r.held[r.db.Offset(id)-r.from:][:size], nil
}

func (p page) begins(id PageID) bool {
	return p.beginsNode(id) || (p.id() == id && p.flags() == freelistFlag)
}

func (p page) beginsNode(id PageID) bool {
	isNode := p.flags() == leafFlag || p.flags() == branchFlag
	return id >= 2 && p.id() == id && isNode
}

func (p *Page) fill(raw page, offset int64, lost disk.Blocks) {
	*p = Page{ID: raw.id(), Size: len(raw), Items: p.Items[:0], Children: p.Children[:0], Regular: true}
	end := pageHeaderSize + raw.count()*elementSize
	if end > len(raw) {
		p.Regular = false
		return
	}
	isRead := func(from, to int) bool {
		return len(lost) == 0 || len(lost.Within(offset+int64(from), offset+int64(to))) == 0
	}
	var e element
	for i := range raw.count() {
		// An element in a lost block has a key size of zero, and so is not inside.
		inside := raw.element(i, &e) && isRead(e.keyAt(), e.valueAt+len(e.value))
		p.Regular = p.Regular && inside && e.keyAt() == end
		end = e.valueAt + len(e.value)
		switch {
		case raw.flags() == branchFlag && inside:
			p.Children = append(p.Children, Child{e.key, e.child})
		case raw.flags() == branchFlag:
		case inside:
			p.Items = append(p.Items, Item{Key: e.key, Value: e.value, Offset: offset + int64(e.valueAt), isBucket: e.isBucket})
		default:
			p.Items = append(p.Items, Item{})
		}
	}
	if p.Regular && raw.flags() == leafFlag && raw.hasMoreAfter(end) {
		p.Regular = false
		p.Items = append(p.Items[:max(len(p.Items)-1, 0)], Item{})
	}
}

// WithRoot returns the view of the file through another list of buckets, such as
// one that [DB.Pages] found. Its pages may have been used again since.
func (db *DB) WithRoot(root PageID) *DB {
	view := *db
	view.Meta.Root, view.Meta.Freelist = root, noFreelist
	view.Meta.HighWater = db.pagesInFile()
	return &view
}

// RootOf returns the first page of a bucket's tree, or 0 if the bucket is absent
// or lies inside the list of buckets.
func (db *DB) RootOf(bucket Bucket) (PageID, error) {
	roots, err := db.newWalker(nil).roots()
	for _, root := range roots {
		if Bucket(root.Key) == bucket && len(root.Value) >= bucketHeaderSize {
			return PageID(le.Uint64(root.Value)), nil
		}
	}
	return 0, err
}

// IsOneLeaf reports whether all rows of a bucket lie in one page.
func (db *DB) IsOneLeaf(bucket Bucket) bool {
	root, err := db.RootOf(bucket)
	if err != nil || root == 0 {
		return err == nil
	}
	head := make(page, pageHeaderSize)
	_, err = db.file.ReadAt(head, db.Offset(root))
	return err == nil && head.flags() == leafFlag
}

// minZeroedRun is the fewest zeros that are taken for a lost page.
const minZeroedRun = 64

// SpansZeroedPage reports whether an item's value has zeros that fill exactly some
// sectors, or that run from the start of a page to its own end. A value may have
// them by chance, but a sector that was lost leaves no other trace.
func (db *DB) SpansZeroedPage(item *Item) bool {
	for at := disk.SectorSize - int(item.Offset%disk.SectorSize); at+minZeroedRun <= len(item.Value); at += disk.SectorSize {
		if item.Value[at-1] == 0 || item.Value[at] != 0 {
			continue
		}
		zeros := len(item.Value[at:]) - len(bytes.TrimLeft(item.Value[at:], "\x00"))
		beginsPage := (item.Offset+int64(at))%int64(db.Meta.PageSize) == 0
		if zeros%disk.SectorSize == 0 || (beginsPage && at+zeros == len(item.Value)) {
			return true
		}
	}
	return false
}
