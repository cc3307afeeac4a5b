package proof

import (
	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/pages"
)

// Kind is a way in which a db falls short of a proof.
type Kind int

// These leave a db [Unproved].
const (
	// TxnOpen is revisions whose txn may have had more rows than were found.
	TxnOpen Kind = iota
	// OutcomeOpen is revisions for which the log allows more than one reading.
	OutcomeOpen
	// KeyMayBeGone is a key from an old page, which may have been deleted since.
	KeyMayBeGone
	// KeyMayBeLost is a key on an old page that the db lacks, though nothing shows its deletion.
	KeyMayBeLost
	// VersionUnknown is a row from the log whose version no file confirms.
	VersionUnknown
	// CopiesDiffer is a row with two values, where nothing shows which is right.
	CopiesDiffer
	// ValueZeroed is a value with sectors of zeros, and no second copy.
	ValueZeroed
	// WritesUnlogged is stored revisions that no entry made.
	WritesUnlogged
	// StateUnknown is a small bucket of which no whole copy leads to the db.
	StateUnknown
	// StateCopiesDiffer is a lease, user, role or mark with two values, where nothing shows which is right.
	StateCopiesDiffer
	// RefusalUndone is entries that 3.4 may have refused, and that a replay on its db lets through.
	RefusalUndone
	// ReplayMayDiffer is an entry beyond the db that a start may judge otherwise than its client was told.
	ReplayMayDiffer
	// SequelContradicted is a moment that does not lead to what the files show of a later time.
	SequelContradicted
	// SourceUnconfirmed is a source that the db draws on, on the user's word.
	SourceUnconfirmed
	// SourceDisputes is a source of the same cluster that differs from the member on some rows, or in its revision.
	SourceDisputes
	// SourceMayBeAhead is [SourceAhead] for a source that is not confirmed.
	SourceMayBeAhead
	// RaiseUnknown is a restore that may have raised the revision, by an amount that no file shows.
	RaiseUnknown
	// BackupMayBeEmpty is a restored cluster with no write from before the restore.
	BackupMayBeEmpty
	// CopiedIn is a db that is a backup, which nothing ties to the log.
	CopiedIn
	// HashBroken is a copied backup whose hash does not match, as after a start of etcd too.
	HashBroken
	// FlaggedCorrupt is values whose only copy is in a db that etcd's own check may have found to differ from its peers'.
	FlaggedCorrupt
	// CommitUnknown is a db with no log, whose last commit may be lost.
	CommitUnknown
	// LogMissing, LogShort and LogTruncated are a log that may have had more acknowledged writes.
	LogMissing
	LogShort
	LogTruncated
	// SegmentMayBeLost is a log whose last segment is full.
	SegmentMayBeLost
	// SegmentEmptied is a segment that lost its bytes, and that a sole voter has since written on into.
	SegmentEmptied
	// VotersUnseen is a cluster whose other voters may have gone on without this member.
	VotersUnseen
	// VersionMayBeOld is a cluster version from before a forced snapshot that is lost.
	VersionMayBeOld
	// Unreadable is files that this build does not fully understand.
	Unreadable

	firstLossy
)

// These make it [Lossy].
const (
	// RowsLost is revisions that no page and no entry gives.
	RowsLost Kind = firstLossy + iota
	// RowsDropped is stored rows that the db lacks.
	RowsDropped
	// RowUnfounded is a row that no file has.
	RowUnfounded
	// RowDiffers is a row that is not what its entry wrote.
	RowDiffers
	// KeyMissing is a key that was live at the mark, and KeyBack one that was not.
	KeyMissing
	KeyBack
	// KeyLost is a write that the files name, but do not hold.
	KeyLost
	// KeyGuessed is a logged write that was put in without its outcome being known.
	KeyGuessed
	// HistoryBroken is rows that etcd cannot have left together.
	HistoryBroken
	// LeaseMissing is live keys on a lease that the db lacks.
	LeaseMissing
	// WriteMissing is an entry that must have written, and did not.
	WriteMissing
	// WriteUnfounded is an entry that cannot have made its revision.
	WriteUnfounded
	// AppliedTwice is entries that were applied on top of writes which the log does not account for.
	AppliedTwice
	// AppliedOnLoss is entries that were applied to incomplete data.
	AppliedOnLoss
	// EntryUndecided is an entry that releases judge differently.
	EntryUndecided
	// EntriesLost is entries that were not applied, as one before them is lost.
	EntriesLost
	// EntriesCut is entries that etcd cut off the log, and that a .broken file still has.
	EntriesCut
	// SegmentUnnamed is entries in a segment that kept its temporary name. Detail is the name that would join it to the log, if any does.
	SegmentUnnamed
	// EntriesReplaced is committed entries in whose place the log has others.
	EntriesReplaced
	// StateDiffers is a lease, user, role, alarm or mark that some file contradicts.
	StateDiffers
	// MemberDiffers is a member that the log and the snapshots contradict.
	MemberDiffers
	// VersionDiffers is the same for a cluster version or a storage version.
	VersionDiffers
	// StateLost is rows of a small bucket that are known to be missing or old.
	StateLost
	// RevisionLow is a revision below those that clients have seen.
	RevisionLow
	// RevisionDiffers is a replay of a repo that does not make the revisions which its savers saw.
	RevisionDiffers
	// MemberRemoved is a member that a source shows to be out of its cluster.
	MemberRemoved
	// BackupLost is a restored cluster that has lost what it was restored from.
	BackupLost
	// SourceAhead is a source with later writes.
	SourceAhead
	// OtherHistory is a db and a log that do not belong together.
	OtherHistory
	// HashWrong is a backup whose hash does not match.
	HashWrong
)

// Proof returns the best that a db with this kind of loss can be.
func (k Kind) Proof() Proof {
	if k < firstLossy {
		return Unproved
	}
	return Lossy
}

// Loss is one thing that is missing, contradicted or unknown. Only some fields suit each kind.
type Loss struct {
	Kind      Kind
	Revisions model.Spans
	// Index is the entry at fault, or the first of those up to LastIndex.
	Index, LastIndex uint64
	// Keys are those at stake.
	Keys []string
	// File is the source or the file concerned, and Offset the place in the db, or 0.
	File   string
	Offset int64
	// Detail completes the sentence of its kind. It is safe to print.
	Detail string
}

func revisions(first, last int64) model.Spans { return model.Spans{{First: first, Last: last}} }

// rowLoss is a loss that concerns one row.
func rowLoss(kind Kind, row *pages.Row) Loss {
	return Loss{Kind: kind, Revisions: revisions(row.Main, row.Main), Keys: []string{row.Key}, Offset: row.Offset}
}
