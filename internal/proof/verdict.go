package proof

import (
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/internal/pages"
)

// Proof says how far a db can be trusted.
type Proof string

// The proofs, best first.
const (
	// Proved means that every part has its witness, and nothing contradicts it.
	Proved Proof = "proved"
	// Unproved means that nothing contradicts it, but some part rests on the user's word.
	Unproved Proof = "unproved"
	// Lossy means that something is missing or contradicted.
	Lossy Proof = "lossy"
)

// Verdict is the outcome of a check.
type Verdict struct {
	// Losses has the first few of each kind. Any more are folded into the last of those.
	Losses []Loss
	// LostKeys are absent though they should be there. DoubtfulKeys may have an
	// old value or another version, or be there or not by mistake. Both are in order.
	LostKeys, DoubtfulKeys []string
	// Mended are the stored rows that the db has in another version, as they are damaged.
	Mended []pages.Row
	// Dropped counts the stored rows that the db lacks.
	Dropped int
	Values  Values
	// MayBeMisread is set if the db may be refuted only because the witness guessed wrongly what some entries did.
	MayBeMisread bool
	// HasUnplaced is set if the witness left open what some entry did whose rows are there, so that a fuller one would be held to more.
	HasUnplaced bool
}

// Values counts the puts of a db by what vouches for their value.
type Values struct {
	// Confirmed have a second copy, in the log or in a source.
	Confirmed int
	// Alone are taken as their page has them.
	Alone int
	// Differing are not what the log wrote.
	Differing int
}

// Proof is the worst that one of the losses allows.
func (v *Verdict) Proof() Proof {
	switch {
	case slices.ContainsFunc(v.Losses, func(l Loss) bool { return l.Kind.Proof() == Lossy }):
		return Lossy
	case len(v.Losses) > 0:
		return Unproved
	}
	return Proved
}

// Has reports whether there is a loss of one of the kinds.
func (v *Verdict) Has(kinds ...Kind) bool {
	return slices.ContainsFunc(v.Losses, func(l Loss) bool { return slices.Contains(kinds, l.Kind) })
}

// lossesPerKind is how many losses of one kind stand alone.
const lossesPerKind = 4

// Add adds a loss, which can only lower the verdict. It does not sort its keys into the lists.
func (v *Verdict) Add(loss Loss) {
	last, alike := -1, 0
	for i := range v.Losses {
		if v.Losses[i].Kind == loss.Kind {
			last = i
			alike++
		}
	}
	isSameAgain := last >= 0 && (loss.Kind.isSaidOnce() || v.Losses[last].saysTheSameAs(&loss))
	if !isSameAgain && alike < lossesPerKind {
		v.Losses = append(v.Losses, loss)
		return
	}
	folded := &v.Losses[last]
	folded.Keys = append(folded.Keys, loss.Keys...)
	if loss.Kind == RowsLost || loss.Kind == TxnOpen || loss.Kind == OutcomeOpen {
		folded.Revisions = folded.Revisions.Union(loss.Revisions)
	}
}

// nameKeys fills the lists of keys from the losses.
func (v *Verdict) nameKeys(isLive func(key string) bool) {
	shouldExist := map[string]bool{}
	for _, loss := range v.Losses {
		for _, key := range loss.Keys {
			shouldExist[key] = shouldExist[key] || loss.Kind == KeyMissing || loss.Kind == KeyLost || loss.Kind == RowsDropped
		}
	}
	delete(shouldExist, "") // the row that raises a revision
	for _, key := range slices.Sorted(maps.Keys(shouldExist)) {
		if shouldExist[key] && !isLive(key) {
			v.LostKeys = append(v.LostKeys, key)
		} else {
			v.DoubtfulKeys = append(v.DoubtfulKeys, key)
		}
	}
}
