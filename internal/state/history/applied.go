package history

import (
	"iter"
	"math"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// merger walks the backend's revisions and the applied entries side by side,
// so that a write which both files hold is listed once.
//
// Say that entries 5, 6 and 7 made revisions 2, 3 and 4, and a compaction has left
// only row 4. On reaching that row, the merger lists entries 5 and 6 from the log,
// and then the row with entry 7's index and user. An entry whose revision is not
// known cannot be paired, so its write may be listed twice; the Gaps say so.
type merger struct {
	*listing
	keys     *model.Keys
	outcomes []timeline.Outcome // those still ahead
	next     func() (*wal.Entry, error, bool)
	entry    entries.Entry
	// reached is the last revision that the entries behind are known to have made.
	reached int64

	// The revision being read from the backend, its selected changes, and their bytes.
	revision int64
	stored   []Event
	arena    []byte
}

// applied lists everything up to the backend's consistent index.
func (t *listing) applied() error {
	if t.backend.DB == nil {
		return nil
	}
	m := &merger{listing: t, keys: model.NewKeys(false)}
	t.lostUpTo = t.backend.Compacted()
	if log := t.member.Log; log != nil && !t.query.StoredOnly {
		after, err := m.lineUp()
		if err != nil {
			return err
		}
		next, stop := iter.Pull2(log.Entries(after+1, t.backend.ConsistentIndex))
		defer stop()
		m.next = next
	}
	var kv snapdb.KeyValue
	badPage := func(err *snapdb.PageError) { t.gaps.BadPages = append(t.gaps.BadPages, err) }
	err := t.backend.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: badPage}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil {
			t.gaps.BadRecords++
			return nil
		}
		return m.add(&kv)
	})
	if err != nil {
		return err
	}
	if err := m.finishRevision(); err != nil {
		return err
	}
	m.revision = math.MaxInt64
	return m.finishRevision()
}

// lineUp finds the outcomes, and returns the index after which they start.
func (m *merger) lineUp() (after uint64, err error) {
	placed, err := m.place()
	if err != nil {
		return 0, err
	}
	m.outcomes = placed.Outcomes
	// Entries ahead of a gap in the log cannot be lined up, but may be all that
	// is left of compacted writes.
	for raw, err := range m.member.Log.Entries(0, placed.After) {
		if err == nil {
			err = m.replay(raw, &timeline.Outcome{Outcome: proof.Outcome{Index: raw.Index, Wrote: model.Maybe}, Path: timeline.NoPath})
		}
		if err != nil {
			return 0, err
		}
	}
	fromBirth := placed.After == 0 && !m.member.Restored()
	m.keys = model.NewKeys(fromBirth)
	m.reached = placed.Opening
	switch {
	case fromBirth:
		m.lostUpTo = 0
	case placed.Opening != 0:
		m.lostUpTo = min(m.lostUpTo, placed.Opening)
	}
	return placed.After, nil
}

func (m *merger) add(kv *snapdb.KeyValue) error {
	if kv.Main != m.revision {
		if err := m.finishRevision(); err != nil {
			return err
		}
		m.revision = kv.Main
	}
	if kv.IsBump() || !m.query.selects(kv.Key) {
		return nil
	}
	event := Event{
		Op: entries.PutOp, Key: m.keep(kv.Key), Value: m.keep(kv.Value), Size: len(kv.Value), Lease: kv.Lease,
		Revision: kv.Main, Source: DB, Applied: true,
	}
	if kv.Tombstone {
		event.Op, event.Value = entries.DeleteOp, nil
	}
	m.stored = append(m.stored, event)
	return nil
}

func (m *merger) keep(data []byte) []byte {
	m.arena = append(m.arena, data...)
	return m.arena[len(m.arena)-len(data) : len(m.arena) : len(m.arena)]
}

// finishRevision lists the entries up to the current revision, and then what
// they leave unexplained of it. An entry of unknown revision goes as early as it
// can: what a compaction leaves of a key is its last write.
func (m *merger) finishRevision() error {
	buffer := m.stored[:0]
	for len(m.outcomes) > 0 && m.reached < m.revision && m.outcomes[0].Revision <= m.revision {
		o := &m.outcomes[0]
		if err := m.step(o); err != nil {
			return err
		}
		m.outcomes = m.outcomes[1:]
		m.reached = max(m.reached, o.Revision)
	}
	for _, event := range m.stored {
		if err := m.emit(event); err != nil {
			return err
		}
	}
	m.stored = buffer
	m.arena = m.arena[:0]
	return nil
}

func (m *merger) step(o *timeline.Outcome) error {
	inFull := isPlaced(o) && o.Revision == m.revision && o.Revision > m.backend.Compacted()
	if inFull {
		m.keys.Forget() // no longer kept up
	}
	wroteNothing := o.Wrote == model.No
	noneSelected := inFull && len(m.stored) == 0
	if wroteNothing || noneSelected {
		return nil
	}
	for {
		raw, err, ok := m.next()
		switch {
		case err != nil:
			return err
		case !ok:
			return wal.ErrChanged
		case raw.Index == o.Index:
			return m.replay(raw, o)
		}
	}
}

// replay lists the events of one applied entry.
func (m *merger) replay(raw *wal.Entry, o *timeline.Outcome) error {
	m.entry.Decode(raw)
	if !m.concerns(&m.entry) {
		return nil
	}
	if !isPlaced(o) && m.reached >= m.backend.Compacted() && !m.query.Unmatched { // whatever it did is in the backend
		m.unmatched.add(o.Index)
		return nil
	}
	p := performer{listing: m.listing, keys: m.keys, changed: o.Wrote == model.Yes}
	p.template = Event{Index: o.Index, Source: WAL, Applied: true, Inferred: isPlaced(o) && o.Revision <= m.backend.Compacted(), User: m.entry.User}
	if p.changed {
		p.template.Revision = o.Revision
	} else {
		p.template.Doubt = EffectUnknown
	}
	paths, followed := model.Paths(&m.entry)
	paths = openPaths(o, paths)
	if !isPlaced(o) {
		m.unplaced.add(o.Index)
	} else if o.Revision == m.revision {
		p.stored = m.stored
		defer func() { m.stored = p.stored }()
		if o.Revision > m.backend.Compacted() {
			return p.annotate(paths)
		}
	}
	if !followed {
		m.unfollowed.add(o.Index)
		m.keys.Forget()
	}
	return p.perform(paths)
}

// concerns reports whether an entry can write to a selected key.
func (t *listing) concerns(e *entries.Entry) bool {
	found := e.Kind == entries.LeaseRevoke
	e.Ops(func(op entries.Op) {
		writes := op.Type == entries.PutOp || op.Type == entries.DeleteOp
		found = found || (writes && t.query.touches(op.KeyRange))
	})
	return found
}
