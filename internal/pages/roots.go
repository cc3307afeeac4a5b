package pages

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Root is one version of the list of buckets, and so one commit of the db.
type Root struct {
	*datadir.Backend
	// IsMeta is set if a meta page leads to it.
	IsMeta bool
	// top is where its key bucket begins, or nil if that page is no longer one.
	top *Page
	bit rootSet
}

// rootSet has a bit for each of a file's roots.
type rootSet uint8

// Has reports whether the commit leads to a page.
func (r *Root) Has(p *Page) bool { return r.top != nil && p.File == r.top.File && p.roots&r.bit != 0 }

// maxRoots is how many commits of a file are looked at. The pages of older ones
// are mostly in use again.
const maxRoots = 8

// Mark is the revision to which a compaction was last begun.
func (r *Root) Mark() int64 { return r.ScheduledCompaction }

// Finished is the revision to which one last ended. Only damage puts that above the mark.
func (r *Root) Finished() int64 { return min(r.FinishedCompaction, r.ScheduledCompaction) }

// ShowsRevision reports whether the way to its last row can be read.
func (r *Root) ShowsRevision() bool {
	return r.top != nil && r.top.shape().lastLeaf != nil && !r.RevisionHidden
}

// IsIntact reports whether no page and no row of its key bucket is lost.
func (r *Root) IsIntact() bool { return r.top != nil && r.top.shape().intact }

// ListsItsRows reports whether the leaves that it leads to have exactly the rows that bbolt would read.
func (r *Root) ListsItsRows() bool { return r.IsIntact() && !r.top.shape().overlaps }

// HasDeadRows reports whether its tree has a row that its last finished compaction removed, and so a stale page.
func (r *Root) HasDeadRows() bool {
	return r.top != nil && r.top.shape().firstRemovable <= r.Finished()
}

// HasWholeTree reports whether an earlier commit's key bucket is intact, and its top is no other leaf that has since taken that page.
func (f *File) HasWholeTree(r *Root) bool {
	newest := f.Newest()
	return r.ListsItsRows() && r.ShowsRevision() && !r.Partial && newest.top != nil && r.top.First == newest.top.First && r.top.shape().height == newest.top.shape().height
}

// Newest returns the last commit that can be read, or nil.
func (f *File) Newest() *Root {
	if len(f.Roots) == 0 {
		return nil
	}
	return f.Roots[0]
}

// RootAt returns the commit whose list of buckets is at a page, or nil.
func (f *File) RootAt(id snapdb.PageID) *Root {
	for _, r := range f.Roots {
		if r.DB.Meta.Root == id {
			return r
		}
	}
	return nil
}

// readRoots takes the pages that the meta pages name, and those that look like a list of buckets.
func (f *File) readRoots(lists []snapdb.PageID, belongs func(*Root) bool) error {
	var named []snapdb.PageID
	for _, meta := range []snapdb.MetaPage{f.DB.Meta, f.DB.Other} {
		if meta.Err == nil && meta.Root != 0 && !slices.Contains(named, meta.Root) {
			named = append(named, meta.Root)
		}
	}
	unnamed := slices.DeleteFunc(lists, func(id snapdb.PageID) bool { return slices.Contains(named, id) })
	for i, id := range slices.Concat(named, unnamed) {
		view := f.DB.WithRoot(id)
		if buckets, err := view.Buckets(); err != nil || !slices.Contains(buckets, snapdb.MetaBucket) {
			continue
		}
		state, err := view.ReadState()
		if err != nil {
			return err
		}
		backend := &datadir.Backend{Path: view.Path, Size: view.Size, DB: view, State: state}
		if r := (&Root{Backend: backend, IsMeta: i < len(named)}); belongs(r) {
			f.Roots = append(f.Roots, r)
		}
	}
	slices.SortStableFunc(f.Roots, f.newestFirst)
	f.Roots = f.Roots[:min(len(f.Roots), maxRoots)]
	for _, r := range f.Roots {
		if err := f.findTop(r); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) newestFirst(a, b *Root) int {
	// With both meta pages at hand, a list that neither names was never committed, or is older.
	metasAreWhole := f.DB.Meta.Err == nil && f.DB.Other.Err == nil
	switch {
	case metasAreWhole && a.IsMeta && !b.IsMeta:
		return -1
	case metasAreWhole && b.IsMeta && !a.IsMeta:
		return 1
	}
	return cmp.Or(cmp.Compare(b.ConsistentIndex, a.ConsistentIndex), cmp.Compare(b.Mark(), a.Mark()), cmp.Compare(b.Finished(), a.Finished()))
}

func (f *File) findTop(r *Root) error {
	id, err := r.DB.RootOf(snapdb.KeyBucket)
	if err != nil || id != 0 {
		r.top = f.pageAt(id)
		return err
	}
	// A small bucket lies inside the list of buckets.
	inline := &snapdb.Page{ID: r.DB.Meta.Root, Regular: true}
	err = r.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) { inline.Regular = false }}, func(item *snapdb.Item) error {
		inline.Items = append(inline.Items, snapdb.Item{Key: slices.Clone(item.Key), Value: slices.Clone(item.Value), Offset: item.Offset})
		return nil
	})
	if inline.Regular || len(inline.Items) > 0 {
		r.top = f.addLeaf(inline)
		r.top.odd = &oddLeaf{inline: inline, runs: slices.Collect(r.top.runs), unsound: r.top.unsound()}
	}
	return err
}

// KeepOnly forgets all that one commit does not lead to. The free pages of a sound backup
// add nothing to it, and some may be of later commits.
func (f *File) KeepOnly(r *Root) {
	f.drop(func(p *Page) bool { return !r.Has(p) })
	f.Roots = []*Root{r}
	f.LeaseLeaves, f.LooseAccounts = nil, nil
	f.measure()
}
