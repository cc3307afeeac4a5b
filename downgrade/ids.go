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
	FlagIgnored          verify.ID = "flag.ignored"
	FlagForcesNewCluster verify.ID = "flag.force-new-cluster"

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
	DirMode        verify.ID = "dir.mode"
	Wiped          verify.ID = "dir.wiped"
	FirstBoot      verify.ID = "dir.first-boot"
	Unfinished     verify.ID = "dir.unfinished-change"
	Expired        verify.ID = "dir.expired-change"
)
