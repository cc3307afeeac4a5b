package proof

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A source that the member's log does not reach shows no small bucket to be whole. But it
// still contradicts a row that something else shows to be the same at both times.

func (c *checker) checkUnjoinedSources() error {
	for _, s := range c.Sources {
		if s.Backend.DB == nil || c.DB.Partial {
			continue
		}
		var isExcused excuse
		var err error
		switch {
		case c.endsWhereLogBegins(s):
			isExcused = c.mayDifferFromOrigin
		case s.Standing == Confirmed && !s.PredatesRestore && !c.joins(s.Backend.ConsistentIndex):
			if isExcused, err = c.mayDifferFrom(s); err != nil {
				return err
			}
		default:
			continue
		}
		for _, bucket := range smallBuckets {
			_, isWhole, readErr := pages.ReadBucket(s.Backend.DB, bucket)
			differences, err := c.differingRows(commit{Backend: s.Backend}, bucket, isExcused)
			if err := cmp.Or(readErr, err); err != nil {
				return err
			}
			for _, d := range differences {
				if d.inOther || isWhole {
					c.Add(Loss{Kind: StateCopiesDiffer, File: s.Name, Detail: d.describe(s.Name)})
				}
			}
		}
	}
	return nil
}

// endsWhereLogBegins reports a backup that has just the rows which the cluster was restored with, and that the db does not draw on.
func (c *checker) endsWhereLogBegins(s *Source) bool {
	isAtOpening := s.Backend.Revision == c.opening || (slices.Contains(c.bumps, c.opening) && s.Backend.Revision == c.lastUnlogged)
	beginsAtRestore := c.Member.Restored() && c.joins(c.Member.RestoredAt())
	return beginsAtRestore && s.PredatesRestore && s.sharesPast() && isAtOpening && s.Standing != Foreign && !s.hasWrongHash && !c.drawsOn(s)
}

// mayDifferFromOrigin excuses what the log changes, and the alarms, which a restore may clear.
func (c *checker) mayDifferFromOrigin(part rowPart) bool {
	return part.Bucket == snapdb.AlarmBucket || c.Logged.mayChangePart(part, 0, WholeLog)
}

// isBridgedBy reports a source that is further on, and whose own log has every entry from the db's on.
func (c *checker) isBridgedBy(s *Source) bool {
	own, other := c.DB.ConsistentIndex, s.Backend.ConsistentIndex
	return s.hasLogOfDB() && other > own && s.log.Reach(own) >= other
}

// mayDifferFrom excuses all but what must be the same in a source and in the db.
func (c *checker) mayDifferFrom(s *Source) (excuse, error) {
	own, other := c.DB.ConsistentIndex, s.Backend.ConsistentIndex
	if c.isBridgedBy(s) {
		last := other
		if model.RowsRunAhead(c.Member, s.Backend) {
			last = WholeLog
		}
		bridge, err := s.logged()
		// Early patches of 3.5 store the index before the rows.
		return func(part rowPart) bool { return bridge.mayChangePart(part, own-min(own, 1), last) }, err
	}
	// A lease lasts as long as any of its keys.
	fixed := map[pages.RowName]bool{}
	var outlasting map[string]int64
	var err error
	if other > own && s.Tree != nil {
		outlasting, err = leasedSince(s.Backend.DB, c.DB.Revision)
	}
	for l := range c.lives.All() {
		key := l.stored
		isInBoth := (other < own && key.Modified <= s.Backend.Revision) || outlasting[key.Name] == key.Modified
		if key.Exists == model.Yes && key.Lease != 0 && isInBoth {
			fixed[pages.LeaseName(key.Lease)] = true
		}
	}
	// To switch auth off raises its revision, though to switch it on does not.
	isOnAtFirst := (other < own && s.Backend.AuthEnabled) || (other > own && c.DB.AuthEnabled)
	fixed[pages.RowName{Bucket: snapdb.AuthBucket, Key: snapdb.AuthEnabledKey}] = isOnAtFirst && !s.Backend.Partial && s.Backend.AuthRevision == c.DB.AuthRevision
	unexplained, countErr := c.accountsBeyondAuthRevision(s)
	for _, name := range unexplained {
		fixed[name] = true
	}
	return func(part rowPart) bool { return !fixed[part.RowName] }, cmp.Or(err, countErr)
}

// accountsBeyondAuthRevision returns the users and roles that differ, and that no entry names, if the auth revision has
// moved too little for all that differ. Each change raises it by one, and changes one row, or takes a role from its users.
func (c *checker) accountsBeyondAuthRevision(s *Source) ([]pages.RowName, error) {
	steps := max(s.Backend.AuthRevision, c.DB.AuthRevision) - min(s.Backend.AuthRevision, c.DB.AuthRevision)
	var differing []pages.RowName
	mayHaveDeletedRole := steps > 1
	for _, bucket := range []snapdb.Bucket{snapdb.AuthRolesBucket, snapdb.AuthUsersBucket} {
		differences, err := c.differingRows(commit{Backend: s.Backend}, bucket, func(rowPart) bool { return false })
		if _, isWhole, _ := pages.ReadBucket(s.Backend.DB, bucket); err != nil || !isWhole || s.Backend.Partial {
			return nil, err
		}
		for _, d := range differences {
			isInBoth := d.inDB && d.inOther
			mayHaveDeletedRole = mayHaveDeletedRole || (bucket == snapdb.AuthRolesBucket && !isInBoth)
			if mayHaveLostRole := bucket == snapdb.AuthUsersBucket && isInBoth && mayHaveDeletedRole; !mayHaveLostRole && !d.mayDifferByMember {
				differing = append(differing, d.RowName)
			}
		}
	}
	if uint64(len(differing)) <= steps {
		return nil, nil
	}
	return slices.DeleteFunc(differing, func(name pages.RowName) bool { return len(c.Logged.ChangesOf(name)) > 0 }), nil
}

// leasedSince returns the live keys of an intact db that have a lease, and no write after a revision. Each has the revision of its last.
func leasedSince(db *snapdb.DB, revision int64) (map[string]int64, error) {
	modified := map[string]int64{}
	var kv snapdb.KeyValue
	return modified, db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		err := kv.Decode(item)
		delete(modified, string(kv.Key))
		if kv.Lease != 0 && kv.Main <= revision {
			modified[string(kv.Key)] = kv.Main
		}
		return err
	})
}
