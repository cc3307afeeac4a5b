package rebuild

import (
	"bytes"
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/change/scratch"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// These bound the memory of a patch, which is one transaction.
const (
	maxPatchedLeaves = 1024
	maxPatchedRows   = 4096
)

// write makes a db of these rows. If the member's db has just these but for a few bad
// leaves, it patches a copy of that, which is several times faster and gives the same rows.
// A db with defects is always written anew, as old free pages could contradict its guesses.
func (a *assembly) write(d *defects, small []pages.SmallRow, keys []*timeline.Row) (*job.Scratch, error) {
	fillWith := func(keys []*timeline.Row) func(*scratch.Builder) error {
		return func(b *scratch.Builder) error {
			for _, r := range small {
				if err := b.Put(r.Bucket, []byte(r.Key), r.Value); err != nil {
					return err
				}
			}
			return a.writeRows(b, keys)
		}
	}
	build := func() (*job.Scratch, error) { return scratch.Build(a.Member.Context(), a.size(), fillWith(keys)) }
	if len(d.holes) > 0 || len(d.doubts) > 0 || len(d.stateLosses) > 0 {
		return build()
	}
	p, err := a.findPatch(keys)
	if err != nil {
		return nil, err
	}
	if p == nil {
		return build()
	}
	patched, err := scratch.Patch(a.Member.Context(), a.Own.DB, p.Holes, a.logSize(), fillWith(p.rows))
	if patched == nil && err == nil {
		return build()
	}
	return patched, err
}

// patch is the bad leaves of the member's db, and the rows that belong in their place.
type patch struct {
	scratch.Holes
	rows []*timeline.Row
}

var errOtherRow = errors.New("the db has a row that is not wanted")

// findPatch returns nil unless the member's db differs from the wanted rows in bad leaves alone.
func (a *assembly) findPatch(wanted []*timeline.Row) (*patch, error) {
	r := a.Own.Newest()
	if r == nil || r.DB.Meta.Root != a.Own.DB.Meta.Root {
		return nil, nil
	}
	p := &patch{}
	survey, err := a.Own.DB.Survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		if bucket != snapdb.KeyBucket {
			return nil
		}
		for ; len(wanted) > 0 && bytes.Compare(wanted[0].Revision.Key(), item.Key) < 0; wanted = wanted[1:] {
			p.rows = append(p.rows, wanted[0])
		}
		if len(wanted) == 0 || !a.isStoredAs(wanted[0], item) {
			return errOtherRow
		}
		wanted = wanted[1:]
		p.OtherRows++
		return nil
	})
	if errors.Is(err, errOtherRow) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.Pages, p.rows = survey.Damage, append(p.rows, wanted...)
	isSmall := survey.DamageCount > 0 && survey.DamageCount <= maxPatchedLeaves && len(p.rows) <= maxPatchedRows
	if !isSmall || slices.ContainsFunc(p.Pages, cannotBeLeaf) || slices.ContainsFunc(p.rows, p.isOutside) {
		return nil, nil
	}
	return p, nil
}

func (a *assembly) isStoredAs(r *timeline.Row, item *snapdb.Item) bool {
	stored := a.stored(r)
	return stored != nil && bytes.Equal(r.Revision.Key(), item.Key) && stored.copy.Sum == model.Hash(item.Value)
}

// cannotBeLeaf finds a bad page that is not in the file, or not below a branch of the key bucket.
func cannotBeLeaf(bad *snapdb.PageError) bool {
	_, err := snapdb.ParseRevision(bad.Low)
	return err != nil || bad.Bucket != snapdb.KeyBucket || bad.Fault == snapdb.BeyondFile || bad.Fault == snapdb.OutOfBounds
}

// isOutside reports whether a row belongs in none of the bad leaves.
func (p *patch) isOutside(r *timeline.Row) bool {
	key := r.Revision.Key()
	return !slices.ContainsFunc(p.Pages, func(bad *snapdb.PageError) bool {
		return bytes.Compare(bad.Low, key) <= 0 && (bad.High == nil || bytes.Compare(key, bad.High) < 0)
	})
}
