package datadir

// Saved is what the savers of a repo saw in their members' dbs, beside the log that they stored.
type Saved struct {
	// AtLeast and AtMost bound the revision after some entries, by index.
	AtLeast, AtMost map[uint64]int64
}
