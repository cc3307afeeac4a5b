package rebuild

import "github.com/etcdmend/etcdmend/snapdb"

// markReadable notes a page with its overflow.
func (f *file) markReadable(page *snapdb.Page) {
	if !page.Regular {
		return
	}
	last := int64(page.ID)
	if n := len(page.Items); n > 0 {
		end := page.Items[n-1].Offset + int64(len(page.Items[n-1].Value))
		last = (end - 1) / int64(f.db.Meta.PageSize)
	}
	for id := int64(page.ID); id <= last; id++ {
		f.readable[id] = true
	}
}

// mayLackLeaf reports whether some page that is in use or free cannot be read, other
// than the top of the key bucket. If that is the only one, every leaf is at hand.
func (f *file) mayLackLeaf() bool {
	if len(f.roots) == 0 || !f.roots[0].isMeta || f.db.Allocated() > f.db.Size {
		return true
	}
	top, err := f.roots[0].DB.RootOf(snapdb.KeyBucket)
	if err != nil || f.roots[0].top != nil { // a top that can be read may be a stale page
		return true
	}
	const firstAfterMetas = 2
	for id := snapdb.PageID(firstAfterMetas); id < f.db.Meta.HighWater; id++ {
		if !f.readable[id] && id != top && id != f.db.Meta.Freelist && id != f.db.Other.Freelist {
			return true
		}
	}
	return false
}
