package wal

// FaultKind names a way in which a log is unsound.
type FaultKind string

// The kinds of fault.
const (
	// Unreadable is a stretch of damaged bytes.
	Unreadable FaultKind = "unreadable"
	// Undecodable is a record with a good CRC that is not what its type says.
	Undecodable FaultKind = "undecodable"
	// BrokenChain is a segment whose leading CRC does not continue the one before.
	BrokenChain FaultKind = "broken-chain"
	// EmptySegment is a segment without a single record.
	EmptySegment FaultKind = "empty-segment"
	// NoHeader is another record in the place of a segment's leading CRC or its metadata.
	NoHeader FaultKind = "no-header"
	// SequenceGap is a segment whose number does not follow the one before.
	SequenceGap FaultKind = "sequence-gap"
	// OtherIdentity is a metadata record that differs from the first.
	OtherIdentity FaultKind = "other-identity"
	// IndexGap is a jump in the entries that no snapshot explains.
	IndexGap FaultKind = "index-gap"
	// Disorder is a term or commit that goes back, or a committed entry replaced.
	Disorder FaultKind = "disorder"
)

// Fault is one unsound place in a log.
type Fault struct {
	Kind FaultKind
	Position
	Size   int64
	Detail string

	// Damage and LooksTorn are those of the first record of an Unreadable stretch,
	// or of its first IOError. That one also has LostAt.
	Damage    Damage
	LooksTorn bool
	LostAt    int64
	// Written is set for a segment's last record if it looks torn, but its CRC shows that it was written whole.
	Written *Record
	// UnknownType is set for an Undecodable record of a type that etcd does not have.
	UnknownType bool
	// Wanted is set for a record of the wrong type in a segment's header: the type that belongs there.
	Wanted RecordType
	// Emptied is set for NoHeader if the segment lost all its bytes, and etcd then wrote on into it.
	Emptied bool

	// Before is the last entry before the fault, and After the first one behind
	// it, or 0 if there is none.
	Before, After uint64
	// Commit is the commit index that was known when the fault was reached.
	Commit uint64
	// Followed is set when whole records come after the fault.
	Followed bool
	// Doubtful is set when the term changes across the fault, so that what was
	// lost may have replaced the entries in (Commit, Before].
	Doubtful bool
}

// LosesRecords reports whether records are missing at the fault.
func (f *Fault) LosesRecords() bool {
	return f.Kind != OtherIdentity && f.Kind != Disorder && f.Kind != SequenceGap && f.Kind != NoHeader
}

// IsTorn reports whether the fault may be a last write that never finished.
func (f *Fault) IsTorn() bool { return f.LooksTorn && !f.Followed && f.Written == nil }
