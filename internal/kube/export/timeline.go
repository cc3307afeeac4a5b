package export

import (
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/snapdb"
)

// change is a put or a delete of one object.
type change struct {
	key   string
	value disk.Slot
	// revision is 0 where it is not known. Then at is the closest that is known.
	revision, at int64
	// index and replaces are as in a history.Event.
	index    uint64
	replaces int64
	source   history.Source
	doubt    history.Doubt
	age      Age
	// logged is set for a change that the member's log holds.
	deletes, logged bool
}

// isElsewhere reports a change that is not from the member's db or log.
func (c *change) isElsewhere() bool { return c.source == history.Backup || c.source == FreePage }

// span is the revisions at which one db can be read in full.
type span struct{ oldest, newest int64 }

// query is what to export, and from when.
type query struct {
	Options
	clock.Moment
	Keys *object.Keys
}

// timeline is the changes to the selected objects in all the files, oldest first.
//
// The files may leave a hole. Say that a backup ends at revision 100, the member is
// compacted at 300, and its log begins with revision 251. Then lost is 250: of the
// changes from 101 to 250, only those that the compaction kept are known.
type timeline struct {
	query
	changes []change
	// present has the watched objects that exist now, by key. endsEarly is set if changes stops short of now.
	present   map[string]*change
	endsEarly bool
	values    disk.Shelf
	// err is the first failure to read a value back.
	err error

	member span
	// reached is the highest revision in the member's db and log.
	reached    int64
	backups    []span
	hasBackups bool
	// lost is the revision up to which the member's own files may lack changes.
	lost int64
	// unreadable is set when a db, or a part of one, could not be read.
	unreadable bool
}

func spanOf(m *datadir.Member) span {
	backend := m.Current().Backend
	return span{backend.Compacted(), backend.Revision}
}

// readTimeline also reads the free pages of a db, unless that is nil. The caller closes the timeline, also after an error.
func readTimeline(m *datadir.Member, backups []*datadir.Member, q query, freePagesOf *snapdb.DB) (*timeline, error) {
	t := &timeline{query: q, member: spanOf(m), hasBackups: len(backups) > 0}
	for _, backup := range backups {
		if err := t.read(backup, func(c *change, event *history.Event) bool {
			c.source, c.logged = history.Backup, event.Index != 0 && history.Overlaps(backup, m)
			return true
		}); err != nil {
			return t, err
		}
		t.backups = append(t.backups, span{spanOf(backup).oldest, t.reached})
	}
	hasWholeLog := m.Log != nil && m.Log.First() <= 1 && !m.Restored() && len(m.Log.Faults) == 0
	if !hasWholeLog {
		t.lost = t.member.oldest
		t.unreadable = t.unreadable || m.Current().Backend.DB == nil
	}
	for i, backup := range backups {
		if history.Overlaps(backup, m) && !areStrangers(m.Current().Backend.Roster, backup.Current().Backend.Roster) {
			t.lost = min(t.lost, t.backups[i].newest)
		}
	}
	err := t.read(m, func(c *change, event *history.Event) bool {
		c.logged = event.Index != 0
		if c.logged && event.Revision != 0 {
			t.lost = min(t.lost, event.Revision-1)
		}
		// Without a revision, the index still tells which backups came before.
		for i, backup := range backups {
			if event.Revision == 0 && event.Index > history.Reach(backup) {
				c.at = max(c.at, t.backups[i].newest)
			}
		}
		return !slices.ContainsFunc(backups, func(backup *datadir.Member) bool { return event.IsBetterIn(backup, m) })
	})
	if err == nil && freePagesOf != nil {
		err = t.addFreePages(freePagesOf)
	}
	t.inferDeletes()
	slices.SortStableFunc(t.changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return t, err
}

// read adds the changes in one member or backup, if adjust keeps them.
func (t *timeline) read(m *datadir.Member, adjust func(*change, *history.Event) bool) error {
	wanted := history.Query{Match: func(key []byte) bool { return t.selects(string(key)) || t.isWatched(string(key)) }, Values: true}
	// For the present, only each object's last change matters.
	wanted.StoredOnly = t.Revision == 0 && t.Index == 0 && !t.BeforeDelete && !t.hasBackups
	places := map[string]int{}
	t.present = map[string]*change{}
	var reached int64
	gaps, err := history.Run(m, wanted, func(event *history.Event) (err error) {
		if event.KeepsValue {
			return nil
		}
		reached = max(reached, event.Revision)
		c := change{
			key: string(event.Key), deletes: event.Op == entries.DeleteOp, index: event.Index, replaces: event.Replaces,
			revision: event.Revision, at: cmp.Or(event.Revision, reached), source: event.Source, doubt: event.Doubt,
		}
		// Events and leases are most of a cluster's writes.
		if t.leavesOut(c.key) == "" {
			c.value, err = t.values.Put(event.Value)
		}
		switch place, isKnown := places[c.key]; {
		case !adjust(&c, event) || !t.selects(c.key):
		case isKnown:
			c.key = t.changes[place].key
			t.changes[place] = c
		default:
			if wanted.StoredOnly {
				places[c.key] = len(t.changes)
			}
			t.changes = append(t.changes, c)
		}
		if c.deletes {
			delete(t.present, c.key)
		} else if t.isWatched(c.key) {
			t.present[c.key] = new(c)
		}
		return err
	})
	t.reached = gaps.Reached
	damaged := len(gaps.BadPages) > 0 || gaps.BadRecords > 0 || m.Current().Backend.Err != nil
	t.unreadable = t.unreadable || damaged
	return err
}

// deleteUnseen is the doubt about an object that a backup has and the member has no trace of.
const deleteUnseen history.Doubt = "the files do not show when it was deleted"

// inferDeletes ends the objects of which the member has no trace. Compaction
// keeps whatever is alive, so they were deleted in the revisions that are lost.
func (t *timeline) inferDeletes() {
	last := map[string]*change{}
	for i := range t.changes {
		if c := &t.changes[i]; last[c.key] == nil || !c.isElsewhere() || c.at >= last[c.key].at {
			last[c.key] = c
		}
	}
	// They go after the backups' changes, and ahead of all that the log holds.
	place, latest := len(t.changes), t.lost
	if first := slices.IndexFunc(t.changes, func(c change) bool { return c.logged }); first >= 0 {
		place, latest = first, min(latest, t.changes[first].at)
	}
	var deletes []change
	for key, c := range last {
		wasAliveInTheHole := c.at < t.lost || c.source == FreePage
		if c.isElsewhere() && !c.deletes && wasAliveInTheHole {
			deletes = append(deletes, change{key: key, deletes: true, at: max(latest, c.at), doubt: deleteUnseen})
		}
	}
	t.changes = slices.Insert(t.changes, place, deletes...)
}

// bridged reports whether a backup shows all that existed at a revision that
// the member has compacted, or all that existed where the member's log takes over.
func (t *timeline) bridged(revision int64) bool {
	return t.lost == 0 || slices.ContainsFunc(t.backups, func(backup span) bool {
		return backup.oldest <= revision && backup.newest >= min(revision, t.lost)
	})
}

// selects takes every kind of a namespace, since the Namespace itself tells of the deletion.
func (o Options) selects(key string) bool {
	if len(o.Namespaces) > 0 {
		o.Kinds = nil
	}
	return o.Has(key)
}

func (t *timeline) decode(c *change) (*object.Object, error) {
	value, err := t.values.Get(c.value)
	if err != nil {
		t.err = cmp.Or(t.err, err)
		return nil, err
	}
	return t.Keys.Decode([]byte(c.key), value)
}

// close may be called on nil.
func (t *timeline) close() error {
	if t == nil {
		return nil
	}
	return t.values.Close()
}
