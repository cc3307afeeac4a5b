// Package clock maps an index or a revision to an interval of time, and back.
//
// etcd's files have no clock. But others leave stamps: a Kubernetes Lease has the time of
// its renewal, and a repo notes when it saw each entry. A write was made after the stamp
// before it, and before the stamp after it. With stamps of 14:00:02 at entry 40 and of
// 14:00:04 at entry 47, entry 43 is from between those times, and 14:00:03 is entry 40.
package clock

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Clock has a scale for each of the two names of a moment. Its zero value knows no time.
type Clock struct{ indexes, revisions scale }

// Stamps are what a clock is made from.
type Stamps struct{ ByIndex, ByRevision []Stamp }

// Add joins the stamps of another source.
func (s *Stamps) Add(other Stamps) {
	s.ByIndex = append(s.ByIndex, other.ByIndex...)
	s.ByRevision = append(s.ByRevision, other.ByRevision...)
}

// HasAnyInside reports whether some stamp lies between the ends of an interval.
func (s *Stamps) HasAnyInside(period Interval) bool {
	isInside := func(stamp Stamp) bool {
		return period.Earliest.UnixMicro() < stamp.Latest && stamp.Latest < period.Latest.UnixMicro()
	}
	return slices.ContainsFunc(s.ByIndex, isInside) || slices.ContainsFunc(s.ByRevision, isInside)
}

// New makes a clock.
func New(stamps Stamps) *Clock { return &Clock{newScale(stamps.ByIndex), newScale(stamps.ByRevision)} }

// IsEmpty reports a clock without a stamp.
func (c *Clock) IsEmpty() bool { return len(c.indexes)+len(c.revisions) == 0 }

// Of returns when a write was made. Either of its names may be 0, for unknown.
func (c *Clock) Of(index uint64, revision int64) (when Interval) {
	if index != 0 {
		when = c.indexes.of(index)
	}
	if revision == 0 {
		return when
	}
	other := c.revisions.of(uint64(revision))
	narrowed := Interval{later(when.Earliest, other.Earliest), earlier(when.Latest, other.Latest)}
	if !narrowed.Latest.IsZero() && narrowed.Latest.Before(narrowed.Earliest) {
		return when
	}
	return narrowed
}

// Span returns the times that can be resolved.
func (c *Clock) Span() Interval {
	a, b := c.indexes.span(), c.revisions.span()
	return Interval{earlier(a.Earliest, b.Earliest), later(a.Latest, b.Latest)}
}

// Moment is a time as the files name it: by one of Index and Revision.
type Moment struct {
	Index    uint64
	Revision int64
	// Written is when its last write was made.
	Written Interval
	// Next is the last index or revision that may also have come before the time, and nextWritten when those did.
	Next        uint64
	nextWritten Interval
}

// UntilNext returns the time from its own stamp to that of Next.
func (m Moment) UntilNext() Interval { return Interval{m.Written.Latest, m.nextWritten.Latest} }

func (m Moment) String() string {
	noun, at := "index", m.Index
	if m.Revision != 0 {
		noun, at = "revision", uint64(m.Revision)
	}
	words := fmt.Sprintf("%s %d, written %s", noun, at, m.Written)
	if m.Next > at {
		words += fmt.Sprintf(". What follows up to %s %d was written %s, and is left out", noun, m.Next, m.nextWritten)
	}
	return words
}

// ErrNoClock is the error of a clock that is empty.
var ErrNoClock = errors.New("the files have no clock: they hold no Kubernetes Lease that can be read, and are no repo")

// OutOfReach is a time that the stamps do not cover.
type OutOfReach struct {
	Wanted time.Time
	Span   Interval
}

func (e *OutOfReach) Error() string {
	return fmt.Sprintf("%s is out of reach: the files cover the time %s", Format(e.Wanted), e.Span)
}

// Resolve returns the last moment that surely came before a time.
func (c *Clock) Resolve(wanted time.Time) (Moment, error) {
	if c.IsEmpty() {
		return Moment{}, ErrNoClock
	}
	index, hasIndex := c.indexes.before(wanted)
	revision, hasRevision := c.revisions.before(wanted)
	switch {
	// A revision can be read without a replay.
	case hasRevision && (!hasIndex || revision.latest >= index.latest):
		next := c.revisions.mayPrecede(wanted)
		return Moment{Revision: int64(revision.at), Written: c.Of(0, int64(revision.at)), Next: next, nextWritten: c.revisions.between(revision.at+1, next)}, nil
	case hasIndex:
		byIndex, _ := c.ResolveIndex(wanted)
		return byIndex, nil
	}
	return Moment{}, &OutOfReach{wanted, c.Span()}
}

// ResolveIndex is Resolve by the stamps of entries alone. It reports whether those cover the time.
func (c *Clock) ResolveIndex(wanted time.Time) (Moment, bool) {
	index, isCovered := c.indexes.before(wanted)
	if !isCovered {
		return Moment{}, false
	}
	next := c.indexes.mayPrecede(wanted)
	return Moment{Index: index.at, Written: c.Of(index.at, 0), Next: next, nextWritten: c.indexes.between(index.at+1, next)}, true
}

// Indexes returns the first and the last entry that may have been written in a period.
func (c *Clock) Indexes(period Interval) (first, last uint64) {
	last = math.MaxUint64
	for _, m := range c.indexes {
		if time.UnixMicro(m.latest).Before(period.Earliest) {
			first = m.at + 1
		}
		if !period.Latest.IsZero() && time.UnixMicro(m.earliest).After(period.Latest) {
			return first, m.at
		}
	}
	return first, last
}

// Period checks that the clock can tell what lies in a period, whose ends may be open.
func (c *Clock) Period(period Interval) error {
	switch span := c.Span(); {
	case c.IsEmpty():
		return ErrNoClock
	case span.Overlaps(period):
		return nil
	case period.Earliest.After(span.Latest):
		return &OutOfReach{period.Earliest, span}
	default:
		return &OutOfReach{period.Latest, span}
	}
}
