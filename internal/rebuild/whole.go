package rebuild

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/scratch"
)

// wholeStates returns the proposals that start from a whole db.
func (e *search) wholeStates() []proposal {
	var own *candidate
	all := []proposal{
		func() (_ *candidate, err error) {
			own, err = e.ownTree()
			return own, err
		},
	}
	bases := slices.DeleteFunc(slices.Clone(e.Sources), func(s *proof.Source) bool {
		endsSooner := e.Member.Log != nil && e.Member.Log.Reach(s.Index) == s.Index && s.Index < e.Applied()
		return s.Standing == proof.Foreign || s.Tree == nil || !s.IsPlaced || endsSooner
	})
	// Of the backups from before a restore, a later one may be of the history that it abandoned.
	slices.SortStableFunc(bases, func(a, b *proof.Source) int {
		return cmp.Or(cmp.Compare(b.Standing, a.Standing), cmp.Compare(b.Index, a.Index), cmp.Compare(a.Backend.Revision, b.Backend.Revision),
			cmp.Compare(b.Backend.ConsistentIndex, a.Backend.ConsistentIndex))
	})
	for _, s := range bases {
		var unraised *candidate
		all = append(all, func() (_ *candidate, err error) {
			unraised, err = e.sourceTree(s)
			return unraised, err
		})
		if s.PredatesRestore {
			all = append(all, func() (*candidate, error) { return e.raisedSource(s, unraised) })
		}
	}
	if e.BeginsEmpty() {
		all = append(all, e.emptyDB)
	}
	return append(all, func() (*candidate, error) { return e.amendedTree(own) }, e.patchedTree)
}

// ownTree proposes the member's db as its last commit left it. If that is the db as it is, it is yet to be copied.
func (e *search) ownTree() (c *candidate, err error) {
	r := e.Own.Newest()
	if r == nil || !r.IsIntact() {
		return nil, nil
	}
	c = &candidate{base: "the db", index: r.ConsistentIndex, members: r.Backend, Witness: proof.Witness{Tree: r.DB.Meta.Root}}
	own, backend := e.Member.Current().Backend, r.Backend
	c.isCopy = own.DB != nil && own.DB.Meta.Root == r.DB.Meta.Root
	if c.isCopy {
		backend = own
	}
	if isSound, err := e.isSound(backend); !isSound || err != nil {
		return nil, err
	}
	c.whole = backend
	if c.isCopy {
		return c, nil
	}
	c.base = "the newest commit that a search of the db found"
	if r.IsMeta {
		c.base = "the db's older meta page"
	}
	c.scratch, err = scratch.Rebuild(e.Member.Context(), r.DB, nil)
	return c, err
}

func (e *search) sourceTree(s *proof.Source) (c *candidate, err error) {
	if isSound, err := e.isSound(s.Backend); !isSound || err != nil {
		return nil, err
	}
	c = &candidate{base: s.Name, index: s.Index, members: s.Backend, Witness: proof.Witness{DrawsOn: []*proof.Source{s}}}
	if s.PredatesRestore {
		c.members = datadir.NewBackend("")
	} else {
		c.whole = s.Backend
	}
	c.scratch, err = scratch.Copy(e.Member.Context(), s.Backend.DB, e.logSize())
	return c, err
}

// makeScratch copies the member's db for a candidate that has yet to get its own.
func (e *search) makeScratch(c *candidate) (err error) {
	if c.scratch == nil {
		c.scratch, err = scratch.Copy(e.Member.Context(), c.whole.DB, e.logSize())
	}
	return err
}

func (e *search) emptyDB() (c *candidate, err error) {
	c = &candidate{base: "an empty db", members: datadir.NewBackend("")}
	if !e.BeginsEmpty() {
		c.lose("There is no db, and %s", whyNoEmptyBase(e.Member))
		c.holes = model.Spans{{First: 2, Last: model.Endless}}
	}
	c.scratch, err = scratch.Build(e.Member.Context(), e.logSize(), func(*scratch.Builder) error { return nil })
	return c, err
}

// whyNoEmptyBase says why a member's log cannot be applied to an empty db.
func whyNoEmptyBase(m *datadir.Member) string {
	switch {
	case m.Log == nil:
		return "there is no log"
	case m.Log.First() != 1:
		return "the log does not go back to the cluster's birth"
	case m.Restored():
		return "the cluster was restored from a backup, whose data is not in the log"
	}
	return "the start of the log is damaged, which is where a restore from a backup would show"
}
