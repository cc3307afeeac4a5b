package model

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// Span is the revisions First to Last.
type Span struct{ First, Last int64 }

// Has reports whether a revision lies in the span.
func (s Span) Has(revision int64) bool { return s.First <= revision && revision <= s.Last }

// IsExact reports whether the span is one revision.
func (s Span) IsExact() bool { return s.First == s.Last }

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

// Union returns the revisions that lie in either.
func (s Spans) Union(other Spans) (union Spans) {
	all := slices.Concat(s, other)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	for _, span := range all {
		union = union.Add(span)
	}
	return union
}

// Without returns the revisions that do not lie in the other spans.
func (s Spans) Without(other Spans) (left Spans) {
	for _, span := range s {
		for ; len(other) > 0 && other[0].First <= span.Last; other = other[1:] {
			left = left.Add(Span{span.First, other[0].First - 1})
			span.First = max(span.First, other[0].Last+1)
			if other[0].Last > span.Last {
				break
			}
		}
		left = left.Add(span)
	}
	return slices.Clip(left)
}

// Within returns the revisions that lie in the other spans too.
func (s Spans) Within(other Spans) Spans { return s.Without(s.Without(other)) }

// Reach returns the highest revision up to which the spans have every one after a given revision.
func (s Spans) Reach(after int64) int64 {
	i := sort.Search(len(s), func(i int) bool { return s[i].Last > after })
	if i < len(s) && s[i].First <= after+1 {
		return s[i].Last
	}
	return after
}
