package snapdb

import (
	"bytes"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/disk"
)

const (
	// maxDepth is far above a real tree's: 100 GB of revisions need five levels.
	maxDepth = 32
	// readAhead is how many branches' children are being read at once.
	readAhead = 4
)

// Item is one key of a bucket. Its bytes are valid only during the call that
// receives it.
type Item struct {
	Key, Value []byte
	// Offset is where Value starts in the file.
	Offset   int64
	isBucket bool
}

// walker visits the items of trees in key order, and checks each page on the way.
//
// A page has no checksum, so it is judged by its place in the tree. Each branch hands
// its children a range of keys: one with the keys "a" and "m" gives its first child
// ["a", "m"). A leaf there that starts at "c", or holds "x", is left from another commit.
// The walker reports the range as lost and goes on with the next child. It cannot
// see a changed value, or an old page whose keys happen to fit.
type walker struct {
	db     *DB
	seen   pageSet
	bucket Bucket
	// from skips the subtrees that lie wholly below it.
	from []byte
	// backward walks from the last key, without reading ahead.
	backward bool
	visit    func(*Item) error
	// damaged is told of each bad page. If it is nil, the first one ends the walk.
	damaged func(*PageError)

	// leafDepths has a bit for each depth at which a leaf was found.
	leafDepths uint64

	pages   int64
	item    Item
	scratch []byte
}

// tree walks the bucket whose header is value, which lies at offset in the file.
func (w *walker) tree(value []byte, offset int64) error {
	holder := ref{id: w.db.pageAt(offset)}
	if len(value) < bucketHeaderSize {
		return w.fault(holder, BadElement, "has a bucket header of %d bytes", len(value))
	}
	if root := PageID(le.Uint64(value)); root != 0 {
		return w.descend(ref{id: root}, nil, nil, 0)
	}
	inline := page(value[bucketHeaderSize:])
	if len(inline) < pageHeaderSize || inline.flags() != leafFlag {
		return w.fault(holder, WrongType, "holds the bucket inline, but not as a leaf")
	}
	// bbolt frees the page of any other ID, once the bucket outgrows its place.
	if inline.id() != 0 || inline.overflow() != 0 {
		if err := w.fault(holder, BadElement, "holds the bucket inline, but gives it a page"); err != nil {
			return err
		}
	}
	return w.leaf(holder, inline, offset+bucketHeaderSize)
}

// descend walks one subtree. cached is its first page if that was read ahead,
// and children the batch that was started for it.
func (w *walker) descend(r ref, cached page, children *batch, depth int) error {
	p, err := w.read(r, cached)
	switch {
	case p == nil:
		return err
	case p.flags() == leafFlag:
		w.leafDepths |= 1 << depth
		return w.leaf(r, p, w.db.Offset(r.id))
	case depth == maxDepth:
		return w.fault(r, TooDeep, "lies %d levels deep", depth)
	}
	if children == nil {
		children = w.startBatch(r, bytes.Clone(p))
		if children == nil {
			return w.fault(r, BadElement, "is a branch with a key outside the page, or with no keys")
		}
		defer children.release()
	}
	children.ready.Wait()
	if !p.isPacked() { // the children that it still lists are walked
		if err := w.misfit(r, p); err != nil {
			return err
		}
	}
	if !ordered(r, children.refs) {
		if err := w.fault(r, KeyOrder, "is a branch with keys out of order"); err != nil {
			return err
		}
		for i := range children.refs { // the children may yet be sound
			children.refs[i].low, children.refs[i].high = r.low, r.high
			children.refs[i].startsAtLow = false
		}
	} else if r.startsAtLow && !bytes.Equal(r.low, children.refs[0].low) {
		return w.stale(r)
	}
	return w.children(children, depth+1)
}

func ordered(parent ref, refs []ref) bool {
	for _, r := range refs {
		if r.high != nil && bytes.Compare(r.low, r.high) >= 0 {
			return false
		}
	}
	return bytes.Compare(parent.low, refs[0].low) <= 0
}

func (w *walker) children(b *batch, depth int) error {
	var ahead [readAhead]*batch
	defer func() {
		for _, started := range ahead {
			if started != nil {
				started.release()
			}
		}
	}()
	next := 0
	for step := range b.refs {
		i := step
		if w.backward {
			i = len(b.refs) - 1 - step
		}
		for ; w.readsAhead() && next < min(i+readAhead, len(b.refs)); next++ {
			if p := b.pages[next]; p != nil && p.flags() == branchFlag && p.overflow() == 0 {
				ahead[next%readAhead] = w.startBatch(b.refs[next], p[:w.db.Meta.PageSize])
			}
		}
		r, slot := b.refs[i], &ahead[i%readAhead]
		if r.high != nil && bytes.Compare(r.high, w.from) <= 0 {
			continue
		}
		if err := w.descend(r, b.pages[i], *slot, depth); err != nil {
			return err
		}
		if *slot != nil {
			(*slot).release()
			*slot = nil
		}
	}
	return nil
}

func (w *walker) readsAhead() bool { return !w.backward && w.from == nil }

// startBatch begins to read a branch's children. It returns nil for a branch
// whose elements are unsound.
func (w *walker) startBatch(parent ref, branch page) *batch {
	b := batches.Get().(*batch)
	b.refs = b.refs[:0]
	var e element
	for i := 0; i < branch.count() && branch.element(i, &e); i++ {
		if i > 0 {
			b.refs[i-1].high = e.key
		}
		b.refs = append(b.refs, ref{id: e.child, low: e.key, high: parent.high, startsAtLow: true})
	}
	switch {
	case len(b.refs) == 0 || len(b.refs) < branch.count():
		b.release()
		return nil
	case w.backward:
		b.pages = append(b.pages[:0], make([]page, len(b.refs))...)
	default:
		b.ready.Go(func() { b.load(w.db) })
	}
	return b
}

// read returns a whole branch or leaf, or nil after reporting why it cannot.
func (w *walker) read(r ref, p page) (_ page, err error) {
	if fault, detail := w.outside(r.id); fault != "" {
		return nil, w.fault(r, fault, "%s", detail)
	}
	pageSize := w.db.Meta.PageSize
	if p == nil {
		if p, err = w.readWhole(r, pageSize); p == nil {
			return nil, err
		}
	}
	switch {
	case p.id() != r.id:
		return nil, w.fault(r, WrongPage, "says that it is page %d", p.id())
	case p.flags() != branchFlag && p.flags() != leafFlag:
		return nil, w.fault(r, WrongType, "is neither branch nor leaf (flags %#x)", p.flags())
	}
	last := r.id + p.overflow()
	if fault, detail := w.outside(last); fault != "" {
		return nil, w.fault(r, fault, "runs on to page %d, which %s", last, detail)
	}
	size := int64(p.overflow()+1) * int64(pageSize)
	if size > MaxPageSpan {
		return nil, w.fault(r, OutOfBounds, "claims %d bytes, above the limit of %d", size, MaxPageSpan)
	}
	for id := r.id; id <= last; id++ {
		if !w.seen.add(id) {
			return nil, w.fault(r, ReachedTwice, "overlaps page %d, which is already in use", id)
		}
		w.pages++
	}
	if int64(len(p)) >= size {
		return p[:size], nil
	}
	return w.readWhole(r, int(size))
}

// readWhole returns size bytes from a page on, or nil after reporting a lost block among them.
func (w *walker) readWhole(r ref, size int) (page, error) {
	p, lost, err := w.readSpan(r.id, size)
	if len(lost) > 0 {
		return nil, w.fault(r, IOError, "gives %v", ioErrorAt(lost))
	}
	return p, err
}

func (w *walker) outside(id PageID) (PageFault, string) {
	switch {
	case id < 2 || id >= w.db.Meta.HighWater:
		return OutOfBounds, fmt.Sprintf("lies outside pages 2 to %d", w.db.Meta.HighWater-1)
	case id >= w.db.pagesInFile():
		return BeyondFile, "lies beyond the end of the file"
	}
	return "", ""
}

func (w *walker) readSpan(id PageID, size int) (page, disk.Blocks, error) {
	if cap(w.scratch) < size {
		w.scratch = make([]byte, size)
	}
	lost, err := w.db.readAround(w.scratch[:size], w.db.Offset(id))
	if err != nil {
		return nil, nil, fmt.Errorf("read page %d of %s: %w", id, w.db.Path, err)
	}
	return w.scratch[:size], lost, nil
}

// leaf checks the whole page before it visits any item: a stale page is made of
// well-formed items that do not belong here.
func (w *walker) leaf(r ref, p page, offset int64) error {
	var e element
	previous, count, end := r.low, p.count(), pageHeaderSize
	if count == 0 && r.low != nil {
		return w.fault(r, BadElement, "is an empty leaf below a branch")
	}
	for i := range count {
		if !p.element(i, &e) {
			return w.fault(r, BadElement, "has element %d of %d outside the page", i, count)
		}
		order := bytes.Compare(previous, e.key)
		ascends := order < 0 || (order == 0 && i == 0) // the first key may equal the lower bound
		endsTooHigh := i == count-1 && r.high != nil && bytes.Compare(e.key, r.high) >= 0
		if !ascends || endsTooHigh {
			return w.fault(r, KeyOrder, "has key %d of %d out of order", i, count)
		}
		previous, end = e.key, e.valueAt+len(e.value)
	}
	if !p.isPacked() {
		return w.misfit(r, p)
	}
	if p.hasMoreAfter(end) {
		return w.fault(r, BadElement, "has more bytes after the last of its %d elements", count)
	}
	if r.startsAtLow && p.element(0, &e) && !bytes.Equal(r.low, e.key) {
		return w.stale(r)
	}
	for i := range count {
		if w.backward {
			i = count - 1 - i
		}
		p.element(i, &e)
		if w.from != nil && bytes.Compare(e.key, w.from) < 0 {
			continue
		}
		w.item = Item{Key: e.key, Value: e.value, Offset: offset + int64(e.valueAt), isBucket: e.isBucket}
		if err := w.visit(&w.item); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) misfit(r ref, p page) error {
	return w.fault(r, BadElement, "is not laid out for %d elements of the sizes that it gives", p.count())
}

func (w *walker) stale(r ref) error {
	return w.fault(r, Stale, "lacks the first key that its parent has for it, as after a lost write")
}

func (w *walker) fault(r ref, fault PageFault, format string, args ...any) error {
	err := &PageError{
		Fault: fault, Page: r.id, Offset: w.db.Offset(r.id), Detail: fmt.Sprintf(format, args...),
		Bucket: w.bucket, Low: bytes.Clone(r.low), High: bytes.Clone(r.high),
	}
	if w.damaged == nil {
		return err
	}
	w.damaged(err)
	return nil
}
