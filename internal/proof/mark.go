package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// A compaction leaves one row of each key that was live at its mark, and no trace of the
// deletes. So a row up to the mark needs more than a stored copy: an old page may hold a key
// that was deleted since. And a key that the db lacks may have been live.
//
// Say that the mark is 20, and a free page has key a at revision 12. The page is dated 15, so
// a was live then. If the log shows every write from 16 to 20 and none is of a, the db must
// have that row. If a later leaf goes from revision 11 to 13, it must not. With neither,
// the key is in doubt whichever the db does.

func (c *checker) newCandidate(s *slot, row *pages.Row) candidate {
	n := candidate{revision: row.Main, isPut: row.IsPut(), offset: row.Offset, knownTo: max(row.Main, pages.KnownTo(s.copies))}
	n.isLogged = c.Logged.mayHaveWritten(row)
	n.isRooted = slices.ContainsFunc(s.copies, func(r *pages.Row) bool { return r.Leaf.IsRooted })
	for _, t := range c.trees {
		if t.claim.Lists(s.copies) {
			n.knownTo, n.inTree = max(n.knownTo, t.Revision), true
		}
	}
	for _, claim := range s.omittedBy {
		n.omittedByGap = n.omittedByGap || claim.IsGap
		n.omittedByTree = n.omittedByTree || claim.IsTree
		n.omittedByLeaf = n.omittedByLeaf || (!claim.IsGap && !claim.IsTree)
	}
	return n
}

// noteRow takes in a row of the db.
func (c *checker) noteRow(s *slot, l *life) {
	if s.row.IsBump {
		return
	}
	if s.Main <= c.mark {
		l.kept = c.newCandidate(s, s.row)
		if l.rival != nil {
			l.editDoubts().rival = nil
		}
	} else if !l.hasRowAfter {
		l.hasRowAfter = true
		// A row from the log takes its version from the very row that is in question.
		if s.isStored() {
			l.after = model.AnswerOf(s.row.Tombstone || s.row.Version > 1)
		}
	}
	name := l.stored.Name // so that one copy of it serves the keys too
	l.stored = stateOf(s.row)
	l.stored.Name = name
	l.leaveBase()
}

// noteRival takes in a stored row up to the mark that the db lacks.
func (c *checker) noteRival(s *slot) {
	row := s.copies[0]
	if i := slices.IndexFunc(s.copies, func(r *pages.Row) bool { return r.Leaf.IsRooted }); i >= 0 {
		row = s.copies[i]
	}
	if row.IsBump {
		return
	}
	isLiveInSource := slices.ContainsFunc(s.copies, func(r *pages.Row) bool {
		return r.Leaf.File != c.Own && r.Leaf.IsNewest && r.Leaf.LiveAt >= c.mark && !r.Leaf.HasDeadRowBy(r.Main)
	})
	l := c.lifeOf(row.Key).editDoubts()
	l.rival = &rival{c.newCandidate(s, row), stateOf(row), isLiveInSource}
	if l.writtenAt <= row.Main {
		l.writtenAt = 0
	}
	if c.isInBase(s) {
		l.inBase = &l.rival.key
	}
}

func (c *checker) isInBase(s *slot) bool { return c.base != nil && c.base.claim.Lists(s.copies) }

// checkKeysAtMark judges each key. known are the revisions whose writes the log or the pages all show.
func (c *checker) checkKeysAtMark(known model.Spans) error {
	hasLease, err := leaseIDsOf(c.DB.DB)
	if err != nil {
		return err
	}
	hasLease[0] = true
	var losses []Loss
	orphans := map[int64][]string{}
	shown := known
	if c.Logged.PutsAlone() {
		shown = known.Union(c.lonePuts.Revisions())
	}
	for l := range c.lives.All() {
		name := l.stored.Name
		if l.kept.isPut {
			losses = append(losses, c.checkKept(l, known)...)
		}
		if l.rival != nil && l.rival.isPut {
			losses = append(losses, c.checkRival(l, known, shown, hasLease[l.rival.key.Lease])...)
		}
		if l.hasUnconfirmedVersion {
			losses = append(losses, Loss{Kind: VersionUnknown, Keys: []string{name}})
		}
		if l.stored.Exists == model.Yes && l.stored.Lease != 0 && c.isOnLaterLease(l.stored) {
			losses = append(losses, Loss{Kind: HistoryBroken, Keys: []string{name}, Detail: fmt.Sprintf("key %s is on lease %x, which the log grants, and never gives it with that value", text.Word(name), l.stored.Lease)})
		}
		if l.stored.Exists == model.Yes && l.stored.Lease != 0 && !hasLease[l.stored.Lease] && !c.KeysOnly {
			orphans[l.stored.Lease] = append(orphans[l.stored.Lease], name)
		}
	}
	for lease, keys := range orphans {
		slices.Sort(keys)
		_, offset := c.lastRowOf(&c.lifeOf(keys[0]).stored)
		losses = append(losses, Loss{Kind: LeaseMissing, Keys: keys, Offset: offset, Detail: fmt.Sprintf("%x", lease)})
	}
	slices.SortStableFunc(losses, func(a, b Loss) int { return cmp.Compare(a.Keys[0], b.Keys[0]) })
	for _, loss := range losses {
		c.Add(loss)
	}
	c.checkGapsOfStaleLeaves(known)
	c.checkSwappedKeys()
	return nil
}

// isOnLaterLease reports a key on a lease whose whole life is in the log, though no entry puts it there with its value.
func (c *checker) isOnLaterLease(key model.Key) bool {
	changes := c.Logged.ChangesOf(pages.LeaseName(key.Lease))
	isNew := len(changes) > 0 && model.ServerChoseID(changes[0].Request) && changes[0].Request.GetLeaseGrant() != nil
	if !isNew || !c.joins(changes[0].Index) {
		return false
	}
	row := &pages.Row{Key: key.Name, KeyHash: model.HashKey(key.Name), Value: key.Value}
	return !c.Logged.attaches(row.KeyHash, key.Lease) || !c.Logged.mayHaveWritten(row)
}

// checkGapsOfStaleLeaves is for a db in which a dead row is back. Its leaf is stale, and may lack rows that it has since taken in from the next.
func (c *checker) checkGapsOfStaleLeaves(known model.Spans) {
	if len(c.revived) > 0 {
		c.addRevisions(RowsLost, c.Own.GapsAfter(c.revived.Union(nil)).Within(revisions(2, c.mark)).Without(known))
	}
}

// checkSwappedKeys is for a txn that names a key of which the db has no row. Its client had read
// that revision, so a row there whose key is one bit away is that key's. The txn then fails on the db.
func (c *checker) checkSwappedKeys() {
	for _, named := range c.Logged.swapped {
		if l := c.lives.Find(named.hash); (l != nil && l.stored.Modified != 0) || named.Revision > c.DB.Revision {
			continue
		}
		row := c.Own.FirstRowOf(named.Revision)
		if row == nil || c.Logged.Wrote(row) || c.lifeOf(row.Key).stored.Modified != row.Main {
			continue
		}
		if key := oneBitFrom(row.Key, named.hash); key != "" {
			detail := fmt.Sprintf("The db has key %s at revision %d, where entry %d expects %s", text.Word(row.Key), row.Main, named.Index, text.Word(key))
			c.Add(Loss{Kind: StateCopiesDiffer, Index: named.Index, Keys: []string{key, row.Key}, Offset: row.Offset, Detail: detail})
		}
	}
}

// oneBitFrom returns the key with a hash that differs from another in one bit, or "".
func oneBitFrom(key string, hash uint64) string {
	flipped := []byte(key)
	for bit := range 8 * len(flipped) {
		flipped[bit/8] ^= 1 << (bit % 8)
		if model.Hash(flipped) == hash {
			return string(flipped)
		}
		flipped[bit/8] = key[bit/8]
	}
	return ""
}

func (n *candidate) loss(l *life, kind Kind, detail string) []Loss {
	return []Loss{{Kind: kind, Revisions: revisions(n.revision, n.revision), Keys: []string{l.stored.Name}, Offset: n.offset, Detail: detail}}
}

// checkKept requires that a key which the db has at the mark was live there.
func (c *checker) checkKept(l *life, known model.Spans) []Loss {
	kept := &l.kept
	isVouchedFor := kept.inTree && kept.knownTo >= c.mark
	// A free page of a backup can be of a later time, with later writes and a later compaction.
	mayBeStrangers := isVouchedFor && !kept.omittedByTree && (l.rival == nil || !c.isOfThisHistory(l.rival))
	switch {
	case !kept.isLogged && !l.hasRowAfter && slices.Contains(l.swapped, kept.revision):
		return kept.loss(l, KeyBack, "the log replaces or deletes that very revision")
	case l.rival != nil && !mayBeStrangers:
		return kept.loss(l, KeyBack, fmt.Sprintf("a page has a later write of it, at revision %d", l.rival.revision))
	case kept.omittedByTree, kept.omittedByLeaf && (!mayBeStrangers || !l.hasRowAfter):
		return kept.loss(l, KeyBack, "a later page shows that a compaction had removed it")
	case isVouchedFor, l.after == model.Yes:
		return nil
	case kept.omittedByGap && known.Reach(kept.revision) < c.mark: // a stale leaf makes a gap too wide, but then the date may be wrong too
		return kept.loss(l, KeyMayBeGone, "")
	case l.isUnsure && c.whole.Reach(kept.knownTo) < c.mark, known.Reach(kept.knownTo) < c.mark:
		return kept.loss(l, KeyMayBeGone, "")
	}
	return nil
}

func (c *checker) isOfThisHistory(n *rival) bool {
	return n.inTree || c.BeginsEmpty() || ((n.isRooted || n.isLogged) && !c.mayMixHistories() && c.Member.Log != nil)
}

// checkRival requires that a key which the db lacks at the mark was gone by then. A delete
// leaves a revision with no row, so if all since the key's are shown, it is still there.
func (c *checker) checkRival(l *life, known, shown model.Spans, hasLease bool) []Loss {
	rival := l.rival
	mayBeDeleted := l.writtenAt != 0 || c.Logged.mayDelete(rival.key.Name, rival.key.Lease)
	hasEnded := !hasLease && !l.hasRowAfter
	// A stale leaf has too many rows, or ends too soon. It never lacks one in its middle.
	isOutranked := !rival.inTree && !rival.isLiveInSource && (rival.omittedByLeaf || (l.kept.inTree && l.kept.knownTo >= c.mark))
	switch {
	case shown.Reach(rival.knownTo) >= min(c.mark, c.loggedAfter) && !mayBeDeleted && !isOutranked:
		return rival.loss(l, KeyMissing, fmt.Sprintf("another page has it at revision %d", rival.revision))
	case rival.omittedByTree, rival.omittedByLeaf, rival.omittedByGap, known.Has(l.writtenAt), l.after == model.No, hasEnded:
		return nil
	}
	return rival.loss(l, KeyMayBeLost, "")
}

// leaseIDsOf returns those that can be read of a db, which may be nil.
func leaseIDsOf(db *snapdb.DB) (map[int64]bool, error) {
	ids := map[int64]bool{}
	if db == nil {
		return ids, nil
	}
	rows, _, err := pages.ReadBucket(db, snapdb.LeaseBucket)
	for _, row := range rows {
		ids[row.Lease().ID] = true
	}
	return ids, err
}
