package rebuild

import (
	"bytes"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// maxPatchedLeaves bounds the memory of a patch, which is one transaction.
const maxPatchedLeaves = 1024

// write makes a db of these rows. If the member's db has just these but for a few bad
// leaves, it patches a copy of that, which is several times faster and gives the same rows.
func (a *assembly) write(small []smallRow, keys []*timeline.Row) (*job.Scratch, error) {
	fillWith := func(keys []*timeline.Row) func(*scratch.Builder) error {
		return func(b *scratch.Builder) error {
			for _, r := range small {
				if err := b.Put(r.bucket, []byte(r.key), r.value); err != nil {
					return err
				}
			}
			return a.writeRows(b, keys)
		}
	}
	p, err := a.findPatch(keys)
	if err != nil {
		return nil, err
	}
	if p != nil {
		s, err := scratch.Patch(a.member.Context(), a.own.db, p.leaves, a.logSize(), fillWith(p.rows))
		if s != nil || err != nil {
			return s, err
		}
	}
	return scratch.Build(a.member.Context(), a.size(), fillWith(keys))
}

// patch is the bad leaves of the member's db, and the rows that belong in their place.
type patch struct {
	leaves []*snapdb.PageError
	rows   []*timeline.Row
}

var errOtherRow = errors.New("the db has a row that is not wanted")

// findPatch returns nil unless the member's db differs from the wanted rows in bad leaves alone.
func (a *assembly) findPatch(wanted []*timeline.Row) (*patch, error) {
	r := a.newestRoot()
	if r == nil || r.top == nil || r.DB.Meta.Root != a.own.db.Meta.Root {
		return nil, nil
	}
	var missing []*timeline.Row
	survey, err := a.own.db.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		if bucket != snapdb.KeyBucket {
			return nil
		}
		for ; len(wanted) > 0 && bytes.Compare(wanted[0].Revision.Key(), item.Key) < 0; wanted = wanted[1:] {
			missing = append(missing, wanted[0])
		}
		if len(wanted) == 0 || !a.isStoredAs(wanted[0], item) {
			return errOtherRow
		}
		wanted = wanted[1:]
		return nil
	})
	if errors.Is(err, errOtherRow) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if survey.DamageCount == 0 || survey.DamageCount > maxPatchedLeaves {
		return nil, nil
	}
	p := &patch{leaves: survey.Damage, rows: append(missing, wanted...)}
	if !p.replacesOnlyLeavesOf(r.top) || slices.ContainsFunc(p.rows, p.isOutside) {
		return nil, nil
	}
	return p, nil
}

func (a *assembly) isStoredAs(r *timeline.Row, item *snapdb.Item) bool {
	stored := a.stored(r)
	return stored != nil && bytes.Equal(r.Revision.Key(), item.Key) && stored.sum == maphash.Bytes(a.seed, item.Value)
}

// replacesOnlyLeavesOf reports whether each bad page is in the file, and was a leaf of a tree.
// A bad page does not say what it was, but all children of a branch are of one kind.
func (p *patch) replacesOnlyLeavesOf(top *node) bool {
	wasLeaf := map[position]bool{}
	top.once(func(n *node) {
		isLeaf := func(c child) bool { return n.childOf(c) != nil && len(n.childOf(c).children) == 0 }
		if n.shape.intact || !slices.ContainsFunc(n.children, isLeaf) {
			return
		}
		for _, c := range n.children {
			wasLeaf[c.first] = n.childOf(c) == nil
		}
	})
	return !slices.ContainsFunc(p.leaves, func(bad *snapdb.PageError) bool {
		first, err := snapdb.ParseRevision(bad.Low)
		isLostLeaf := bad.Bucket == snapdb.KeyBucket && err == nil && wasLeaf[positionOf(first)]
		return !isLostLeaf || bad.Fault == snapdb.BeyondFile || bad.Fault == snapdb.OutOfBounds
	})
}

// isOutside reports whether a row belongs in none of the bad leaves.
func (p *patch) isOutside(r *timeline.Row) bool {
	key := r.Revision.Key()
	return !slices.ContainsFunc(p.leaves, func(bad *snapdb.PageError) bool {
		return bytes.Compare(bad.Low, key) <= 0 && (bad.High == nil || bytes.Compare(key, bad.High) < 0)
	})
}
