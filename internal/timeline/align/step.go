package align

import "slices"

// step is one reading of one entry.
type step struct {
	Outcome
	request *request
	// confirmed is set when the files expected this write at this revision.
	confirmed bool
	// held is the rows whose values it was held against.
	held []*row
	// before is what the entry shows of keys before it, where the backend is silent.
	before []fact
	// deletesUnnamed is set when it may have deleted keys that it does not name.
	deletesUnnamed bool
}

// damage is how many confirmed writes make up for a reading that healthy files
// never need. Skipping a row is the last resort, since it names nothing.
func (s *step) damage() int {
	switch {
	case s.Skipped > 0:
		return 3
	case s.Unexplained || len(s.Differences) > 0:
		return 2
	}
	return 0
}

func (s *step) factOn(key string) *fact {
	for i := range s.before {
		if s.before[i].key == key {
			return &s.before[i]
		}
	}
	return nil
}

func (s *step) sameAs(other *step) bool {
	if s == other {
		return true
	}
	sameOutcome := s.Result == other.Result && s.Path == other.Path && s.Revision == other.Revision
	return sameOutcome && s.damage() == other.damage() && slices.Equal(s.before, other.before)
}

// join returns what several readings of one entry have in common. Damage that
// one of them places here the others place nearby, so it is kept, once.
func (s *store) join(steps []*step) *step {
	first := steps[0]
	joined := &step{Outcome: Outcome{Index: first.Index, Result: first.Result, Revision: first.Revision, Path: first.Path}, request: first.request}
	for _, reading := range steps {
		joined.Result = joinResults(joined.Result, reading.Result)
		if reading.Path != joined.Path {
			joined.Path = nil
		}
		if reading.Revision != joined.Revision {
			joined.Revision = 0
		}
		joined.deletesUnnamed = joined.deletesUnnamed || reading.deletesUnnamed
		joined.Unexplained = joined.Unexplained || reading.Unexplained
		joined.Skipped = max(joined.Skipped, reading.Skipped)
		s.tally(&joined.Outcome, reading)
		for _, f := range reading.before {
			if joined.factOn(f.key) == nil {
				joined.before = append(joined.before, commonFact(f, steps))
			}
		}
	}
	// Without a revision to count by, a put that differs from its row could as
	// well be missing. That is the same damage.
	if joined.Revision == 0 && len(joined.Differences) > 0 {
		joined.Unexplained = false
	}
	return joined
}

func joinResults(a, b Result) Result {
	switch {
	case a == b:
		return a
	case a == NoChange && b == Rejected, a == Rejected && b == NoChange:
		return NoChange
	}
	return Unknown
}

func commonFact(f fact, steps []*step) fact {
	for _, s := range steps {
		if other := s.factOn(f.key); other == nil || *other != f {
			return fact{key: f.key}
		}
	}
	return f
}

// tally adds the comparisons of a reading that no outcome has yet.
func (s *store) tally(o *Outcome, reading *step) {
	for _, r := range reading.held {
		if !r.counted {
			r.counted = true
			o.Compared++
		}
	}
	for _, d := range reading.Differences {
		if !s.reported[d.Offset] {
			s.reported[d.Offset] = true
			o.Differences = append(o.Differences, d)
		}
	}
}
