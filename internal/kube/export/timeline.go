package export

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
)

// Backup is the Source of what only a backup holds.
const Backup history.Source = "backup"

// change is a put or a delete of one object.
type change struct {
	key     string
	deletes bool
	value   []byte
	// revision is 0 where it is not known. Then at is the closest that is known.
	revision, at int64
	source       history.Source
	doubt        history.Doubt
	// logged is set for a change that the member's log holds.
	logged bool
}

// span is the revisions at which one db can be read in full.
type span struct{ oldest, newest int64 }

// timeline is the changes to the selected objects in all the files, oldest first.
//
// The files may leave a hole. Say that a backup ends at revision 100, the member is
// compacted at 300, and its log begins with revision 251. Then lost is 250: of the
// changes from 101 to 250, only those that the compaction kept are known.
type timeline struct {
	changes []change
	member  span
	backups []span
	// lost is the revision up to which the member's own files may lack changes.
	lost int64
	// unreadable is set when a db, or a part of one, could not be read.
	unreadable bool
}

func spanOf(m *datadir.Member) span {
	backend := m.Current().Backend
	return span{backend.Compacted(), backend.Revision}
}

func readTimeline(m *datadir.Member, backups []*datadir.Member, options Options) (*timeline, error) {
	t := &timeline{member: spanOf(m)}
	for _, backup := range backups {
		t.backups = append(t.backups, spanOf(backup))
		err := t.read(backup, options, func(c *change, _ *history.Event) { c.source = Backup })
		if err != nil {
			return nil, err
		}
	}
	hasWholeLog := m.Log != nil && m.Log.First() <= 1 && !m.Restored() && len(m.Log.Faults) == 0
	if !hasWholeLog {
		t.lost = t.member.oldest
		t.unreadable = t.unreadable || m.Current().Backend.DB == nil
	}
	err := t.read(m, options, func(c *change, event *history.Event) {
		c.logged = event.Index != 0
		if c.logged && event.Revision != 0 {
			t.lost = min(t.lost, event.Revision-1)
		}
		// Without a revision, the index still tells which backups came before.
		for i, backup := range backups {
			if event.Revision == 0 && event.Index > backup.Current().Backend.ConsistentIndex {
				c.at = max(c.at, t.backups[i].newest)
			}
		}
	})
	t.inferDeletes()
	slices.SortStableFunc(t.changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	return t, err
}

// read adds the changes in one member or backup, each after adjust has seen it.
func (t *timeline) read(m *datadir.Member, options Options, adjust func(*change, *history.Event)) error {
	query := history.Query{Match: options.selects, Values: true}
	if options.Prefix != "" {
		query.Range = entries.PrefixRange([]byte(options.Prefix))
	}
	var reached int64
	gaps, err := history.Run(m, query, func(event *history.Event) error {
		if event.KeepsValue {
			return nil
		}
		reached = max(reached, event.Revision)
		c := change{
			key: string(event.Key), deletes: event.Op == entries.DeleteOp,
			revision: event.Revision, at: cmp.Or(event.Revision, reached), source: event.Source, doubt: event.Doubt,
		}
		// Events and leases are most of a cluster's writes.
		if options.leavesOut(c.key) == "" {
			c.value = bytes.Clone(event.Value)
		}
		adjust(&c, event)
		t.changes = append(t.changes, c)
		return nil
	})
	damaged := len(gaps.BadPages) > 0 || gaps.BadRecords > 0 || m.Current().Backend.Err != nil
	t.unreadable = t.unreadable || damaged
	return err
}

// deleteUnseen is the doubt about an object that a backup has and the member has no trace of.
const deleteUnseen history.Doubt = "the files do not show when it was deleted"

// inferDeletes ends the objects of which the member has no trace. Compaction
// keeps whatever is alive, so they were deleted in the revisions that are lost.
func (t *timeline) inferDeletes() {
	last := map[string]change{}
	for _, c := range t.changes {
		if c.source != Backup || c.at >= last[c.key].at {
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
		if c.source == Backup && !c.deletes && c.at < t.lost {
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

func (o Options) selects(key []byte) bool {
	if o.Namespace != "" {
		return kube.InNamespace(key, o.Namespace)
	}
	_, isObject := kube.ParseKey(key)
	return isObject
}
