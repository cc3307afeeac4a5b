// Package pages reads a db as loose pages, and says what each one shows. It needs
// no sound tree, and keeps a summary of each page, not its rows.
//
// A row of the key bucket is named by its revision and never changes. Only a
// compaction removes it. bbolt never changes a page in place, so a file holds parts
// of many versions of its tree, and each leaf is a true list of rows for some time.
//
//	file.go    finds the leaves, the branches and the commits
//	dates.go   says of what time each page is
//	claims.go  says where no row can be missing
//	merge.go   reads the rows of many leaves in order
//
// The mark, throughout, is the revision to which a db is compacted.
package pages

import "github.com/etcdmend/etcdmend/snapdb"

// Page is a leaf or a branch of some version of the key bucket's tree.
type Page struct {
	File  *File
	ID    snapdb.PageID
	First Position
	Date

	size int
	// inline has the items of a leaf that lies inside a list of buckets.
	inline *snapdb.Page
	// runs are the parts of a leaf that have no unsound row, and unsound has where each of the others lies.
	runs    []Range
	unsound []Position
	// closed is set for a leaf that is known to end with its last run.
	closed   bool
	children []child
	// firstDelete is the revision of a leaf's first delete, or 0. No compaction had got past it.
	firstDelete int64

	deaths
	shape    *shape
	lastWalk int
}

type child struct {
	first Position
	page  snapdb.PageID
}

func (p *Page) isLeaf() bool { return len(p.children) == 0 }

// last returns the position of a leaf's last sound row.
func (p *Page) last() Position {
	end := p.runs[len(p.runs)-1].To
	return Position{end.Main, end.Sub - 1}
}

// File is all that can be read of one bbolt file. The zero value is a file with no pages.
type File struct {
	DB *snapdb.DB
	// Roots are the newest few commits, newest first.
	Roots []*Root
	// LeaseLeaves are the leaves of any version of the lease bucket.
	LeaseLeaves [][]SmallRow
	// HasLeaseBranch is set if some version of that bucket had several leaves.
	HasLeaseBranch bool
	// LooseAccounts are the users and roles in the leaves of any version of their buckets.
	LooseAccounts []SmallRow
	// HasBump is set if some leaf has a row that raises the revision.
	HasBump bool
	// UnsoundKeys are the names that can still be read in unsound rows.
	UnsoundKeys map[Position]string

	pages map[snapdb.PageID]*Page
	// readable says of each page whether it is a part of some leaf or branch.
	readable []bool
	walks    int
}

// Read reads every page, and keeps the roots that belong to the file's own history.
// The caller then gives the pages their dates with [File.Date].
func Read(db *snapdb.DB, belongs func(*Root) bool) (*File, error) {
	f := &File{DB: db, pages: map[snapdb.PageID]*Page{}, UnsoundKeys: map[Position]string{}}
	f.readable = make([]bool, db.Size/int64(db.Meta.PageSize))
	var lists []snapdb.PageID
	err := db.Pages(func(page *snapdb.Page) error {
		f.markReadable(page)
		switch firstKey := firstKeyOf(page); {
		case snapdb.Bucket(firstKey) == snapdb.AlarmBucket:
			lists = append(lists, page.ID)
		case hasAccount(page):
			f.LooseAccounts = append(f.LooseAccounts, accountRows(page)...)
		case len(firstKey) == leaseKeySize:
			f.addLeasePage(page)
		case len(page.Children) > 0:
			f.addBranch(page)
		default:
			f.addLeaf(page)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = f.readRoots(lists, belongs)
	f.measure()
	return f, err
}

// HighestRevision returns the last one that some leaf has a row of, or 0.
func (f *File) HighestRevision() (highest int64) {
	for _, p := range f.pages {
		if p.isLeaf() {
			highest = max(highest, p.last().Main)
		}
	}
	return highest
}

func firstKeyOf(page *snapdb.Page) []byte {
	switch {
	case len(page.Children) > 0:
		return page.Children[0].Key
	case len(page.Items) > 0:
		return page.Items[0].Key
	}
	return nil
}

func (f *File) newPage(page *snapdb.Page) *Page {
	return &Page{File: f, ID: page.ID, size: page.Size, Date: undated, deaths: noDeaths}
}

func (f *File) addBranch(page *snapdb.Page) {
	p := f.newPage(page)
	for i, c := range page.Children {
		revision, err := snapdb.ParseRevision(c.Key)
		if err != nil || (i > 0 && !p.children[i-1].first.Before(PositionOf(revision))) {
			return
		}
		p.children = append(p.children, child{PositionOf(revision), c.Page})
	}
	p.First = p.children[0].first
	if page.Regular {
		f.pages[page.ID] = p
	}
}

// addLeaf keeps a leaf if it has a sound row.
func (f *File) addLeaf(page *snapdb.Page) *Page {
	p := f.newPage(page)
	var last Position
	inRun := false
	eachItem(page, func(item *snapdb.Item, kv *snapdb.KeyValue, isSound bool) {
		at := PositionOf(kv.Revision)
		if item == &page.Items[0] {
			p.First = at
		}
		if !isSound {
			p.unsound = append(p.unsound, last.Next())
			inRun = false
			if len(kv.Key) > 0 && !kv.Tombstone {
				f.UnsoundKeys[at] = string(kv.Key)
			}
			return
		}
		if !inRun {
			p.runs = append(p.runs, Range{From: at})
		}
		p.runs[len(p.runs)-1].To = at.Next()
		last = at
		inRun = true
		f.HasBump = f.HasBump || kv.IsBump()
	})
	p.closed = inRun && page.Regular
	if len(p.runs) > 0 {
		f.pages[page.ID] = p
	}
	return p
}

// markReadable notes a page with its overflow.
func (f *File) markReadable(page *snapdb.Page) {
	if !page.Regular {
		return
	}
	last := int64(page.ID)
	if n := len(page.Items); n > 0 {
		end := page.Items[n-1].Offset + int64(len(page.Items[n-1].Value))
		last = (end - 1) / int64(f.DB.Meta.PageSize)
	}
	for id := int64(page.ID); id <= last; id++ {
		f.readable[id] = true
	}
}

// hasEveryLeaf reports whether the top of the key bucket is the only page, in use or free, that cannot be read.
func (f *File) hasEveryLeaf() bool {
	newest := f.Newest()
	// A top that can be read may be a stale page.
	if newest == nil || !newest.IsMeta || newest.top != nil || f.DB.Allocated() > f.DB.Size {
		return false
	}
	top, err := newest.DB.RootOf(snapdb.KeyBucket)
	if err != nil {
		return false
	}
	const firstAfterMetas = 2
	for id := snapdb.PageID(firstAfterMetas); id < f.DB.Meta.HighWater; id++ {
		if !f.readable[id] && id != top && id != f.DB.Meta.Freelist && id != f.DB.Other.Freelist {
			return false
		}
	}
	return true
}
