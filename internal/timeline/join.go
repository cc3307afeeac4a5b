// Package timeline joins the log with the rows of a db, to find which entry made each revision. [Place]
// does that for a whole db, and [Join] also fills the holes of a damaged one.
// Its result is a proposal, which package proof then checks.
package timeline

// An entry records neither whether it wrote nor the revision that it made. Three
// rules work that out, and each feeds the others until nothing changes:
//
//	pin       A stored row was made by the one logged put with its key and value.
//	          A compare that held names the revision of its key's previous write.
//	count     Between two pins the number of writes is known.
//	evaluate  Where a key's state is known, so is the outcome of a txn on it.
//
// Say that rows 10 and 13 are stored, and pin entries 50 and 54. Two of the
// entries 51 to 53 then wrote. If 52 compares a key with a revision that it no
// longer has, it failed, so 51 made revision 11 and 53 made 12.
//
// What the rules leave open is reported, and never passed off as known. One thing
// is assumed: a row that fits a logged put in key, value and place was made by
// that put, and not by the same request before the log began.
//
// Where the log and the rows contradict each other, as after writes that another
// log held, the rows are right and the log before that point is not used.

import (
	"sort"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Row is a put or a delete in the key bucket: a stored one, or one that the log gives.
type Row struct {
	snapdb.Revision
	Key string
	// Value is a hash.
	Value                   uint64
	Created, Version, Lease int64

	// KnownTo is the revision up to which every later write of a stored row's key is stored too.
	KnownTo int64
	// Omitted is set for a stored row that a newer page would have, were it still there.
	Omitted bool
	// PredatesLog is set for a stored row that was there before the first entry, as an old backup shows.
	PredatesLog bool

	// Number is the caller's, to find a stored row by.
	Number int

	// Logged is set for a row that the log gives.
	Logged *Logged
}

// NewRow returns a stored row.
func NewRow(stored *pages.Row) *Row {
	return &Row{Revision: stored.Revision, Key: stored.Key, Value: stored.Value, Created: stored.Created, Version: stored.Version, Lease: stored.Lease}
}

// Logged says where a row from the log comes from.
type Logged struct {
	// Index is the entry, and Path and Write the place of the write in its [model.Paths].
	Index       uint64
	Path, Write int
	// ValueOf is the earlier row whose value a put keeps, or nil.
	ValueOf *Row

	// revisions are those that the write may have.
	revisions model.Span
	// certain is set if the write surely ran, and its value and lease are known.
	certain bool
	// deletes is set for a delete that surely ended its key, though its place among the entry's rows may be open.
	deletes bool
	life    *life
	puts    int64 // in that life, with this one
}

// Bucket is what is left of a key bucket.
type Bucket struct {
	// Rows are in order. They may include rows that a compaction has removed.
	Rows []*Row
	// Mark is the revision to which the result is to be compacted.
	Mark int64
	// Holes are the revisions at which rows may be missing. The last is Endless.
	Holes model.Spans
	// Backend has the leases, auth and alarms at its consistent index. Its DB may be nil.
	Backend *datadir.Backend
	// RevisionKnown is set if the Backend's revision can be taken as that of its index.
	RevisionKnown bool
	// IsWhole is set if the rows are those of a db that is not known to be damaged.
	IsWhole bool
}

// Joined is a key bucket with its holes filled, as far as the log goes.
type Joined struct {
	// Rows are the live rows at the mark, its tombstones, and all later rows, in order.
	Rows []*Row
	// Unfilled is what is left of the holes.
	Unfilled model.Spans
	// Differing has the log's version of each stored row that is not the same.
	Differing map[*Row]*Row
	Doubts    []Doubt
	// Unversioned are the keys with a row whose version is a guess.
	Unversioned []string
	// MarkRefuted is set if the store had not reached the mark when it was asked to compact to it.
	MarkRefuted bool

	after   uint64
	entries []*joinEntry
	points  []model.Span
}

// Doubt is a key of which the Rows may be wrong.
type Doubt struct {
	Key    string
	Reason Reason
	// Revision is the lowest from which on that is so.
	Revision int64
}

// Reason is why a key is in doubt.
type Reason int

// The reasons.
const (
	// MayBeGone is a row from an old page, whose key may have been deleted since.
	MayBeGone Reason = iota
	// Unplaced is a logged write whose outcome, revision or version is not known.
	Unplaced
	// Lost is a write that the files name, but do not hold.
	Lost
)

// RevisionAt returns the store's revision after an entry, if that is known.
func (j *Joined) RevisionAt(index uint64) (revision int64, known bool) {
	if len(j.points) == 0 || index < j.after {
		return 0, false
	}
	point := j.points[sort.Search(len(j.entries), func(i int) bool { return j.entries[i].Index > index })]
	return point.First, point.First == point.Last
}

// Outcomes returns those of the entries up to an index whose revision is known.
func (j *Joined) Outcomes(upTo uint64) (outcomes []proof.Outcome) {
	for i, e := range j.entries {
		if after := j.points[i+1]; after.IsExact() && e.Index <= upTo {
			outcomes = append(outcomes, proof.Outcome{Index: e.Index, Revision: after.First, Wrote: e.wrote})
		}
	}
	return outcomes
}

// LastUnlogged returns the highest revision that may be older than the joined entries. It is Endless if there are none.
func (j *Joined) LastUnlogged() int64 {
	if len(j.points) == 0 {
		return model.Endless
	}
	return j.points[0].Last
}

// maxRounds bounds the work. Logs of Kubernetes settle in three.
const maxRounds = 10

// Join joins a bucket with the member's entries with after < index <= upTo, which must be unbroken.
func Join(m *datadir.Member, logged *proof.Logged, bucket *Bucket, after, upTo uint64) (*Joined, error) {
	j := newJoiner(m, bucket, after)
	if m.Log != nil {
		ledger, err := OpenLedger(m, logged, bucket.Backend, after)
		if err != nil {
			return nil, err
		}
		for request, err := range ledger.Follow(m.Log, after, upTo) {
			if err != nil {
				return nil, err
			}
			j.add(request)
		}
	}
	if db := bucket.Backend; bucket.RevisionKnown {
		j.end = proof.NamedRevision{Index: db.ConsistentIndex, Revision: db.Revision}
	}
	if bucket.Backend.ConsistentIndex <= upTo {
		j.findRaise(logged)
	}
	return j.solve().result(), nil
}

// solve applies the rules until they find nothing new, and returns the last walk.
func (j *joiner) solve() *walk {
	j.forgetOutcomes()
	if j.IsWhole && j.opening == 0 {
		j.findStart()
	}
	for range maxRounds {
		j.learned = false
		j.pinAndCount()
		j.ruleOutOverwrites()
		if walk := j.evaluate(true); !j.learned {
			return walk
		}
	}
	j.pinAndCount()
	return j.evaluate(false)
}
