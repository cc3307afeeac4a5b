package release

// series is one minor: the rules of its first release, and each patch that
// changed them.
type series struct {
	newest  Version
	first   Rules
	changes []change
}

type change struct {
	patch int
	apply func(*Rules)
}

const (
	tenMiB = 10 << 20

	// 3.4 words it by patch and by logger, always with this in it.
	belowClusterVersion = "is lower than determined cluster version"
	serverTooOld        = "invalid downgrade; server version is lower than determined cluster version"
)

// table teaches the tool how a release starts. Add a series, pin its server
// under fixtures/servers, and add that to the matrix test.
var table = []series{
	{
		newest: V(4, 45),
		first: Rules{
			Snapshot:                 NewestFile,
			State:                    V2Store,
			ValidateApplied:          V2Store,
			ValidateNew:              V2Store,
			ReplaysIntoMemory:        true,
			UpdateClearsLearner:      true,
			DiesOnUnknownPeerRemoval: true,
			TooNewMessage:            belowClusterVersion,
			ForgetsCompactedRevision: true,
			ForgetsNegativeLeases:    true,
			V2:                       V2Applied,
			KeepsV2Keys:              true,
		},
		changes: []change{
			{8, func(r *Rules) { r.Snapshot, r.DiesAfterPurge = RecordedFile, true }},
			{9, func(r *Rules) { r.DiesAfterPurge = false }},
			{10, func(r *Rules) { r.RecordLimit, r.NeedsPrivateDir = tenMiB, true }},
			{13, func(r *Rules) { r.NeedsPrivateDir = false }},
			{20, func(r *Rules) { r.ForgetsNegativeLeases = false }},
			{31, func(r *Rules) {
				r.Storage, r.KnowsAuthStatus = StorageUpTo35, true
			}},
			{32, func(r *Rules) { r.ForgetsCompactedRevision = false }},
		},
	},
	{
		newest: V(5, 37),
		first: Rules{
			Snapshot:                 RecordedFile,
			RecordLimit:              tenMiB,
			DiesOnSwap:               true,
			State:                    Backend,
			ValidateApplied:          V2Store,
			ValidateNew:              V2Store,
			ReplaysIntoMemory:        true,
			UpdateClearsLearner:      true,
			DiesOnUnknownPeerRemoval: true,
			ObeysDowngradeFlag:       true,
			ForgetsCompactedRevision: true,
			ForgetsNegativeLeases:    true,
			NeedsVersion3:            true,
			TooNewMessage:            serverTooOld,
			V2:                       V2Applied,
			KeepsV2Keys:              true,
		},
		changes: []change{
			{1, func(r *Rules) { r.State = V2Store }},
			{2, func(r *Rules) { r.DiesOnSwap = false }},
			{3, func(r *Rules) { r.ForgetsNegativeLeases = false }},
			{5, func(r *Rules) { r.RecordLimit, r.DiesOnOverrun = 0, true }},
			{7, func(r *Rules) { r.DiesOnOverrun = false }},
			{14, func(r *Rules) { r.ForgetsCompactedRevision = false }},
			{22, func(r *Rules) { r.ToleratesEmptyV2Auth = true }},
			{31, func(r *Rules) { r.UpdateClearsLearner = false }},
		},
	},
	{
		newest: V(6, 18),
		first: Rules{
			Snapshot:            RecordedFile,
			Storage:             StorageNotNewer,
			State:               Backend,
			ValidateApplied:     V2Store,
			ValidateNew:         Backend,
			HasMaxLearners:      true,
			RepairsPromotion:    true,
			UpdateClearsLearner: true,
			DiesOnGoneMember:    true,
			SkipsGonePromotion:  true,
			TooNewMessage:       serverTooOld,
			V2:                  V2Translated,
			RefusesV2Keys:       true,
		},
		changes: []change{
			{1, func(r *Rules) { r.DiesOnGoneMember = false }},
			{3, func(r *Rules) { r.ToleratesEmptyV2Auth = true }},
			{4, func(r *Rules) { r.SkipsGonePromotion = false }},
			{12, func(r *Rules) { r.UpdateClearsLearner = false }},
		},
	},
	{
		newest: V(7, 5),
		first: Rules{
			Snapshot:          LastRecord,
			Storage:           StorageNotNewer,
			State:             Backend,
			VotersFromBackend: true,
			ValidateApplied:   Nowhere,
			ValidateNew:       Backend,
			HasMaxLearners:    true,
			TooNewMessage:     serverTooOld,
			V2:                V2Fatal,
			NeedsUTF8:         true,
		},
		changes: []change{
			{4, func(r *Rules) { r.V2 = V2Dropped }},
		},
	},
}
