package align

import "slices"

// unknownRevision stands for a revision that is not known.
const unknownRevision = -1

// hypothesis is one reading of the entries that are not yet settled.
type hypothesis struct {
	// revision is the store's before those entries, or unknownRevision.
	revision int64
	// confirmed counts its writes that the files expected, and damage sums up step.damage.
	confirmed, damage int
	pending           []*step // newest entry first
}

func (h *hypothesis) score() int { return h.confirmed - h.damage }

func (h *hypothesis) extend(s *step) *hypothesis {
	next := &hypothesis{s.Revision, h.confirmed, h.damage + s.damage(), slices.Concat(h.pending, []*step{s})}
	switch {
	case s.Revision == 0:
		next.revision = unknownRevision
	case s.Result == Wrote:
		next.revision--
	}
	if s.confirmed {
		next.confirmed++
	}
	return next
}

// outline is what two hypotheses must share to be the same.
type outline struct {
	revision int64
	// wrote has a bit for each pending step that made a revision.
	wrote uint64
}

func (h *hypothesis) outline() outline {
	o := outline{revision: h.revision}
	for _, s := range h.pending {
		o.wrote <<= 1
		if s.Result == Wrote {
			o.wrote |= 1
		}
	}
	return o
}

// beats reports whether h explains as much as other, with less damage.
func (h *hypothesis) beats(other *hypothesis) bool {
	return h.damage < other.damage && h.revision != unknownRevision && h.revision <= other.revision && h.score() >= other.score()
}
