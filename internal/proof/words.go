package proof

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdmend/etcdmend/internal/model"
	"github.com/etcdmend/etcdmend/internal/text"
)

// sentences word each kind of loss. The fields of the loss stand in braces.
var sentences = map[Kind]string{
	TxnOpen:            "A txn may have made more writes than were found, as no page is left that shows where it ends: {revisions}.",
	OutcomeOpen:        "The log does not show which of its entries made {revisions}, and no page has all of those rows.",
	KeyMayBeGone:       "Some keys, such as {key}, come from old pages or an old backup, and the log does not go back far enough to show that they were not deleted since.",
	KeyMayBeLost:       "Old pages have keys that the result lacks, such as {key}, and no file shows that they were deleted.",
	VersionUnknown:     "Some keys, such as {key}, have their value from the log, and no file confirms their version.",
	CopiesDiffer:       "A value may be damaged: the copies of {revisions} of key {key} differ, and nothing shows which is right.",
	ValueZeroed:        "A value may be damaged: {revisions} of key {key} has whole sectors of zeros, and there is no second copy.",
	WritesUnlogged:     "The db has {revisions}, which no entry of the log made. That happens when etcd has run with another WAL, or the db is from another data dir.",
	StateUnknown:       "No file shows all {detail} as they were at that point. Some may be lost, be back after their end, or be of another time.",
	StateCopiesDiffer:  "{detail}. Nothing shows which of the two is right.",
	RefusalUndone:      "etcd 3.4 may have refused {entries}, for an alarm, a missing lease or auth. Its db can already have later changes to those, so a replay lets the write through. At stake: {detail}.",
	ReplayMayDiffer:    "The outcome of entry {index} is not certain: {detail}. The db does not have it yet, so a start may not do what its client was told.",
	SequelContradicted: "The state after this moment is in doubt, and the cause may be older than the moment. {detail}",
	SourceUnconfirmed:  "The result draws on {file}, but {detail}.",
	SourceDisputes:     "{file} is of this cluster, but differs from the db {detail}, so these may be wrong. The db's are kept.",
	SourceMayBeAhead:   "{file} {detail}. If it is of this cluster, recover from that instead.",
	RaiseUnknown:       "The revision may have been raised with no entry, as a restore does. No file shows from where or by how much, which leaves {revisions} open.",
	BackupMayBeEmpty:   "The cluster was restored from a backup, but the db has no write from before the restore. Unless the backup was empty, any revisions from 2 on are lost.",
	CopiedIn:           "The db is a backup that was copied into place, and the log has no write to show that it is of this cluster's history.",
	HashBroken:         "The db is a backup that was copied into place, and its SHA-256 does not match, so any value in it may be wrong.",
	FlaggedCorrupt:     "etcd has raised the alarm CORRUPT, which may be about the only db that has some values, so those may be wrong. Another member's files would show that.",
	CommitUnknown:      "The db's root is lost, so it was read through the newest one that is left. With no log, nothing shows that this was its last commit.",
	LogMissing:         "There is no WAL, so any write after index {index} is not in this: any {revisions}. If the WAL is kept elsewhere, name its folder.",
	LogShort:           "The log ends at entry {index}, before the db does. It may have had later writes: any {revisions}.",
	LogTruncated:       "The last WAL segment ends in the middle of a record, after entry {index}. A crash leaves zeros there, so the file was cut, and may have had later writes: any {revisions}.",
	SegmentEmptied:     "A WAL segment was emptied, and etcd went on without it. Any writes that it had after entry {index} are lost.",
	SegmentMayBeLost:   "The last WAL segment is full, so etcd began another after entry {index}, unless it stopped just there. That may have had later writes: any {revisions}.",
	VotersUnseen:       "The other voters may have gone on without this member, with any {revisions}. It takes the logs of {detail} to show that they did not.",
	VersionMayBeOld:    "The result is marked for etcd {detail}, but a downgrade may have lowered that since. The keys are not in doubt.",
	Unreadable:         "The member may hold more than could be read, as {detail}.",

	RowsLost:        "Lost: {revisions}. Keys may be missing, may have old values, or may be back though they were deleted.",
	RowsDropped:     "The files have writes that the result lacks, such as {revisions} of key {key}.",
	RowUnfounded:    "No file has {revisions} of key {key}, and no entry is shown to have written it.",
	RowDiffers:      "The db has another {detail} for {revisions} of key {key} than entry {index} gives it.",
	KeyMissing:      "Key {key} is missing, though {detail}, and nothing has deleted it.",
	KeyBack:         "Key {key} is there as of {revisions}, though {detail}.",
	KeyLost:         "The files name writes that they do not hold, such as one of key {key}.",
	KeyGuessed:      "Some keys have their value from the log, which does not show whether the write ran, or its revision and version.",
	HistoryBroken:   "The rows do not fit together: {detail}.",
	LeaseMissing:    "Lease {detail} is missing, so its keys will never expire, such as {key}.",
	WriteMissing:    "The db counts entry {index} as applied, but has no revision that matches its write.",
	WriteUnfounded:  "Entry {index} cannot have made {revisions}, as the db has it.",
	AppliedTwice:    "The db has writes that the log does not account for, so the entries from {index} on may have been applied twice.",
	AppliedOnLoss:   "The entries from {index} on were applied to incomplete data, so their writes may be missing, or have other revisions.",
	EntryUndecided:  "Entry {index} may have run, or not: {detail}.",
	EntriesLost:     "{detail}, so {entries} could not be applied.",
	EntriesCut:      "etcd cut its log at a damaged record and went on without {entries}, which may have been acknowledged. What is left of those is in {file}.",
	SegmentUnnamed:  "{file} is a WAL segment under a temporary name. etcd does not read it, so it goes on without {entries}, which may have been acknowledged.",
	EntriesReplaced: "{file} is a snapshot of another entry {index} than the log has. So the member has gone back in time, and lost what it had then written in any {revisions}.",
	StateDiffers:    "{detail}.",
	MemberDiffers:   "{detail}.",
	VersionDiffers:  "{detail}.",
	StateLost:       "{detail}.",
	RevisionLow:     "The log names {revisions}, which the db never reaches. Its last writes are lost, or the revision was raised with no entry.",
	RevisionDiffers: "A member {detail}. So it decides some writes otherwise than etcd did. A db was damaged or edited, or the members have diverged.",
	MemberRemoved:   "{file} shows that this member was removed from the cluster, so etcd would stop at once.",
	BackupLost:      "Lost with the backup that the cluster was restored from: any revisions from 2 on.",
	SourceAhead:     "{file} {detail}. Recover from that instead.",
	OtherHistory:    "The db and the log are of different histories: {detail}.",
	HashWrong:       "The backup's SHA-256 does not match, and does not say where the damage is, so any value in it may be wrong.",
}

// isSaidOnce reports whether one sentence stands for all losses of the kind.
func (k Kind) isSaidOnce() bool {
	return slices.Contains([]Kind{
		TxnOpen, OutcomeOpen, KeyMayBeGone, KeyMayBeLost, VersionUnknown, RaiseUnknown, RowsLost, RowsDropped, RowUnfounded, KeyLost, KeyGuessed,
		WriteUnfounded, AppliedTwice, AppliedOnLoss, RevisionLow, RevisionDiffers, SequelContradicted,
	}, k)
}

func (l *Loss) saysTheSameAs(other *Loss) bool {
	isSameKey := len(l.Keys) == 0 || len(other.Keys) == 0 || l.Keys[0] == other.Keys[0]
	return isSameKey && l.Index == other.Index && l.File == other.File && l.Detail == other.Detail
}

// String returns the loss as a sentence or two.
func (l Loss) String() string {
	var key string
	if len(l.Keys) > 0 {
		key = l.Keys[0]
	}
	return strings.NewReplacer(
		"{revisions}", l.describeRevisions(), "{key}", text.Word(key), "{file}", l.File, "{detail}", l.Detail,
		"{index}", strconv.FormatUint(l.Index, 10), "{entries}", text.Span("entry", l.Index, max(l.Index, l.LastIndex)),
	).Replace(sentences[l.Kind])
}

func (l Loss) describeRevisions() string {
	// A db that has lost its branches has an open txn for each leaf.
	const shownOpen = 10
	var parts []string
	for i, span := range l.Revisions {
		switch {
		case l.Kind == TxnOpen && i == shownOpen:
			rest := l.Revisions[i:]
			return fmt.Sprintf("%s, and %d more places up to revision %d", strings.Join(parts, ", "), len(rest), rest[len(rest)-1].Last)
		case span.Last == model.Endless && l.Kind == RowsLost:
			parts = append(parts, fmt.Sprintf("any revisions from %d on", span.First))
		case span.Last == model.Endless:
			parts = append(parts, fmt.Sprintf("revisions from %d on", span.First))
		default:
			parts = append(parts, text.Span("revision", span.First, span.Last))
		}
	}
	return strings.Join(parts, ", ")
}

// Sentences words each loss.
func (v *Verdict) Sentences() []string {
	lines := make([]string, len(v.Losses))
	for i, loss := range v.Losses {
		lines[i] = loss.String()
	}
	return lines
}
