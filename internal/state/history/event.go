package history

import "github.com/etcdmend/etcdmend/entries"

// Source says which files hold an event.
type Source string

// The sources.
const (
	DB   Source = "db"
	WAL  Source = "wal"
	Both Source = "both"
)

// Cause is the kind of write behind an event. Only the log has it.
type Cause string

// The causes. The log holds a lease's expiry as a revocation.
const (
	Direct      Cause = "direct"
	RangeDelete Cause = "range_delete"
	LeaseRevoke Cause = "lease_revoke"
)

// Doubt says why an event may not have happened.
type Doubt string

// The doubts.
const (
	Certain       Doubt = ""
	BranchUnknown Doubt = "the files do not show which branch ran"
	EffectUnknown Doubt = "the files do not show whether it took effect"
	KeyUnknown    Doubt = "the files do not show whether the key was there"
	MayBeDenied   Doubt = "the user may lack permission"
	MayBeRejected Doubt = "etcd may reject the request"
	Uncommitted   Doubt = "the entry is not known to be committed"
)

// Event is one put or delete of one key. It and its bytes are valid only during
// the call that receives it.
type Event struct {
	// Op is entries.PutOp or entries.DeleteOp.
	Op  entries.OpType
	Key []byte
	// End is set only for a delete of a range that may have had more keys than the files name. See [Query.Ranges].
	End []byte
	// Value is set for a put if the query asks for values, and Size in any case.
	Value []byte
	Size  int
	// KeepsValue is set for a put that leaves the value as it was. Only the db
	// repeats that value, so Value and Size are then empty.
	KeepsValue bool
	// Lease is the one that a put attaches or whose end deleted the key, or 0.
	Lease int64

	// Revision and Index are 0 where they are not known.
	Revision int64
	Index    uint64
	Source   Source
	// Applied is set when the db has taken the write in, even if a compaction
	// has since removed it, and Unapplied when it has not. Without a db to say,
	// neither is.
	Applied, Unapplied bool
	Doubt              Doubt
	// Inferred is set when the write was matched to its entry and revision by the
	// search below the compaction mark, where the db cannot check every step.
	Inferred bool

	// The rest is known only from the log. Branch is "success" or "failure" in a txn.
	User   []byte
	Cause  Cause
	Branch string
	// Replaces is the mod_revision that the txn required the key to have, or 0.
	Replaces int64
}

// Query selects keys. Its zero value selects all.
type Query struct {
	// Range, unless it is zero, bounds the keys.
	Range entries.KeyRange
	// Match, unless it is nil, narrows them further.
	Match func(key []byte) bool
	// Values asks for Event.Value.
	Values bool
	// Ranges asks for the events with an End.
	Ranges bool
	// Unmatched also lists, from the log, the writes that cannot be matched to a
	// revision. The db may list the same again.
	Unmatched bool
	// StoredOnly takes applied writes from the db alone, which is far faster, and enough for the latest state.
	StoredOnly bool
}

func (q *Query) unbounded() bool { return len(q.Range.Key) == 0 && len(q.Range.End) == 0 }

func (q *Query) selects(key []byte) bool {
	return (q.unbounded() || q.Range.Contains(key)) && (q.Match == nil || q.Match(key))
}

// touches reports whether a key or range may hold a selected key.
func (q *Query) touches(r entries.KeyRange) bool {
	if len(r.End) == 0 {
		return q.selects(r.Key)
	}
	return q.unbounded() || q.Range.Overlaps(r)
}
