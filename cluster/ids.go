package cluster

import "github.com/etcdmend/etcdmend/verify"

// The findings about a cluster.
const (
	Unreadable verify.ID = "cluster.unreadable"
	Duplicate  verify.ID = "cluster.duplicate"
	Unseen     verify.ID = "cluster.unseen"
	Undecided  verify.ID = "cluster.undecided"

	QuorumLost   verify.ID = "cluster.no-quorum"
	NotServing   verify.ID = "cluster.not-serving"
	CommitAtRisk verify.ID = "cluster.commit-at-risk"
	LagUnsafe    verify.ID = "cluster.lag-unsafe"

	MembersDiffer  verify.ID = "cluster.members-differ"
	VersionsDiffer verify.ID = "cluster.versions-differ"
	ChangePending  verify.ID = "cluster.member-change"
	VersionPending verify.ID = "cluster.version-change"
	MixedReleases  verify.ID = "cluster.mixed-releases"
	NoLeader       verify.ID = "cluster.no-leader"
	AlarmRaised    verify.ID = "cluster.alarm"
	Lagging        verify.ID = "cluster.lagging"

	OtherCluster  verify.ID = "cluster.other-id"
	RemovedMember verify.ID = "cluster.removed-member"
	LogsDiverge   verify.ID = "cluster.logs-diverge"
	KeysDiverge   verify.ID = "cluster.keys-diverge"
	AuthDiverges  verify.ID = "cluster.auth-diverges"
	LeasesDiverge verify.ID = "cluster.leases-diverge"
	AlarmsDiverge verify.ID = "cluster.alarms-diverge"
	NotCompared   verify.ID = "cluster.not-compared"

	TargetBlocked verify.ID = "cluster.target-blocked"
	RemoveUnsafe  verify.ID = "cluster.remove-unsafe"
	VoterDown     verify.ID = "cluster.voter-down"
	NeverSettled  verify.ID = "cluster.never-settled"
)
