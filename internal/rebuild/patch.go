package rebuild

import (
	"bytes"
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// maxPatchedRows bounds the memory of a patch, which is one transaction.
const maxPatchedRows = 4096

// patchedTree proposes a copy of the member's db with the log's rows in place of a few bad leaves.
// An assembly would find the same rows, but holds every row in memory and writes them all anew.
func (e *search) patchedTree() (*candidate, error) {
	r, own := e.Own.Newest(), e.Member.Current().Backend
	if r == nil || r.IsIntact() || own.DB == nil || own.DB.Meta.Root != r.DB.Meta.Root || e.options.Past {
		return nil, nil
	}
	survey, err := own.DB.Survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err != nil {
		return nil, err
	}
	listsAllDamage := survey.DamageCount > 0 && survey.DamageCount == len(survey.Damage)
	if !listsAllDamage || slices.ContainsFunc(survey.Damage, cannotBeInnerLeaf) {
		return nil, nil
	}
	first, _ := snapdb.ParseRevision(survey.Damage[0].Low) // as of any inner leaf
	rows, err := timeline.Fill(e.Member, own, e.Logged, first.Main)
	doesNotFit := func(row *timeline.Row) bool { return row.Logged.ValueOf != nil || !liesIn(row, survey.Damage) }
	if len(rows) == 0 || len(rows) > maxPatchedRows || slices.ContainsFunc(rows, doesNotFit) || err != nil {
		return nil, err
	}
	c := &candidate{base: readablePages, index: r.ConsistentIndex, members: r.Backend, whole: own, isShortcut: true}
	c.noteRowsFromLog(len(rows))
	c.scratch, err = scratch.Patch(e.Member.Context(), own.DB, survey, e.logSize(), func(b *scratch.Builder) error {
		return e.writeRows(b, rows, nil)
	})
	if c.scratch == nil {
		return nil, err
	}
	isSound := false
	err = e.readDB(c.scratch, func(patched *datadir.Backend) (err error) {
		isSound, err = e.isSound(patched)
		return err
	})
	if !isSound || err != nil {
		return nil, errors.Join(err, c.scratch.Remove())
	}
	return c, nil
}

// cannotBeInnerLeaf finds a bad page that is not in the file, or not between two others of the key bucket.
func cannotBeInnerLeaf(bad *snapdb.PageError) bool {
	_, err := snapdb.ParseRevision(bad.Low)
	return err != nil || bad.High == nil || bad.Bucket != snapdb.KeyBucket || bad.Fault == snapdb.BeyondFile || bad.Fault == snapdb.OutOfBounds
}

func liesIn(row *timeline.Row, leaves []*snapdb.PageError) bool {
	key := row.Revision.Key()
	return slices.ContainsFunc(leaves, func(bad *snapdb.PageError) bool {
		return bytes.Compare(bad.Low, key) <= 0 && bytes.Compare(key, bad.High) < 0
	})
}
