package proof

import (
	"math"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A source that the member's log does not reach shows no small bucket to be whole. But it
// still contradicts a row that something else shows to be the same at both times.

func (c *checker) checkUnjoinedSources() error {
	for _, s := range c.admitted {
		isOfThisHistory := s.Standing == Confirmed && !s.PredatesRestore && s.Tree != nil && !s.Backend.Partial
		if !isOfThisHistory || c.DB.Partial || c.joins(s.Backend.ConsistentIndex) {
			continue
		}
		isUnchanged, err := c.unchangedBetween(s)
		if err != nil {
			return err
		}
		for _, bucket := range smallBuckets {
			differences, err := c.differingRows(commit{Backend: s.Backend}, bucket, func(name pages.RowName) bool { return !isUnchanged(name) })
			if err != nil {
				return err
			}
			for _, d := range differences {
				c.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: d.describe(s.Name)})
			}
		}
	}
	return nil
}

// unchangedBetween returns what tells the rows that must be the same in a source and in the db.
func (c *checker) unchangedBetween(s *Source) (func(pages.RowName) bool, error) {
	own, other := c.DB.ConsistentIndex, s.Backend.ConsistentIndex
	if isBridged := s.sharesLog && other > own && s.log.Reach(own) >= other && !c.rowsRunAhead(); isBridged {
		bridge, err := ReadLogged(s.log, math.MaxUint64)
		// Early patches of 3.5 store the index before the rows.
		return func(name pages.RowName) bool { return !bridge.MayChange(name, own-min(own, 1), other) }, err
	}
	// A lease lasts as long as any of its keys.
	fixed := map[pages.RowName]bool{}
	for l := range c.lives.All() {
		if key := l.stored; key.Exists == model.Yes && key.Lease != 0 && key.Modified <= s.Backend.Revision && other < own {
			fixed[pages.LeaseName(key.Lease)] = true
		}
	}
	// To switch auth off raises its revision, though to switch it on does not.
	isOnAtFirst := (other < own && s.Backend.AuthEnabled) || (other > own && c.DB.AuthEnabled)
	fixed[pages.RowName{Bucket: snapdb.AuthBucket, Key: snapdb.AuthEnabledKey}] = isOnAtFirst && s.Backend.AuthRevision == c.DB.AuthRevision
	return func(name pages.RowName) bool { return fixed[name] }, nil
}
