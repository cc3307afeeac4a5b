package pages

import (
	"slices"
)

// strangers are the free pages that never were a part of this db. A backup taken under
// load has some from commits after its own, and they stay in a db that is restored from it.
type strangers struct {
	file    *File
	history History
	// newest is that commit, and inUse also has those of the meta pages. With no tree to go by, they are empty.
	newest, inUse rootSet
	// endsWithTree is set for a copy that can have no row of its own after its last commit.
	endsWithTree bool
	found        map[*Page]bool
}

func (f *File) newStrangers(history History) *strangers {
	s := &strangers{file: f, history: history, found: map[*Page]bool{}}
	newest := f.Newest()
	if newest == nil || newest.top == nil {
		return s
	}
	s.newest = newest.bit
	for _, r := range f.Roots {
		if r.IsMeta || r == newest {
			s.inUse |= r.bit
		}
	}
	s.endsWithTree = history.IsCopy && f.DB.Other.Err == nil && newest.IsMeta && newest.IsIntact() && !f.hasTallerTreeBeyond(newest)
	return s
}

// hasTallerTreeBeyond reports whether a root's top may be an old page.
func (f *File) hasTallerTreeBeyond(r *Root) bool {
	for _, p := range f.branches {
		if p.shape().height > r.top.shape().height && p.shape().highest.Main > r.Revision {
			return true
		}
	}
	return false
}

// mayBe reports whether a leaf has to be looked at.
func (s *strangers) mayBe(leaf *Page) bool { return s.newest != 0 && leaf.roots&s.inUse == 0 }

func (s *strangers) see(copies []*Row) {
	if s.newest == 0 {
		return
	}
	twin := slices.IndexFunc(copies, func(r *Row) bool { return r.Leaf.roots&s.newest != 0 })
	for _, r := range copies {
		switch {
		case !s.mayBe(r.Leaf):
		case twin >= 0 && !r.MayBeCopyOf(copies[twin]):
			s.found[r.Leaf] = true
		case s.endsWithTree && r.Main > s.file.Newest().Revision && !s.history.MayHaveWritten(r):
			s.found[r.Leaf] = true
		}
	}
}

func (s *strangers) drop() {
	if len(s.found) == 0 {
		return
	}
	f, applied := s.file, s.file.Newest().ConsistentIndex
	f.drop(func(p *Page) bool { return s.found[p] })
	f.Roots = slices.DeleteFunc(f.Roots, func(r *Root) bool { return s.found[r.top] || (!r.IsMeta && r.ConsistentIndex > applied) })
}
