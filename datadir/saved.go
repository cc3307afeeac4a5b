package datadir

// Saved is what a repo knows beside the files that were made from a part of it.
type Saved struct {
	// AtLeast and AtMost bound the revision after some entries, by what the savers saw in their members' dbs.
	AtLeast, AtMost map[uint64]int64
	// LastIndex is where the repo's log of this history ends, which may be far beyond these files.
	LastIndex uint64
	// Rival is the span of another timeline that clients have written to since, or 0.
	Rival int
}
