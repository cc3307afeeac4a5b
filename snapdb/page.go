package snapdb

import (
	"bytes"
	"fmt"
)

// Page and element flags, fixed by the disk format.
const (
	branchFlag   = 0x01
	leafFlag     = 0x02
	metaFlag     = 0x04
	freelistFlag = 0x10

	bucketElement = 0x01
)

// MaxPageSpan bounds one page with its overflow, and so what a damaged header
// can make a reader allocate. A leaf holds a few values, of 1.5 MiB at most by default.
const MaxPageSpan = 1 << 30

// page is a page with its overflow. Only its header is known to be there.
type page []byte

func (p page) id() PageID       { return PageID(le.Uint64(p)) }
func (p page) flags() uint16    { return le.Uint16(p[8:]) }
func (p page) count() int       { return int(le.Uint16(p[10:])) }
func (p page) overflow() PageID { return PageID(le.Uint32(p[12:])) }

// element is one entry of a branch or leaf.
type element struct {
	key, value []byte
	child      PageID
	isBucket   bool
	valueAt    int // offset in the page
}

// element fills e, and reports whether it lies inside the page.
func (p page) element(i int, e *element) bool {
	at := pageHeaderSize + i*elementSize
	if at+elementSize > len(p) {
		return false
	}
	b := p[at : at+elementSize]
	var pos, keySize, valueSize uint32
	if p.flags() == branchFlag {
		pos, keySize, e.child = le.Uint32(b), le.Uint32(b[4:]), PageID(le.Uint64(b[8:]))
	} else {
		e.isBucket = le.Uint32(b)&bucketElement != 0
		pos, keySize, valueSize = le.Uint32(b[4:]), le.Uint32(b[8:]), le.Uint32(b[12:])
	}
	keyAt := int64(at) + int64(pos)
	valueAt := keyAt + int64(keySize)
	end := valueAt + int64(valueSize)
	if end > int64(len(p)) || keySize == 0 || keyAt < int64(pageHeaderSize+p.count()*elementSize) {
		return false
	}
	e.key, e.value, e.valueAt = p[keyAt:valueAt:valueAt], p[valueAt:end:end], int(valueAt)
	return true
}

// keyAt returns where an element's key begins in the page.
func (e *element) keyAt() int { return e.valueAt - len(e.key) }

// isPacked reports whether the first key follows the last element, and each other key the value before it.
// bbolt lays out every page so, and a wrong count, size or position shows as a gap or an overlap.
func (p page) isPacked() bool {
	var e element
	end := pageHeaderSize + p.count()*elementSize
	for i := range p.count() {
		if !p.element(i, &e) || e.keyAt() != end {
			return false
		}
		end = e.valueAt + len(e.value)
	}
	return true
}

// hasMoreAfter reports whether a leaf goes on after its last element, as it does once its count or that element's
// size is too low. bbolt leaves zeros there, and what is cut off begins with other bytes within an element's length.
func (p page) hasMoreAfter(end int) bool {
	var zeros [elementSize]byte
	after := p[end:min(end+elementSize, len(p))]
	return !bytes.Equal(after, zeros[:len(after)])
}

// PageFault names a way in which a page is unsound.
type PageFault string

// The faults of a page.
const (
	// BeyondFile is a page that a truncated file lacks.
	BeyondFile PageFault = "beyond-file"
	// OutOfBounds is a reference to a meta page, or above the high-water mark.
	OutOfBounds PageFault = "out-of-bounds"
	// WrongPage is a page that was zeroed, or says that it is another.
	WrongPage PageFault = "wrong-page"
	// WrongType is neither a branch nor a leaf.
	WrongType PageFault = "wrong-type"
	// ReachedTwice is a page with two parents, which includes a cycle.
	ReachedTwice PageFault = "reached-twice"
	// BadElement is a key or value that lies outside its page, or not where bbolt puts it.
	BadElement PageFault = "bad-element"
	// KeyOrder is a key out of order, or outside its parent's range.
	KeyOrder PageFault = "key-order"
	// Stale is a well-formed page that starts above the key which its parent has for
	// it. bbolt keeps the two equal, so one is left from an earlier commit.
	Stale PageFault = "stale"
	// TooDeep is a tree deeper than any that bbolt builds.
	TooDeep PageFault = "too-deep"
	// IOError is a page of which some block, perhaps in its overflow, gives an I/O error.
	IOError PageFault = "io-error"
)

// PageError is one unsound page.
type PageError struct {
	Fault  PageFault
	Page   PageID
	Offset int64
	Detail string
	// Bucket is empty for the tree of buckets itself.
	Bucket Bucket
	// The keys lost with the page lie in [Low, High). A nil bound is open.
	Low, High []byte
}

func (e *PageError) Error() string {
	where := "the list of buckets"
	if e.Bucket != "" {
		where = fmt.Sprintf("bucket %q", e.Bucket)
	}
	return fmt.Sprintf("page %d of %s %s", e.Page, where, e.Detail)
}

// pageSet is a bitmap that allocates only the stretches in use, so that a short
// walk in a huge file stays cheap.
type pageSet map[PageID]*[64]uint64

// add reports whether id was absent.
func (s pageSet) add(id PageID) bool {
	block := s[id>>12]
	if block == nil {
		block = new([64]uint64)
		s[id>>12] = block
	}
	word, bit := &block[id>>6&63], uint64(1)<<(id&63)
	absent := *word&bit == 0
	*word |= bit
	return absent
}

func (s pageSet) has(id PageID) bool {
	block := s[id>>12]
	return block != nil && block[id>>6&63]&(1<<(id&63)) != 0
}
