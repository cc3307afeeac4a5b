package align

import (
	"cmp"
	"slices"
)

const (
	// margin is by how many confirmed writes a hypothesis may trail the best.
	margin = 6
	// crowdedMargin holds when there are too many. The other way to make room is to
	// settle entries as unknown, which leaves the earlier ones harder to read.
	crowdedMargin = 3
	// horizon is how many entries hypotheses get to come apart.
	horizon = 64
	// maxHypotheses bounds the work for one entry.
	maxHypotheses = 256
	// After patience entries in a row of which none could be confirmed, as in a run
	// of compacted revocations, only fewHypotheses are kept. The number doubles with
	// each such entry, and nothing comes to tell them apart.
	patience      = 16
	fewHypotheses = 4
	// maxRevisions is how many candidates for the revision are worth following.
	maxRevisions = 64
)

// aligner runs the walk as a beam search. An entry is open while hypotheses differ
// on it, and settled once its outcome is reported.
type aligner struct {
	*store
	visit func(*Outcome) error
	// beam is the hypotheses that are still followed, best first.
	beam []*hypothesis
	// gaveUp is set once the walk can no longer find its revision, or trust its facts.
	gaveUp bool
	// reachedMark is set once a least damaged hypothesis has read an entry at or
	// below the compaction mark. Guesses then help to decide every open entry.
	reachedMark bool
	// unconfirmed counts the entries since one that some reading confirmed.
	unconfirmed int
}

// take reads the next entry back.
func (a *aligner) take(r *request) error {
	if a.gaveUp {
		return a.visit(outcomeAlone(r))
	}
	a.reachedMark = a.reachedMark || a.isAtMark()
	a.prune(a.extendAll(r))
	for a.mustSettle() {
		if err := a.settleOldest(); err != nil {
			return err
		}
	}
	highest := slices.MaxFunc(a.beam, func(a, b *hypothesis) int { return cmp.Compare(a.revision, b.revision) }).revision
	a.rewind(highest)
	// A request that cannot be followed may have put any key, and only the backend can make up for that.
	unfollowed := len(r.paths) == 0 && slices.ContainsFunc(a.beam, func(h *hypothesis) bool { return h.revision < a.compacted })
	tooManyRevisions := len(a.beam) > maxRevisions && countRevisions(a.beam) > maxRevisions
	if !unfollowed && !tooManyRevisions {
		return nil
	}
	_, err := a.finish()
	a.beam = []*hypothesis{{revision: unknownRevision}}
	a.gaveUp = unfollowed || highest > a.compacted
	return err
}

// extendAll returns each hypothesis with each reading of a request.
func (a *aligner) extendAll(r *request) []*hypothesis {
	next := make([]*hypothesis, 0, 2*len(a.beam))
	a.unconfirmed++
	for _, h := range a.beam {
		for _, s := range a.readings(h, r) {
			next = append(next, a.allowForBump(h.extend(s)))
			if s.confirmed {
				a.unconfirmed = 0
			}
		}
	}
	return next
}

// prune keeps the hypotheses that are close to the best, and that no other beats.
func (a *aligner) prune(next []*hypothesis) {
	slices.SortStableFunc(next, func(a, b *hypothesis) int { return cmp.Compare(b.score(), a.score()) })
	lowest := next[0].score() - margin
	if len(next) > maxHypotheses && next[maxHypotheses].score() >= lowest {
		lowest = next[0].score() - crowdedMargin
	}
	a.beam = a.beam[:0]
	for _, h := range next {
		if h.score() >= lowest && !slices.ContainsFunc(a.beam, func(better *hypothesis) bool { return better.beats(h) }) {
			a.beam = append(a.beam, h)
		}
	}
}

func (a *aligner) mustSettle() bool {
	return a.open() > 0 && (a.open() > horizon || len(a.beam) > a.room() || a.agreed())
}

// allowForBump drops a hypothesis's revision where no entry may have made it.
func (s *store) allowForBump(h *hypothesis) *hypothesis {
	if s.bumps.Has(h.revision) {
		h.revision = unknownRevision
	}
	return h
}

// room is how many hypotheses may stay open.
func (a *aligner) room() int {
	if a.unconfirmed > patience {
		return fewHypotheses
	}
	return maxHypotheses
}

func countRevisions(beam []*hypothesis) int {
	revisions := make([]int64, len(beam))
	for i, h := range beam {
		revisions[i] = h.revision
	}
	slices.Sort(revisions)
	return len(slices.Compact(revisions))
}

// open returns the number of entries that are not yet settled.
func (a *aligner) open() int { return len(a.beam[0].pending) }

// agreed reports whether all hypotheses share their oldest open step.
func (a *aligner) agreed() bool {
	return !slices.ContainsFunc(a.beam, func(h *hypothesis) bool { return h.pending[0] != a.beam[0].pending[0] })
}

// preferBirth is for a log from the cluster's birth, which starts at revision 1.
func (a *aligner) preferBirth() {
	born := slices.DeleteFunc(slices.Clone(a.beam), func(h *hypothesis) bool { return h.revision != 1 && h.revision != unknownRevision })
	if len(born) > 0 {
		a.beam = born
	}
}

// finish settles all entries, and returns the revision before them, or 0.
func (a *aligner) finish() (revision int64, err error) {
	for a.open() > 0 {
		if err := a.settleOldest(); err != nil {
			return 0, err
		}
	}
	if len(a.beam) > 1 {
		return 0, nil
	}
	return max(a.beam[0].revision, 0), nil
}

// settleOldest reports the oldest open entry. Damage is admitted only where no
// hypothesis does with less. Those that differed only in this entry become one.
func (a *aligner) settleOldest() error {
	least := a.leastDamage()
	var steps []*step
	for _, h := range a.beam {
		if h.damage == least && !slices.Contains(steps, h.pending[0]) {
			steps = append(steps, h.pending[0])
		}
	}
	kept := a.beam[:0]
	alike := map[outline][]*hypothesis{}
	for _, h := range a.beam {
		covered := slices.ContainsFunc(steps, h.pending[0].sameAs)
		h.pending = h.pending[1:]
		twin := func(other *hypothesis) bool {
			return other.damage <= h.damage && slices.EqualFunc(other.pending, h.pending, (*step).sameAs)
		}
		shape := h.outline()
		stillDistinct := len(steps) == 1 && h.damage == least && len(h.pending) > 0
		if covered && (stillDistinct || !slices.ContainsFunc(alike[shape], twin)) {
			kept = append(kept, h)
			alike[shape] = append(alike[shape], h)
		}
	}
	a.beam = kept
	joined := a.join(steps)
	joined.PathNumber = slices.Index(joined.request.paths, joined.Path)
	joined.Inferred = a.isInferred(&joined.Outcome)
	a.checkLineage(joined)
	a.learn(joined)
	return a.visit(&joined.Outcome)
}

func (a *aligner) leastDamage() int {
	return slices.MinFunc(a.beam, func(a, b *hypothesis) int { return cmp.Compare(a.damage, b.damage) }).damage
}

// isAtMark reports whether a least damaged hypothesis has run out of complete rows.
func (a *aligner) isAtMark() bool {
	least := a.leastDamage()
	return a.compacted > 0 && slices.ContainsFunc(a.beam, func(h *hypothesis) bool {
		return h.damage == least && h.revision <= a.compacted
	})
}

func (a *aligner) isInferred(o *Outcome) bool {
	statesSomething := o.Result != Unknown || o.Revision != 0 || o.Path != nil
	isCompacted := o.Revision != 0 && o.Revision <= a.compacted
	return statesSomething && (a.reachedMark || isCompacted)
}
