package rebuild

import (
	"fmt"
	"maps"
	"slices"
)

// Proof says how far a rebuilt db can be trusted.
type Proof string

// The proofs, best first.
const (
	// Proved means that the files show the result to be whole.
	Proved Proof = "proved"
	// Unproved means that nothing contradicts it, but some part rests on the user's word.
	Unproved Proof = "unproved"
	// Lossy means that something is missing or contradicted.
	Lossy Proof = "lossy"
)

func (p Proof) rank() int { return slices.Index([]Proof{Proved, Unproved, Lossy}, p) }

// Rule is one of the things that a proof shows.
type Rule int

// The rules.
const (
	// KeepsRows is that every row which the member's db can still give is in the result.
	KeepsRows Rule = iota + 1
	// KeepsRevision is that the revision is not lower than any which the member's files show.
	KeepsRevision
	// MatchesLog is that no revision is missing, and that every logged write has its row.
	MatchesLog
	// FillsHoles is that all which could not be read is accounted for.
	FillsHoles
	// SourcesAgree is that each source is sound, and agrees with the member's files.
	SourcesAgree
)

// Verdict is the outcome of a proof.
type Verdict struct {
	Proof Proof
	// Broken are the rules that could not be shown to hold.
	Broken []Rule
	// Losses are sentences on what is missing or in doubt.
	Losses []string
	// LostKeys are absent though they should be there. DoubtfulKeys may have an
	// old value or another version, or may have been deleted. Both are in order.
	LostKeys, DoubtfulKeys []string
	// Notes are what else the user should know.
	Notes []string
	// FitsLog is set if a deep verify of a result that is not lossy would find nothing in it.
	FitsLog bool

	// These rank results that are not proved: the rows of the member's db that it
	// lacks, the entry that it came to, and the revisions that could not be read.
	dropped int
	reached uint64
	unread  int64
}

// verdictBuilder gathers a verdict.
type verdictBuilder struct {
	Verdict
	// keys are those in doubt, and whether each is lost if the result does not have it.
	keys map[string]bool
}

func (v *verdictBuilder) raise(rule Rule, weight Proof, format string, args ...any) {
	v.breaks(rule, weight)
	if loss := fmt.Sprintf(format, args...); !slices.Contains(v.Losses, loss) {
		v.Losses = append(v.Losses, loss)
	}
}

func (v *verdictBuilder) breaks(rule Rule, weight Proof) {
	if weight.rank() > v.Proof.rank() {
		v.Proof = weight
	}
	if !slices.Contains(v.Broken, rule) {
		v.Broken = append(v.Broken, rule)
	}
}

func (v *verdictBuilder) doubt(key string, shouldExist bool) {
	v.keys[key] = v.keys[key] || shouldExist
}

// conclude sorts the keys by whether the result has them.
func (v *verdictBuilder) conclude(isLive func(key string) bool) Verdict {
	for _, key := range slices.Sorted(maps.Keys(v.keys)) {
		if v.keys[key] && !isLive(key) {
			v.LostKeys = append(v.LostKeys, key)
		} else {
			v.DoubtfulKeys = append(v.DoubtfulKeys, key)
		}
	}
	slices.Sort(v.Broken)
	return v.Verdict
}
