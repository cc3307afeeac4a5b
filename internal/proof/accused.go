package proof

import (
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/snapdb"
)

// etcd raises the alarm CORRUPT against a member whose keys differ from its peers'. A db that is to stand for
// the cluster must then have no value on that member's word alone. A backup or a repo may be of any member.

// findAccused returns the files that an alarm of their time, or of a later one, may be about.
// Whoever judges a member as it is reports the alarm itself.
func (c *checker) findAccused() map[*pages.File]bool {
	if !c.Newest && !c.Past && !c.KeysOnly {
		return nil
	}
	own := c.Member.Current().Backend
	alarms := slices.Concat(c.DB.Alarms, own.Alarms)
	for _, change := range c.Logged.Alarms {
		if change.Raises && change.Index > c.DB.ConsistentIndex {
			alarms = append(alarms, change.Alarm)
		}
	}
	for _, s := range c.Sources {
		if s.Standing != Foreign && s.Backend.Revision >= c.DB.Revision {
			alarms = append(alarms, s.Backend.Alarms...)
		}
	}
	accused := map[*pages.File]bool{}
	add := func(file *pages.File, db *datadir.Backend, owner snapdb.ID) {
		if slices.ContainsFunc(slices.Concat(alarms, db.Alarms), func(a snapdb.Alarm) bool { return a.MayAccuse(owner) }) {
			accused[file] = true
		}
	}
	add(c.Own, own, ownerOf(c.Member))
	for _, s := range c.admitted {
		add(s.File, s.Backend, ownerOf(s.member))
	}
	return accused
}

// ownerOf is 0 for files that do not say whose db they have. It may be called on nil.
func ownerOf(m *datadir.Member) snapdb.ID {
	if m == nil || m.IsFromRepo() {
		return 0
	}
	return m.ID()
}

// checkAccused is for a put that no log has. Two members that agree clear each other.
func (c *checker) checkAccused(s *slot) {
	var first snapdb.ID
	isAccused := false
	for _, stored := range s.copies {
		if !stored.Same(s.row) {
			continue
		}
		owner := ownerOf(c.Member)
		if source := c.sourceOf(stored); source != nil {
			owner = ownerOf(source.member)
		}
		if !c.accused[stored.Leaf.File] || (first != 0 && owner != 0 && owner != first) {
			return
		}
		first, isAccused = max(first, owner), true
	}
	if isAccused {
		c.Add(Loss{Kind: FlaggedCorrupt})
	}
}
