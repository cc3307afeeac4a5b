package snapdb

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/etcdmend/etcdmend/internal/disk"
)

// MetaPages returns pages 0 and 1 for a copy of the file that is to have only
// this view, and no stored freelist: bbolt then finds the free pages itself.
func (db *DB) MetaPages() []byte { return db.metaPages(noFreelist, db.Meta.HighWater) }

// EmptyFreelist returns a page to put at [DB.Allocated] that lists no free page, and pages 0 and 1 that name it.
// bbolt then opens the copy without walking its tree. A commit that stores no freelist drops the page again.
func (db *DB) EmptyFreelist() (metas, list []byte) {
	list = make([]byte, db.Meta.PageSize)
	le.PutUint64(list, uint64(db.Meta.HighWater))
	le.PutUint16(list[8:], freelistFlag)
	return db.metaPages(db.Meta.HighWater, db.Meta.HighWater+1), list
}

func (db *DB) metaPages(freelist, highWater PageID) []byte {
	pages := make([]byte, 2*db.Meta.PageSize)
	for id := range 2 {
		p := pages[id*db.Meta.PageSize:]
		le.PutUint64(p, uint64(id))
		le.PutUint16(p[8:], metaFlag)
		meta := p[pageHeaderSize:]
		le.PutUint32(meta, boltMagic)
		le.PutUint32(meta[4:], boltVersion)
		le.PutUint32(meta[8:], uint32(db.Meta.PageSize))
		le.PutUint64(meta[16:], uint64(db.Meta.Root))
		le.PutUint64(meta[32:], uint64(freelist))
		le.PutUint64(meta[40:], uint64(highWater))
		le.PutUint64(meta[48:], db.Meta.TxID)
		le.PutUint64(meta[56:], metaChecksum(meta))
	}
	return pages
}

// LeafWithKey returns a leaf page that has one short key, with an empty value.
func (db *DB) LeafWithKey(id PageID, key []byte) []byte {
	p := make([]byte, db.Meta.PageSize)
	le.PutUint64(p, uint64(id))
	le.PutUint16(p[8:], leafFlag)
	le.PutUint16(p[10:], 1)
	element := p[pageHeaderSize:]
	le.PutUint32(element[4:], elementSize)
	le.PutUint32(element[8:], uint32(len(key)))
	copy(element[elementSize:], key)
	return p
}

// ScanLoose visits the items of every page in the file that looks like a leaf,
// reachable or not. Freed pages hold old data, so an item may come twice, or be
// one that was deleted since.
func (db *DB) ScanLoose(visit func(PageID, *Item) error) error {
	w := db.newWalker(func(*PageError) {})
	content := bufio.NewReaderSize(&salvager{content: db.Content()}, max(1<<20, db.Meta.PageSize))
	for id := range db.pagesInFile() {
		head, err := content.Peek(pageHeaderSize)
		if err != nil {
			return err
		}
		if p := page(head); p.beginsNode(id) && p.flags() == leafFlag {
			w.seen = pageSet{}
			w.visit = func(item *Item) error { return visit(id, item) }
			if err := w.descend(ref{id: id}, nil, nil, 0); err != nil {
				return err
			}
		}
		if _, err := content.Discard(db.Meta.PageSize); err != nil {
			return err
		}
	}
	return nil
}

// CarveContext opens a backend whose meta pages or list of buckets are lost. It searches
// the file for such lists, and takes the one with the highest consistent index.
// Without any, the view has no buckets, and only ScanLoose finds something.
// The view is as after [DB.WithContext].
func CarveContext(ctx context.Context, path string) (*DB, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	db, err := carve(ctx, path, file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return db, nil
}

// CarvedIndexContext returns the consistent index of the view that Carve finds, or 0 if
// the file shows none.
// It also gives 0 once ctx is done.
func CarvedIndexContext(ctx context.Context, path string) uint64 {
	db, err := CarveContext(ctx, path)
	if err != nil {
		return 0
	}
	defer db.Close()
	state, err := db.ReadState()
	if err != nil {
		return 0
	}
	return state.ConsistentIndex
}

func carve(ctx context.Context, path string, file *disk.File) (*DB, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := info.Size()
	db := &DB{Path: path, Size: size, source: file, closer: file, Other: MetaPage{Err: errMagic}, trailerMatches: new(atomic.Pointer[bool])}
	db = db.WithContext(ctx)
	db.Meta.PageSize = guessPageSize(file, size)
	if db.Meta.PageSize == 0 {
		return nil, fmt.Errorf("%s has no pages of a backend", path)
	}
	db.Meta.HighWater = db.pagesInFile()
	var best *State
	err = db.ScanLoose(func(id PageID, item *Item) error {
		if !item.isBucket || Bucket(item.Key) != MetaBucket {
			return nil
		}
		view := *db
		view.Meta.Root = id
		state, err := view.ReadState()
		if err == nil && (best == nil || state.ConsistentIndex > best.ConsistentIndex) {
			best = state
			db.Meta.Root = id
		}
		return err
	})
	return db, err
}

// guessPageSize returns a size at which some page has its own number in its header.
func guessPageSize(file io.ReaderAt, size int64) int {
	head := make(page, pageHeaderSize)
	for id := int64(2); id*minPageSize < size && id < 1<<16; id++ {
		for pageSize := int64(minPageSize); pageSize <= 64<<10; pageSize *= 2 {
			if _, err := file.ReadAt(head, id*pageSize); err == nil && head.beginsNode(PageID(id)) {
				return int(pageSize)
			}
		}
	}
	return 0
}
