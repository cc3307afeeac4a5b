package snapdb

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
)

// maxPageErrors bounds what a survey keeps of a file that is mostly damage.
const maxPageErrors = 10_000

// Survey is what one pass over every reachable page found.
type Survey struct {
	Buckets []BucketUsage
	// Damage holds the first bad pages, and DamageCount counts them all.
	Damage      []*PageError
	DamageCount int
	// UsedPages counts the reachable pages, with the meta pages.
	UsedPages int64
	// Freelist is nil unless the file stores one. etcd on Linux does not.
	Freelist *Freelist
	// Uneven is set if the leaves of a bucket lie at different depths, which bbolt never leaves them.
	Uneven bool

	reached pageSet
}

// BucketUsage is the size of one bucket.
type BucketUsage struct {
	Bucket Bucket
	Keys   int64
	Bytes  int64 // of keys and values
	Pages  int64 // 0 for a bucket stored inside its parent's page
}

// Freelist is a stored list of free pages, checked against the tree.
type Freelist struct {
	Page PageID
	// Unreadable says why the list's own page is unsound, or is empty.
	Unreadable string
	// InUse, Repeated and Invalid are pages that must not be on the list.
	InUse, Repeated, Invalid []PageID
	// Leaked counts the pages that are neither reachable nor free.
	Leaked int64
}

// Survey walks every bucket, checking each page, and calls visit for each item
// of a sound page.
func (db *DB) Survey(visit func(Bucket, *Item) error) (*Survey, error) {
	defer db.begin("walking the db")()
	survey := &Survey{}
	w := db.newWalker(func(err *PageError) {
		survey.DamageCount++
		if len(survey.Damage) < maxPageErrors {
			survey.Damage = append(survey.Damage, err)
		}
	})
	roots, err := w.roots()
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		usage := BucketUsage{Bucket: Bucket(root.Key)}
		before := w.pages
		w.bucket, w.leafDepths = usage.Bucket, 0
		w.visit = func(item *Item) error {
			if item.isBucket {
				holder := ref{id: db.pageAt(item.Offset), low: item.Key, high: slices.Concat(item.Key, []byte{0})}
				return w.fault(holder, BadElement, "has a nested bucket, which etcd never makes")
			}
			usage.Keys++
			usage.Bytes += int64(len(item.Key) + len(item.Value))
			return visit(usage.Bucket, item)
		}
		if err := w.tree(root.Value, root.Offset); err != nil {
			return nil, err
		}
		usage.Pages = w.pages - before
		survey.Uneven = survey.Uneven || bits.OnesCount64(w.leafDepths) > 1
		survey.Buckets = append(survey.Buckets, usage)
	}
	if db.Meta.Freelist != noFreelist {
		if survey.Freelist, err = w.freelist(); err != nil {
			return nil, err
		}
	}
	survey.UsedPages = w.pages + 2
	survey.reached = w.seen
	return survey, nil
}

func (w *walker) freelist() (*Freelist, error) {
	list := &Freelist{Page: w.db.Meta.Freelist}
	ids, problem, err := w.freelistIDs(list.Page)
	list.Unreadable = problem
	if problem != "" || err != nil {
		return list, err
	}
	free, count := pageSet{}, int64(0)
	note := func(pages *[]PageID, id PageID) {
		if len(*pages) < maxPageErrors {
			*pages = append(*pages, id)
		}
	}
	for ; len(ids) > 0; ids = ids[8:] {
		switch id := PageID(le.Uint64(ids)); {
		case id < 2 || id >= w.db.Meta.HighWater:
			note(&list.Invalid, id)
		case !free.add(id):
			note(&list.Repeated, id)
		case w.seen.has(id):
			note(&list.InUse, id)
		default:
			count++
		}
	}
	list.Leaked = int64(w.db.Meta.HighWater) - 2 - w.pages - count
	return list, nil
}

// freelistIDs returns the list as an array of 8-byte page IDs.
func (w *walker) freelistIDs(id PageID) (ids []byte, problem string, err error) {
	if fault, detail := w.outside(id); fault != "" {
		return nil, detail, nil
	}
	p, problem, err := w.readFreelist(id, w.db.Meta.PageSize)
	if p == nil {
		return nil, problem, err
	}
	last := id + p.overflow()
	size := int64(p.overflow()+1) * int64(w.db.Meta.PageSize)
	if fault, _ := w.outside(last); fault != "" || size > MaxPageSpan || p.flags() != freelistFlag || p.id() != id {
		return nil, fmt.Sprintf("is not a freelist page (id %d, flags %#x, overflow %d)", p.id(), p.flags(), p.overflow()), nil
	}
	for own := id; own <= last; own++ {
		if !w.seen.add(own) {
			return nil, "is also part of the tree", nil
		}
		w.pages++
	}
	if p, problem, err = w.readFreelist(id, int(size)); p == nil {
		return nil, problem, err
	}
	ids, count := p[pageHeaderSize:], uint64(p.count())
	if count == 0xFFFF { // the real count did not fit the header
		ids, count = ids[8:], le.Uint64(ids)
	}
	if count > uint64(len(ids)/8) {
		return nil, fmt.Sprintf("claims %d entries, more than it can hold", count), nil
	}
	return ids[:count*8], "", nil
}

func (w *walker) readFreelist(id PageID, size int) (_ page, problem string, err error) {
	p, lost, err := w.readSpan(id, size)
	if len(lost) > 0 {
		return nil, fmt.Sprintf("gives %v", ioErrorAt(lost)), nil
	}
	return p, "", err
}

// WriteUsed writes the db with zeros for its free pages, which hold deleted values. It fails on a bad page.
func (db *DB) WriteUsed(out io.Writer) error {
	w := db.newWalker(nil)
	roots, err := w.roots()
	w.visit = func(*Item) error { return nil }
	for i := 0; i < len(roots) && err == nil; i++ {
		err = w.tree(roots[i].Value, roots[i].Offset)
	}
	if err != nil {
		return err
	}
	if _, err := out.Write(db.MetaPages()); err != nil {
		return err
	}
	size := db.Meta.PageSize
	run := make([]byte, max(1<<20, size))
	for first := PageID(2); first < db.Meta.HighWater; first += PageID(len(run) / size) {
		run = run[:min(len(run), int(db.Meta.HighWater-first)*size)]
		if _, err := db.file.ReadAt(run, int64(first)*int64(size)); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for i := range len(run) / size {
			if !w.seen.has(first + PageID(i)) {
				clear(run[i*size : (i+1)*size])
			}
		}
		if _, err := out.Write(run); err != nil {
			return err
		}
	}
	return nil
}
