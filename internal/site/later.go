package site

import (
	"bytes"
	"context"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube/audit"
	"github.com/etcdmend/etcdmend/internal/kube/survey"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Mark is a state, by its revision and its last row. That row tells one history from another.
type Mark struct {
	Revision int64
	Row      snapdb.Revision
	Key      []byte
}

// MarkOf returns the mark of a db, which may be damaged.
func MarkOf(db *datadir.Backend) (mark Mark, err error) {
	if mark.Revision = db.Revision; db.DB == nil {
		return mark, nil
	}
	var kv snapdb.KeyValue
	err = db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Backward: true, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if kv.Decode(item) != nil || kv.IsBump() {
			return nil
		}
		mark.Row, mark.Key = kv.Revision, bytes.Clone(kv.Key)
		return snapdb.ErrStop
	})
	return mark, err
}

// IsContradictedBy reports whether a db has another write in the place of the mark's row.
func (mark Mark) IsContradictedBy(db *datadir.Backend) (isOther bool, err error) {
	if db.DB == nil || mark.Key == nil || mark.Row.Main > db.Revision {
		return false, nil
	}
	isOther = mark.Row.Main > db.Compacted()
	first := snapdb.Revision{Main: mark.Row.Main, Sub: mark.Row.Sub}
	var kv snapdb.KeyValue
	err = db.DB.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, From: first.Key(), Damaged: func(*snapdb.PageError) { isOther = false }}, func(item *snapdb.Item) error {
		if kv.Decode(item) == nil && kv.Main == first.Main && kv.Sub == first.Sub {
			isOther = !bytes.Equal(kv.Key, mark.Key)
		}
		return snapdb.ErrStop
	})
	return isOther, err
}

// Later is what a member has after a mark.
type Later struct {
	// Own is the member's own mark. IsOtherHistory is set if it never was at the one asked about.
	Own            Mark
	IsOtherHistory bool
	// Writes counts the revisions. MayBeMore is set if the files no longer have them all.
	Writes    int64
	MayBeMore bool
	// Kinds counts the writes to each resource of Kubernetes.
	Kinds map[string]int64
	Story []*audit.Happening
}

func (l *local) countLater(ctx context.Context, mark Mark) (later *Later, err error) {
	m, err := l.open(ctx, true)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	db := m.Current().Backend
	later = &Later{Kinds: map[string]int64{}}
	if later.Own, err = MarkOf(db); err != nil {
		return nil, err
	}
	if later.IsOtherHistory, err = mark.IsContradictedBy(db); err != nil || later.IsOtherHistory {
		return later, err
	}
	hasUnapplied := m.Log != nil && m.Log.Last() > db.ConsistentIndex
	if db.Revision <= mark.Revision && !hasUnapplied {
		return later, nil
	}
	return later, later.count(m, mark.Revision)
}

func (later *Later) count(m *datadir.Member, after int64) error {
	prefixes, err := survey.FindPrefixes(m)
	if err != nil {
		return err
	}
	db := m.Current().Backend
	var last history.Event
	query, written := history.Query{StoredOnly: after >= db.Compacted()}, map[string]bool{}
	isLater := func(e *history.Event, _ clock.Interval) bool {
		return e.Revision > after || (e.Revision == 0 && e.Unapplied)
	}
	gaps, err := history.Run(m, query, func(e *history.Event) error {
		if !isLater(e, clock.Interval{}) {
			return nil
		}
		written[string(e.Key)] = true
		if e.Revision != last.Revision || (e.Revision == 0 && e.Index != last.Index) {
			later.Writes++
		}
		last = history.Event{Revision: e.Revision, Index: e.Index}
		if key, isObject := prefixes.Parse(string(e.Key)); isObject {
			later.Kinds[key.Resource]++
		}
		return nil
	})
	isDamaged := db.DB == nil || len(gaps.BadPages) > 0
	later.MayBeMore = isDamaged || (after < db.Compacted() && later.Writes < db.Revision-after)
	if err != nil {
		return err
	}
	query.Values, query.Match = true, func(key []byte) bool { return written[string(key)] }
	later.Story, err = storyOf(m, query, audit.SummaryOptions{Roots: prefixes.Roots, Compacted: db.Compacted(), Wanted: isLater})
	return err
}

func storyOf(m *datadir.Member, query history.Query, options audit.SummaryOptions) ([]*audit.Happening, error) {
	stamps, err := survey.Stamps(m, nil)
	if err != nil {
		return nil, err
	}
	options.Times = clock.New(stamps)
	summary := audit.NewSummary(options)
	defer summary.Close()
	_, err = history.Run(m, query, summary.Add)
	return summary.Happenings(), err
}
