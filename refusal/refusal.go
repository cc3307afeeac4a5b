// Package refusal has the error for a change that was not made, or a file that was
// not written, and the codes that a program can branch on.
package refusal

import (
	"errors"
	"fmt"
)

// Error says why something was not written.
type Error struct {
	// Code keeps its meaning in every later release. The wording of Reason does not.
	Code   Code
	Reason string
	// Lines is set when Reason has several lines, and is already safe for a terminal.
	Lines bool
	// Runbook has shell commands that an operator can go on with, or is empty. It is
	// safe for a terminal.
	Runbook string
}

// Error returns the reason.
func (e *Error) Error() string { return e.Reason }

// New returns an *Error whose reason is formatted as by [fmt.Sprintf].
func New(code Code, format string, args ...any) error {
	return &Error{Code: code, Reason: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the refusal that err wraps, or "" if it wraps none.
func CodeOf(err error) Code {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Code
	}
	return ""
}

// Code is the kind of a refusal. Later releases may add codes.
type Code string

// Codes about the request and the disk.
const (
	// NotConfirmed is a plan that was shown, and not accepted.
	NotConfirmed Code = "not-confirmed"
	// NoSpace is a disk with too little room for the change, or for a temporary copy.
	NoSpace Code = "no-space"
	// OutputExists is an output file whose name is taken.
	OutputExists Code = "output-exists"
	// WriteFailed is a write that failed before anything that etcd reads was changed.
	WriteFailed Code = "write-failed"
	// ReadBackFailed is a result that was not as planned. A change to a data dir was undone, unless the reason says otherwise.
	ReadBackFailed Code = "read-back-failed"
	// HardLinked is a db with a second name, under which replacing it would ruin it.
	HardLinked Code = "hard-linked"
	// NotABackup is a member's own db, given in place of a backup.
	NotABackup Code = "not-a-backup"
)

// Codes about one member's files.
const (
	// NoWAL is a data dir without a WAL. etcd may keep it in another folder.
	NoWAL Code = "no-wal"
	// Damaged is damage that the change would make final, or that no repair can undo.
	Damaged Code = "damaged"
	// UnknownFormat is files from a release or a fork that this module does not know.
	UnknownFormat Code = "unknown-format"
	// V2Keys are keys of the v2 API that the change would have to drop.
	V2Keys Code = "v2-keys"
	// UnfitHost is an owner, a mode, a full disk, a folder or a setting that would stop or mislead etcd after the change too.
	UnfitHost Code = "unfit-host"
	// NeedsEtcd is an entry that only a running etcd can commit or apply.
	NeedsEtcd Code = "needs-etcd"
)

// Codes about the members together.
const (
	// MembersMissing is a change that every member needs, with some not given.
	MembersMissing Code = "members-missing"
	// ReportsNeeded is MembersMissing where the caller's word for the others is not enough.
	ReportsNeeded Code = "reports-needed"
	// DirsNeeded is MembersMissing where only the members' own data dirs will do.
	DirsNeeded Code = "dirs-needed"
	// MembersMismatch is data dirs of two clusters, one member twice, or members that
	// would get different changes.
	MembersMismatch Code = "members-mismatch"
	// Diverged is members whose logs, keys or users contradict each other.
	Diverged Code = "diverged"
	// CommitAtRisk is members of which a quorum lacks an entry that another has committed.
	CommitAtRisk Code = "commit-at-risk"
	// OtherCluster is a repo that belongs to another cluster.
	OtherCluster Code = "other-cluster"
	// BehindRepo is a member that has not come as far as the repo.
	BehindRepo Code = "behind-repo"
	// OtherEncryption is a repo that is encrypted where the saver is not, or the other way round.
	OtherEncryption Code = "other-encryption"
	// PeerRunning is a report that was made while its member ran.
	PeerRunning Code = "peer-running"
	// PeerDamaged is a report of a damaged member.
	PeerDamaged Code = "peer-damaged"
	// PeerBlocked is a report of a member that cannot get the same change.
	PeerBlocked Code = "peer-blocked"
	// PeerStale is a report that the member's own files show to be out of date.
	PeerStale Code = "peer-stale"
	// TooFarBehind is a member that lacks entries which the freshest log no longer has.
	TooFarBehind Code = "too-far-behind"
	// NoEffect is an edit that etcd would reject.
	NoEffect Code = "no-effect"
	// NotAMember is a name or an ID that the cluster has never had.
	NotAMember Code = "not-a-member"
	// NoQuorum is an edit for which too few voters are left.
	NoQuorum Code = "no-quorum"
	// HasQuorum is a removal that the cluster can still make by itself.
	HasQuorum Code = "has-quorum"
	// UnsafeRemoval is a removal after which the survivors could lose a write, or not elect a leader.
	UnsafeRemoval Code = "unsafe-removal"
)

// Codes about a restore and a restart.
const (
	// AddressesNeeded is a member whose name or peer URLs nothing gives.
	AddressesNeeded Code = "addresses-needed"
	// SourceUnclear is a choice of backups or members that are not of one history.
	SourceUnclear Code = "source-unclear"
	// OwnRestore is a distribution that has to restore etcd itself.
	OwnRestore Code = "own-restore"
	// OtherRelease is a host's etcd, or a target, that is not a release which the files are for.
	OtherRelease Code = "other-release"
	// Unsupervised is an etcd that could not be stopped through its supervisor.
	Unsupervised Code = "unsupervised"
	// NotStarted is an etcd that was left stopped, or that did not come to serve.
	NotStarted Code = "not-started"
)

// Codes about the journal.
const (
	// MovedOn is an undo after etcd has run on the changed files.
	MovedOn Code = "moved-on"
	// JournalIncomplete is an undo for which the journal has lost a file, or has no exact copy of one.
	JournalIncomplete Code = "journal-incomplete"
	// Unfinished is an interrupted change, which must be finished or undone first.
	Unfinished Code = "unfinished"
)

// Codes about a rebuilt db.
const (
	// Unproved is a result that nothing contradicts, and that the caller may accept.
	Unproved Code = "unproved"
	// UnprovedInCluster is such a result for a member of a cluster, where nobody may accept it.
	UnprovedInCluster Code = "unproved-in-cluster"
	// Lossy is a backup that would lack something, and that the caller may accept.
	Lossy Code = "lossy"
	// NeedsSource is missing data that a backup or another member may have.
	NeedsSource Code = "needs-source"
	// Disputed is a value that the db and another copy disagree on.
	Disputed Code = "disputed"
	// OutOfReach is a revision or index that the files cannot go back or forward to.
	OutOfReach Code = "out-of-reach"
)
