package timeline

import (
	"math"
	"sort"
)

// Span is the revisions First to Last.
type Span struct{ First, Last int64 }

func (s Span) has(revision int64) bool { return s.First <= revision && revision <= s.Last }

// isExact reports whether the span is one revision.
func (s Span) isExact() bool { return s.First == s.Last }

// Endless is the Last of a span with no known end.
const Endless = math.MaxInt64 / 2

// Spans are in order, and do not overlap.
type Spans []Span

// Meet returns the part of a span that lies in the last of the spans that it overlaps.
func (s Spans) Meet(span Span) (common Span, ok bool) {
	i := sort.Search(len(s), func(i int) bool { return s[i].First > span.Last }) - 1
	if i < 0 || s[i].Last < span.First {
		return Span{}, false
	}
	return Span{max(s[i].First, span.First), min(s[i].Last, span.Last)}, true
}

// Has reports whether a revision lies in one of the spans.
func (s Spans) Has(revision int64) bool {
	_, ok := s.Meet(Span{revision, revision})
	return ok
}

// Add returns the spans with one more, which begins no earlier than the last.
func (s Spans) Add(span Span) Spans {
	switch last := len(s) - 1; {
	case span.First > span.Last:
	case last >= 0 && span.First <= s[last].Last+1:
		s[last].Last = max(s[last].Last, span.Last)
	default:
		s = append(s, span)
	}
	return s
}
