// Package history merges the backend and the log into one timeline of puts and
// deletes. The timeline has three stretches:
//
//	compacted  the log has the requests, and package timeline says how each came out
//	stored     the backend has every change, and the log adds who made it and how
//	unapplied  the log has the requests, which are evaluated from the backend's state
//
// What the files cannot settle is marked with a Doubt, or named in the Gaps.
package history

import (
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Gaps is what a timeline may lack. Damage to the log is in the member's Log.Faults.
type Gaps struct {
	// Notes are sentences for the user, which hold no bytes of the data.
	Notes []string
	// BadPages and BadRecords are the parts of the backend that were passed over.
	BadPages   []*snapdb.PageError
	BadRecords int
	// Reached is the highest revision that the timeline is known to cover.
	Reached int64
}

// Run calls visit for each event on the selected keys, oldest first. An error
// from visit ends it, and is returned.
func Run(m *datadir.Member, query Query, visit func(*Event) error) (Gaps, error) {
	t := &listing{member: m, backend: m.Current().Backend, query: query, visit: visit}
	t.gaps.Reached = t.backend.Revision
	err := t.applied()
	if err == nil && m.Log != nil {
		err = t.unapplied()
	}
	t.explainGaps()
	return t.gaps, err
}

// listing is one run.
type listing struct {
	member  *datadir.Member
	backend *datadir.Backend
	query   Query
	visit   func(*Event) error
	event   Event // reused for every call of visit
	gaps    Gaps

	// lostUpTo is the revision up to which compacted changes are in no file.
	lostUpTo int64
	// unplaced and unmatched are the applied entries whose revision is not known,
	// below the compaction and above it.
	unplaced, unmatched tally
	// unnamed are the entries that may have deleted keys that no file names, and
	// unfollowed those that cannot be followed.
	unnamed, unfollowed tally
}

func (t *listing) emit(event Event) error {
	t.event = event
	if !t.query.Values {
		t.event.Value = nil
	}
	return t.visit(&t.event)
}

// tally counts entries, which come in order.
type tally struct {
	count       int
	first, last uint64
}

func (t *tally) add(index uint64) {
	if t.count == 0 {
		t.first = index
	}
	if index != t.last {
		t.count++
		t.last = index
	}
}

func (t tally) String() string {
	if t.count == 1 {
		return text.Span("entry", t.first, t.last)
	}
	return fmt.Sprintf("%d entries from %d to %d", t.count, t.first, t.last)
}

func (t *listing) explainGaps() {
	note := func(applies bool, format string, args ...any) {
		if applies {
			t.gaps.Notes = append(t.gaps.Notes, fmt.Sprintf(format, args...))
		}
	}
	log := t.member.Log
	note(log == nil, "there is no WAL, so users, causes and writes not yet applied are not shown")
	note(t.backend.DB == nil, "there is no readable db, so outcomes are worked out from the log alone")
	if t.backend.DB == nil && log != nil {
		note(log.First() > 1 || t.member.Restored(), "the log does not reach back to the cluster's start, so earlier changes are missing")
	}
	note(t.lostUpTo > 0, "compaction has removed changes up to revision %d; of those, only a key's last put may be left", t.lostUpTo)
	note(t.unplaced.count > 0, "the revision of %s is not known, so such a write may be listed again from the db", t.unplaced)
	note(t.unmatched.count > 0, "%s could not be matched to a revision, so a change may be listed without its index and user; `wal entries` has the requests", t.unmatched)
	note(t.unnamed.count > 0, "by range or by lease, %s may have deleted further keys that the files do not name", t.unnamed)
	note(t.unfollowed.count > 0, "the writes of %s cannot be followed", t.unfollowed)
}
