package downgrade

import "github.com/etcdmend/etcdmend/verify"

// The findings of this package, beside those of package verify.
const (
	VersionEntry     verify.ID = "version.entry"
	VersionSnapshot  verify.ID = "version.snapshot"
	VersionBackend   verify.ID = "version.backend"
	VersionStorage   verify.ID = "version.storage"
	VersionFlag      verify.ID = "version.downgrade-flag"
	VersionUndecided verify.ID = "version.undecided"
	VersionSkipped   verify.ID = "version.skips-minor"
	VersionUnknown   verify.ID = "version.unknown-patch"
	VersionPatches   verify.ID = "version.other-patches"

	VersionTooOld verify.ID = "version.below-3"

	FlagUnknown          verify.ID = "flag.unknown"
	FlagBadValue         verify.ID = "flag.bad-value"
	FlagConflict         verify.ID = "flag.conflict"
	FlagInvalid          verify.ID = "flag.invalid"
	FlagPeerURL          verify.ID = "flag.peer-url"
	FlagQuota            verify.ID = "flag.quota"
	FlagProbe            verify.ID = "flag.probe"
	FlagIgnored          verify.ID = "flag.ignored"
	FlagForcesNewCluster verify.ID = "flag.force-new-cluster"

	StartRefused verify.ID = "start.refused"
	StartStopped verify.ID = "start.stopped"

	CertMissing      verify.ID = "cert.missing"
	CertMismatch     verify.ID = "cert.wrong-key"
	CertExpired      verify.ID = "cert.expired"
	CertExpiring     verify.ID = "cert.expiring"
	CertUntrusted    verify.ID = "cert.untrusted"
	CertWrongAddress verify.ID = "cert.wrong-address"
	CertNotAllowed   verify.ID = "cert.not-allowed"
	CertNotChecked   verify.ID = "cert.not-checked"

	PatchBug verify.ID = "release.known-bug"

	V2Request verify.ID = "v2.request"
	V2Keys    verify.ID = "v2.keys"

	EntryUnknown  verify.ID = "entry.unknown-request"
	EntryPassword verify.ID = "entry.empty-password"
	EntryTooLarge verify.ID = "entry.too-large"
	EntryNotUTF8  verify.ID = "entry.not-utf8"

	MembersWrong        verify.ID = "members.wrong"
	MembersStale        verify.ID = "members.stale-rows"
	MembersLearners     verify.ID = "members.too-many-learners"
	MembersNeverStarted verify.ID = "members.never-started"
	MembersReplay       verify.ID = "members.replay"

	SwapCrash verify.ID = "snap.swap-crash"

	ClusterAssumed verify.ID = "cluster.assumed"
	AsRestored     verify.ID = "backup.as-restored"
	DiskFull       verify.ID = "dir.disk-full"
	DirElsewhere   verify.ID = "dir.elsewhere"
	DirOtherMember verify.ID = "dir.other-member"
	DirTombstone   verify.ID = "dir.tombstone"
	DirMode        verify.ID = "dir.mode"
	Wiped          verify.ID = "dir.wiped"
	FirstBoot      verify.ID = "dir.first-boot"
	Unfinished     verify.ID = "dir.unfinished-change"
	Expired        verify.ID = "dir.expired-change"
)
