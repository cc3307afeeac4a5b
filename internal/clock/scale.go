package clock

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// Stamp says that the log or the db stood at a place at some time in an interval.
type Stamp struct {
	// At is an index or a revision.
	At uint64
	// Earliest and Latest are in Unix microseconds. Earliest may be 0, for unknown.
	Earliest, Latest int64
	// Source names whose clock it is by. Sources may disagree.
	Source string
}

// mark is a stamp, widened so that the times never go back.
type mark struct {
	at               uint64
	earliest, latest int64
}

type scale []mark

// newScale copes with wrong clocks in two ways. A source that most others contradict
// is left out. Any disagreement that remains, such as a clock that stepped back, widens
// the marks until they cover both readings.
func newScale(stamps []Stamp) scale {
	stamps = slices.Clone(stamps)
	slices.SortStableFunc(stamps, func(a, b Stamp) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Latest, b.Latest)) })
	for i := 1; i < len(stamps); i++ {
		stamps[i].Earliest = cmp.Or(stamps[i].Earliest, min(stamps[i-1].Earliest, stamps[i].Latest))
	}
	stamps = withoutOutvoted(stamps)
	previous, next := neighbours(stamps)
	s := make(scale, len(stamps))
	for i, stamp := range stamps {
		s[i] = mark{stamp.At, stamp.Earliest, stamp.Latest}
	}
	// Between two stamps of one source, that source knows no better than those two.
	for i, highest := 0, int64(0); i < len(s); i++ {
		if stamps[i].Latest < highest {
			s[i].earliest = min(s[i].earliest, stamps[previous[i]].Earliest)
		}
		highest = max(highest, stamps[i].Earliest)
	}
	for i, lowest := len(s)-1, int64(1<<63-1); i >= 0; i-- {
		if stamps[i].Earliest > lowest {
			s[i].latest = max(s[i].latest, stamps[next[i]].Latest)
		}
		lowest = min(lowest, stamps[i].Latest)
	}
	for i := 1; i < len(s); i++ {
		s[i].latest = max(s[i].latest, s[i-1].latest)
	}
	for i := len(s) - 2; i >= 0; i-- {
		s[i].earliest = min(s[i].earliest, s[i+1].earliest)
	}
	return s
}

// neighbours returns the place of each stamp's previous and next one of the same source, or its own.
func neighbours(stamps []Stamp) (previous, next []int) {
	previous, next = make([]int, len(stamps)), make([]int, len(stamps))
	last := map[string]int{}
	for i, stamp := range stamps {
		previous[i], next[i] = i, i
		if j, seen := last[stamp.Source]; seen {
			previous[i], next[j] = j, i
		}
		last[stamp.Source] = i
	}
	return previous, next
}

// withoutOutvoted also drops the neighbours of an outvoted stamp: at the ends of the log, there is nobody to contradict them.
func withoutOutvoted(stamps []Stamp) (kept []Stamp) {
	outvoted := make([]bool, len(stamps))
	for i := range stamps {
		outvoted[i] = isOutvoted(stamps, i)
	}
	previous, next := neighbours(stamps)
	for i, stamp := range stamps {
		if !outvoted[i] && !outvoted[previous[i]] && !outvoted[next[i]] {
			kept = append(kept, stamp)
		}
	}
	return kept
}

// voteReach is how many stamps on each side of one get a vote on it.
const voteReach = 24

func isOutvoted(stamps []Stamp, i int) bool {
	own, from := stamps[i], max(i-voteReach, 0)
	near := stamps[from:min(i+voteReach+1, len(stamps))]
	var against []string
	for j, other := range near {
		isBefore := from+j < i
		contradicts := (isBefore && other.Earliest > own.Latest) || (!isBefore && other.Latest < own.Earliest)
		if contradicts && other.Source != own.Source && !slices.Contains(against, other.Source) {
			against = append(against, other.Source)
		}
	}
	if len(against) < 2 {
		return false
	}
	sources := map[string]bool{}
	for _, other := range near {
		sources[other.Source] = true
	}
	return 2*len(against) > len(sources)
}

func (s scale) of(at uint64) (when Interval) {
	i := sort.Search(len(s), func(i int) bool { return s[i].at >= at })
	if i > 0 && s[i-1].earliest != 0 {
		when.Earliest = time.UnixMicro(s[i-1].earliest)
	}
	if i < len(s) {
		when.Latest = time.UnixMicro(s[i].latest)
	}
	return when
}

func (s scale) span() Interval {
	if len(s) == 0 {
		return Interval{}
	}
	return Interval{time.UnixMicro(s[0].latest), time.UnixMicro(s[len(s)-1].latest)}
}

// before returns the last mark that is surely not after a time, if the scale covers that time.
func (s scale) before(wanted time.Time) (mark, bool) {
	i := sort.Search(len(s), func(i int) bool { return s[i].latest > wanted.UnixMicro() })
	if i == 0 || wanted.UnixMicro() > s[len(s)-1].latest {
		return mark{}, false
	}
	return s[i-1], true
}

// mayPrecede returns the last place that may have been written before a time.
func (s scale) mayPrecede(wanted time.Time) uint64 {
	i := sort.Search(len(s), func(i int) bool { return s[i].earliest > wanted.UnixMicro() })
	return s[min(i, len(s)-1)].at
}

func (s scale) between(first, last uint64) Interval {
	return Interval{s.of(first).Earliest, s.of(last).Latest}
}
