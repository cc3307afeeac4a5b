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

import (
	"slices"

	"github.com/etcdmend/etcdmend/snapdb"
)

// Page is a leaf or a branch of some version of the key bucket's tree.
type Page struct {
	File  *File
	ID    snapdb.PageID
	First Position
	Date

	// roots has a bit for each commit that leads here.
	roots rootSet
	// closed is set for a leaf that is known to end with its last run.
	closed         bool
	size, lastWalk int32
	// end follows a leaf's last sound row. It is zero if there is none.
	end Position
	// firstDelete is the revision of a leaf's first delete, or 0. No compaction had got past it.
	firstDelete int64
	deaths
	// A file has a leaf for every few rows, so what only some pages need lies apart.
	branch *branch
	odd    *oddLeaf
}

type branch struct {
	children []child
	// shape is nil until it is measured.
	shape *shape
}

type child struct {
	first Position
	page  snapdb.PageID
}

type oddLeaf struct {
	// inline has the items of a leaf that lies inside a list of buckets.
	inline *snapdb.Page
	// runs are the parts of a leaf that have no unsound row, and unsound has where each of the others lies.
	runs    []Range
	unsound []Position
}

func (p *Page) isLeaf() bool { return p.branch == nil }

func (p *Page) children() []child {
	if p.isLeaf() {
		return nil
	}
	return p.branch.children
}

func (p *Page) unsound() []Position {
	if p.odd == nil {
		return nil
	}
	return p.odd.unsound
}

// sound returns the range from a leaf's first sound row to its last.
func (p *Page) sound() Range {
	if p.odd == nil || len(p.odd.runs) == 0 {
		return Range{p.First, p.end}
	}
	return Range{p.odd.runs[0].From, p.end}
}

// runs yields the parts of a leaf that have no unsound row.
func (p *Page) runs(yield func(Range) bool) {
	if p.odd != nil {
		slices.Values(p.odd.runs)(yield)
	} else if p.end != (Position{}) {
		yield(p.sound())
	}
}

// last returns the position of a leaf's last sound row.
func (p *Page) last() Position { return Position{p.end.Main, p.end.Sub - 1} }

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

	// byID has nil for a page that is no leaf or branch of the key bucket.
	byID []*Page
	// leaves are in the order of their first sound row.
	leaves, branches []*Page
	// readable says of each page whether it is a part of some leaf or branch.
	readable []bool
	walks    int32
}

// Read reads every page, and keeps the roots that belong to the file's own history.
// The caller then gives the pages their dates with [File.Date].
func Read(db *snapdb.DB, belongs func(*Root) bool) (*File, error) {
	f := &File{DB: db, UnsoundKeys: map[Position]string{}}
	f.readable = make([]bool, db.Size/int64(db.Meta.PageSize))
	f.byID = make([]*Page, len(f.readable))
	var lists []snapdb.PageID
	err := db.Pages(func(page *snapdb.Page) error {
		f.markReadable(page)
		switch firstKey := page.FirstKey(); {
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
	f.list()
	f.measure()
	return f, err
}

// HighestRevision returns the last one that some leaf has a row of, or 0.
func (f *File) HighestRevision() (highest int64) {
	for _, p := range f.leaves {
		highest = max(highest, p.end.Main)
	}
	return highest
}

func (f *File) newPage(page *snapdb.Page) *Page {
	return &Page{File: f, ID: page.ID, size: int32(page.Size), Date: undated, deaths: noDeaths}
}

func (f *File) pageAt(id snapdb.PageID) *Page {
	if id >= snapdb.PageID(len(f.byID)) {
		return nil
	}
	return f.byID[id]
}

func (f *File) addBranch(page *snapdb.Page) {
	children := make([]child, len(page.Children))
	for i, c := range page.Children {
		revision, err := snapdb.ParseRevision(c.Key)
		if err != nil || (i > 0 && !children[i-1].first.Before(PositionOf(revision))) {
			return
		}
		children[i] = child{PositionOf(revision), c.Page}
	}
	if page.Regular {
		p := f.newPage(page)
		p.First, p.branch = children[0].first, &branch{children: children}
		f.byID[page.ID] = p
	}
}

// addLeaf keeps a leaf if it has a sound row.
func (f *File) addLeaf(page *snapdb.Page) *Page {
	p := f.newPage(page)
	var oneRun [1]Range
	runs, inRun := oneRun[:0], false
	var unsound []Position
	var kv leafReader
	for i := range page.Items {
		isSound := kv.decode(&page.Items[i])
		at := PositionOf(kv.Revision)
		if i == 0 {
			p.First = at
		}
		if !isSound {
			unsound = append(unsound, Position{p.end.Main, max(p.end.Sub, 1)})
			inRun = false
			if len(kv.Key) > 0 && !kv.Tombstone {
				f.UnsoundKeys[at] = string(kv.Key)
			}
			continue
		}
		if !inRun {
			runs = append(runs, Range{From: at})
		}
		p.end, inRun = at.Next(), true
		runs[len(runs)-1].To = p.end
		f.HasBump = f.HasBump || kv.IsBump()
	}
	p.closed = inRun && page.Regular
	if len(unsound) > 0 {
		p.odd = &oddLeaf{runs: slices.Clone(runs), unsound: unsound}
	}
	if len(runs) > 0 {
		f.byID[page.ID] = p
	}
	return p
}

// drop forgets some pages. The caller then measures the file anew.
func (f *File) drop(isDropped func(*Page) bool) {
	for id, p := range f.byID {
		if p != nil && isDropped(p) {
			f.byID[id] = nil
		}
	}
	f.leaves, f.branches = slices.DeleteFunc(f.leaves, isDropped), slices.DeleteFunc(f.branches, isDropped)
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
