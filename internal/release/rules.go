package release

// Store is where a release takes some piece of state from.
type Store int

// The stores that hold membership and the cluster version.
const (
	Nowhere Store = iota
	V2Store
	Backend
)

// SnapshotRule is how a release picks the snapshot that it starts from.
type SnapshotRule int

// The rules, oldest first.
const (
	// NewestFile takes the newest readable .snap file.
	NewestFile SnapshotRule = iota
	// RecordedFile takes the newest readable .snap with a committed WAL record.
	RecordedFile
	// LastRecord takes the last committed WAL record, and reads no .snap file.
	LastRecord
)

// V2Handling is what a release does with a v2 request after the snapshot.
type V2Handling int

// The ways to handle v2 requests.
const (
	// V2Applied runs all of them.
	V2Applied V2Handling = iota
	// V2Translated runs those for the version and attributes, and dies on others.
	V2Translated
	// V2Fatal dies on any that has a path.
	V2Fatal
	// V2Dropped skips those that look like version or attributes, and dies on
	// others that have a path.
	V2Dropped
)

// StorageCheck is what a release does with meta/storageVersion.
type StorageCheck int

// The storage version checks.
const (
	StorageIgnored StorageCheck = iota
	// StorageUpTo35 accepts 3.4.0 and 3.5.0.
	StorageUpTo35
	// StorageNotNewer accepts its own minor, and older ones back to 3.5.
	StorageNotNewer
)

// Rules are the choices that one release makes at start. Two releases with
// equal Rules get the same verdict on any directory.
type Rules struct {
	// Series is the release with its patch number dropped.
	Series Version

	Snapshot SnapshotRule
	// NeedsPrivateDir: it dies unless the data dir has mode 0700.
	NeedsPrivateDir bool
	// DiesAfterPurge: it takes a WAL whose first segment was purged for damaged.
	DiesAfterPurge bool
	// ForgetsCompactedRevision: only a finished compaction counts towards the revision.
	ForgetsCompactedRevision bool
	// ForgetsNegativeLeases: a lease with a negative ID is not loaded.
	ForgetsNegativeLeases bool
	// RecordLimit is the size from which a WAL record cannot be read, or 0.
	RecordLimit int64
	// DiesOnOverrun: a last record that runs past the file's end is not mended.
	DiesOnOverrun bool
	// DiesOnSwap: the start that puts a .snap.db in place of the db crashes.
	DiesOnSwap bool
	Storage    StorageCheck

	// State is the source of the members, removed IDs and cluster version.
	State Store
	// VotersFromBackend: raft's voters come from the backend, not the snapshot.
	VotersFromBackend bool
	// ValidateApplied and ValidateNew are what a conf change is checked against,
	// at or below and above the consistent index.
	ValidateApplied, ValidateNew Store
	// ReplaysIntoMemory: a conf change that is already in the backend still
	// changes the member list in memory.
	ReplaysIntoMemory bool
	// HasMaxLearners: the limit is a flag, checked at start too. Without it the
	// limit is one.
	HasMaxLearners bool
	// RepairsPromotion: a promotion that the backend missed is copied into it.
	RepairsPromotion bool
	// UpdateClearsLearner: changing a learner's peer URLs drops its learner flag.
	UpdateClearsLearner bool
	// DiesOnGoneMember: replaying the promotion or update of a member that has
	// since been removed crashes.
	DiesOnGoneMember bool
	// SkipsGonePromotion: such a promotion leaves a learner in the v2 store,
	// against which later changes are then checked.
	SkipsGonePromotion bool
	// DiesOnUnknownPeerRemoval: removing a peer that it never connected crashes.
	DiesOnUnknownPeerRemoval bool

	// ObeysDowngradeFlag: with the flag on, only the flag's target may start.
	ObeysDowngradeFlag bool
	// TooNewMessage is printed for a cluster version above the release's own.
	TooNewMessage string

	// NeedsVersion3: if the first cluster version that it meets is below 3.0, it answers no v3 request.
	NeedsVersion3 bool

	V2 V2Handling
	// RefusesV2Keys: user keys in the snapshot's v2 store are fatal.
	RefusesV2Keys bool
	// ToleratesEmptyV2Auth: /2 counts only if it holds a user or role.
	ToleratesEmptyV2Auth bool
	// KeepsV2Keys: the v2 store is carried into the next snapshot.
	KeepsV2Keys bool
	// KnowsAuthStatus: it handles this one request of 3.5 whatever its series.
	KnowsAuthStatus bool
	// NeedsUTF8: a string field that is not UTF-8 fails to decode.
	NeedsUTF8 bool
}

// Known returns the newest known patch of each minor, oldest minor first.
func Known() []Version {
	known := make([]Version, len(table))
	for i, series := range table {
		known[i] = series.newest
	}
	return known
}

// Newest returns the newest known patch of v's minor, or of the nearest known one.
func Newest(v Version) Version { return nearestSeries(v).newest }

func nearestSeries(v Version) *series {
	i := len(table) - 1
	for i > 0 && table[i].newest.Series().After(v) {
		i--
	}
	return &table[i]
}

// RulesFor returns the rules of a release whose minor is known.
func RulesFor(v Version) Rules {
	known := nearestSeries(v)
	if known.newest.Series() != v.Series() {
		return Rules{}
	}
	rules := known.first
	rules.Series = v.Series()
	for _, change := range known.changes {
		if v.Patch >= change.patch {
			change.apply(&rules)
		}
	}
	return rules
}

// PatchRange is a run of patch releases with equal Rules.
type PatchRange struct {
	First, Last Version
}

func (r PatchRange) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	return r.First.String() + " to " + r.Last.String()
}

// PatchRanges splits the known patches of v's minor wherever the rules or the flags change.
func PatchRanges(v Version) []PatchRange {
	var ranges []PatchRange
	for patch, newest := v.Series(), Newest(v); patch.Series() == newest.Series() && newest.AtLeast(patch); patch.Patch++ {
		if n := len(ranges); n > 0 && RulesFor(ranges[n-1].First) == RulesFor(patch) && flagsAddedBy[patch] == nil {
			ranges[n-1].Last = patch
		} else {
			ranges = append(ranges, PatchRange{patch, patch})
		}
	}
	return ranges
}

// RestoreTool returns the program of a release that has the command "snapshot restore".
func RestoreTool(v Version) string {
	if v.Series() == V(4, 0) {
		return "etcdctl"
	}
	return "etcdutl"
}

// RowsRunAhead reports whether a db may hold leases, alarms, auth and members from entries
// above its consistent index. 3.4 saves that index only along with keys.
func (r Rules) RowsRunAhead() bool { return r.Series == V(4, 0) }
