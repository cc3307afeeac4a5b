package snapdb

import (
	"bufio"
	"bytes"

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
	size := db.Meta.PageSize
	file := &salvager{content: db.Content()}
	content := bufio.NewReaderSize(file, max(1<<20, size))
	var (
		open    page // the page whose overflow is being gathered
		decoded Page
	)
	flush := func() error {
		if len(open) == 0 {
			return nil
		}
		decoded.fill(open, db.Offset(open.id()), file.lost)
		open = open[:0]
		if db.commit.mayBeLater(&decoded) {
			return nil
		}
		return visit(&decoded)
	}
	for id := range db.pagesInFile() {
		next, err := content.Peek(size)
		if err != nil {
			return err
		}
		continues := len(open) > 0 && id <= open.id()+open.overflow() && len(open) < MaxPageSpan && !page(next).begins(id)
		if !continues {
			if err := flush(); err != nil {
				return err
			}
		}
		if continues || page(next).beginsNode(id) {
			open = append(open, next...)
		}
		if _, err := content.Discard(size); err != nil {
			return err
		}
	}
	return flush()
}

// ReadPage reads again a page that [DB.Pages] gave, into a buffer of its Size.
func (db *DB) ReadPage(id PageID, buffer []byte, into *Page) error {
	_, err := db.file.ReadAt(buffer, db.Offset(id))
	lost, err := disk.Lost(err)
	if err != nil {
		return err
	}
	into.fill(buffer, db.Offset(id), lost)
	return nil
}

func (p page) begins(id PageID) bool {
	return p.beginsNode(id) || (p.id() == id && p.flags() == freelistFlag)
}

func (p page) beginsNode(id PageID) bool {
	isNode := p.flags() == leafFlag || p.flags() == branchFlag
	return id >= 2 && p.id() == id && isNode
}

func (decoded *Page) fill(p page, offset int64, lost disk.Blocks) {
	*decoded = Page{ID: p.id(), Size: len(p), Items: decoded.Items[:0], Children: decoded.Children[:0], Regular: true}
	end := pageHeaderSize + p.count()*elementSize
	if end > len(p) {
		decoded.Regular = false
		return
	}
	isRead := func(from, to int) bool { return len(lost.Within(offset+int64(from), offset+int64(to))) == 0 }
	var e element
	for i := range p.count() {
		// An element in a lost block has a key size of zero, and so is not inside.
		inside := p.element(i, &e) && isRead(e.valueAt-len(e.key), e.valueAt+len(e.value))
		decoded.Regular = decoded.Regular && inside && e.valueAt-len(e.key) == end
		end = e.valueAt + len(e.value)
		switch {
		case p.flags() == branchFlag && inside:
			decoded.Children = append(decoded.Children, Child{e.key, e.child})
		case p.flags() == branchFlag:
		case inside:
			decoded.Items = append(decoded.Items, Item{Key: e.key, Value: e.value, Offset: offset + int64(e.valueAt), isBucket: e.isBucket})
		default:
			decoded.Items = append(decoded.Items, Item{})
		}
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
	const sectorSize = 512
	for at := sectorSize - int(item.Offset%sectorSize); at+minZeroedRun <= len(item.Value); at += sectorSize {
		if item.Value[at-1] == 0 || item.Value[at] != 0 {
			continue
		}
		zeros := len(item.Value[at:]) - len(bytes.TrimLeft(item.Value[at:], "\x00"))
		beginsPage := (item.Offset+int64(at))%int64(db.Meta.PageSize) == 0
		if zeros%sectorSize == 0 || (beginsPage && at+zeros == len(item.Value)) {
			return true
		}
	}
	return false
}
