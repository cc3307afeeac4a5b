package disaster

import (
	"bytes"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// sight says which files show some damage. Damage is invisible only if the files,
// the source included, are byte for byte what a healthy member with another past
// could have left. That is so in three cases:
//
//   - A changed value lies in a page with no other flaw, and no other page, log
//     entry or source has the true one. bbolt has no checksum on values.
//   - A stale page parses, and no other page, log entry or source contradicts it.
//     An old copy of a missing row is no contradiction unless the log reaches back
//     to that copy: the key may have been deleted, and its tombstone compacted.
//   - The end of the WAL is lost, the db had not applied it, and no later write
//     to the WAL is left. That is how a write that never finished looks.
//
// A disaster is as visible as its least visible part, since mending the rest would
// still leave a wrong result that nothing could have warned of. A stale page is one
// part: a single contradiction puts all of it in doubt.
type sight int

const (
	invisible sight = iota
	shownBySource
	shownByMember
)

// accept records what a drawn disaster has left, or counts it as set aside.
func (s *Scene) accept(t etcdtest.T, seen sight, left *remains) bool {
	if seen == invisible {
		s.SetAside++
		return false
	}
	s.NeedsSource = seen == shownBySource
	s.Gone = left.gone(t)
	return true
}

func sightOf(byMember, bySource bool) sight {
	switch {
	case byMember:
		return shownByMember
	case bySource:
		return shownBySource
	default:
		return invisible
	}
}

func (r *remains) sightOfValues() sight {
	least := shownByMember
	for row := range r.falseRows {
		kv := r.final.buckets[snapdb.KeyBucket].write(row)
		hasOwnCopy := r.trueRows[row] || r.logHas(kv.Main, kv.Value)
		least = min(least, sightOf(hasOwnCopy, r.sourceHas(snapdb.KeyBucket, row)))
	}
	return least
}

func (r *remains) sightOfLogEnd() sight {
	endIsKept := r.trueRows[string(r.lastWrite().Revision.Key())] || r.logIsReadToItsEnd()
	// No backup is as new as the last write.
	return sightOf(endIsKept || r.logGoesOn, false)
}

// treeChange compares the tree of a db in which one page may be stale with what it should hold.
type treeChange struct {
	*remains
	// tree is the damaged db, sound the same before the damage, and atPurge the db where the log begins.
	tree, sound, atPurge *contents
}

// sightOfStalePage needs a life with tenants, and a log with no entry lost.
func (r *remains) sightOfStalePage(t etcdtest.T, s *Scene) sight {
	tree := readContents(t, dbPath(s.Dir))
	if tree.flawed || r.life.wholeLog {
		return shownByMember
	}
	c := treeChange{r, tree, readContents(t, dbPath(r.life.crashed)), readContents(t, r.life.atPurge)}
	return min(c.sightOfKeys(), c.sightOfLeases(t), c.sightOfAccounts(snapdb.AuthUsersBucket), c.sightOfAccounts(snapdb.AuthRolesBucket))
}

// differing lists the rows that the tree lacks, adds or changes. A start of etcd may have applied the log.
func (c treeChange) differing(bucket snapdb.Bucket) []string {
	tree, sound, final := c.tree.buckets[bucket], c.sound.buckets[bucket], c.final.buckets[bucket]
	all := rows{}
	maps.Copy(all, tree)
	maps.Copy(all, sound)
	return slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(key string) bool {
		return tree[key] == sound[key] || tree[key] == final[key]
	})
}

// sourcePredicts is set if the log reaches back to the source, so that the two give the whole db.
func (c treeChange) sourcePredicts() bool { return c.source.revision() >= c.life.purgedRevision }

func (c treeChange) logChanges(bucket snapdb.Bucket, key string) bool {
	return c.atPurge.buckets[bucket][key] != c.sound.buckets[bucket][key]
}

func (c treeChange) sightOfKeys() sight {
	tree, sound := c.tree.buckets[snapdb.KeyBucket], c.sound.buckets[snapdb.KeyBucket]
	writes := c.tree.writes()
	var isStale, byMember, bySource bool
	for _, row := range c.differing(snapdb.KeyBucket) {
		switch {
		case !tree.has(row):
			isStale = true
			byMember = byMember || c.missesRow(writes, sound.write(row))
		case !sound.has(row):
			isStale = true
			revived := tree.write(row)
			byMember = byMember || c.refutesRow(writes, revived)
			bySource = bySource || hasEnded(c.source, revived)
		}
	}
	return sightOf(!isStale || byMember, bySource || c.sourcePredicts())
}

// missesRow reports whether the log or the rest of the tree calls for a row that the tree lacks.
func (c treeChange) missesRow(tree []snapdb.KeyValue, lost snapdb.KeyValue) bool {
	compacted := c.tree.compacted()
	isLogged := lost.Main > c.life.purgedRevision
	keepsRevision := slices.ContainsFunc(tree, func(kv snapdb.KeyValue) bool { return kv.Main == lost.Main })
	leavesHole := lost.Main > compacted && !keepsRevision
	next, hasNext := nextWrite(tree, lost)
	isBuiltOn := hasNext && !lost.Tombstone && next.Main > compacted && next.Version != 1
	return isLogged || leavesHole || isBuiltOn
}

// refutesRow reports whether the log or the rest of the tree shows that a compaction took a row.
func (c treeChange) refutesRow(tree []snapdb.KeyValue, revived snapdb.KeyValue) bool {
	_, isOverwritten := nextWrite(tree, revived)
	logEndsIt := revived.Main > c.life.purgedRevision || !hasEnded(c.atPurge, revived)
	isOldTombstone := revived.Tombstone && revived.Main < c.tree.compacted()
	return isOverwritten || logEndsIt || isOldTombstone
}

func nextWrite(writes []snapdb.KeyValue, earlier snapdb.KeyValue) (next snapdb.KeyValue, found bool) {
	for _, kv := range writes {
		if kv.Main > earlier.Main && bytes.Equal(kv.Key, earlier.Key) {
			return kv, true
		}
	}
	return next, false
}

// hasEnded reports whether a db is from after a row was overwritten or deleted.
func hasEnded(db *contents, row snapdb.KeyValue) bool {
	_, isOverwritten := nextWrite(db.writes(), row)
	isCompacted := db.revision() >= row.Main && !db.buckets[snapdb.KeyBucket].has(string(row.Revision.Key()))
	return isOverwritten || isCompacted
}

func (c treeChange) sightOfLeases(t etcdtest.T) sight {
	differing := c.differing(snapdb.LeaseBucket)
	isContradicted := func(key string) bool {
		holder := c.tree.buckets[snapdb.LeaseBucket]
		isLost := !holder.has(key)
		if isLost {
			holder = c.sound.buckets[snapdb.LeaseBucket]
		}
		lease, err := snapdb.DecodeLease(holder.item(key))
		must(t, err)
		hasKeys := slices.ContainsFunc(c.life.want.Keys, func(key etcdtest.Key) bool { return key.Lease == lease.ID })
		return c.logChanges(snapdb.LeaseBucket, key) || c.logGrants(lease) || (isLost && hasKeys)
	}
	return sightOf(len(differing) == 0 || slices.ContainsFunc(differing, isContradicted), c.sourcePredicts())
}

func (c treeChange) sightOfAccounts(bucket snapdb.Bucket) sight {
	differing := c.differing(bucket)
	isLogged := slices.ContainsFunc(differing, func(name string) bool { return c.logChanges(bucket, name) })
	// Every change to an account raises the auth revision.
	authRevision := func(db *contents) string { return db.buckets[snapdb.AuthBucket][snapdb.AuthRevisionKey] }
	sourceIsCurrent := authRevision(c.source) == authRevision(c.atPurge)
	return sightOf(len(differing) == 0 || isLogged, c.sourcePredicts() || sourceIsCurrent)
}
