package clock

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Interval is a stretch of time. A zero end is open.
type Interval struct {
	Earliest time.Time `json:"earliest,omitzero"`
	Latest   time.Time `json:"latest,omitzero"`
}

// IsZero reports an interval that says nothing.
func (i Interval) IsZero() bool { return i.Earliest.IsZero() && i.Latest.IsZero() }

// usualWidth is more than the intervals of a saver at work, or of Kubernetes' Leases.
const usualWidth = 5 * time.Second

// IsWide reports an interval that is open, or longer than a few seconds.
func (i Interval) IsWide() bool {
	return i.Earliest.IsZero() || i.Latest.IsZero() || i.Latest.Sub(i.Earliest) > usualWidth
}

// Overlaps reports whether some time lies in both intervals.
func (i Interval) Overlaps(other Interval) bool {
	end := earlier(i.Latest, other.Latest)
	return end.IsZero() || !end.Before(later(i.Earliest, other.Earliest))
}

// earlier and later pass over an open end.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

const (
	dayLayout  = "2006-01-02 "
	timeLayout = "15:04:05.0"
)

// Step is the precision with which times are shown.
const Step = 100 * time.Millisecond

// Format names a time in the local zone, in a form that Parse reads.
func Format(t time.Time) string { return t.Local().Format(dayLayout + timeLayout + " MST") }

func roundUp(t time.Time) time.Time { return t.Add(Step - 1).Truncate(Step) }

// String is a phrase, such as "from 2026-12-25 14:05:03.2 to 14:05:04.8 CET".
func (i Interval) String() string {
	from, to := i.Earliest.Local(), roundUp(i.Latest).Local()
	switch {
	case i.IsZero():
		return "at an unknown time"
	case i.Earliest.IsZero():
		return "before " + Format(to)
	case i.Latest.IsZero():
		return "after " + Format(from)
	case from.Format(dayLayout+"MST") == to.Format(dayLayout+"MST"):
		return "from " + from.Format(dayLayout+timeLayout) + " to " + to.Format(timeLayout+" MST")
	}
	return "from " + Format(from) + " to " + Format(to)
}

// Cell is the interval as one word for a table, without the zone: "12-25T14:05:03.2..14:05:04.8".
func (i Interval) Cell() string {
	const day = "01-02T"
	from, to := i.Earliest.Local(), roundUp(i.Latest).Local()
	switch {
	case i.IsZero():
		return "-"
	case i.Earliest.IsZero():
		return ".." + to.Format(day+timeLayout)
	case i.Latest.IsZero():
		return from.Format(day+timeLayout) + ".."
	case from.Format(day) == to.Format(day):
		return from.Format(day+timeLayout) + ".." + to.Format(timeLayout)
	}
	return from.Format(day+timeLayout) + ".." + to.Format(day+timeLayout)
}

// Parse reads a time as a user types it. Without a zone it is in that of now, and without
// a day it is the last time that the clock showed it.
func Parse(typed string, now time.Time) (time.Time, error) {
	s := strings.TrimSpace(typed)
	if ago, err := ParseDuration(strings.TrimSuffix(s, " ago")); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range []string{"15:04", "15:04:05"} {
		if t, err := time.Parse(layout, s); err == nil {
			today := time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location())
			if today.After(now) {
				return today.AddDate(0, 0, -1), nil
			}
			return today, nil
		}
	}
	for _, layout := range []string{"2006-01-02 15:04", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02"} {
		for _, zone := range []string{"", "Z07:00", " Z07:00", " -0700", " MST"} {
			t, err := time.ParseInLocation(layout+zone, s, now.Location())
			// Go takes the name of another zone for UTC.
			isKnownZone := zone != " MST" || t.Location() == now.Location() || t.Location() == time.UTC
			if err == nil && isKnownZone {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%q is no time; write it as 14:05, '2026-12-25 14:05', 2026-12-25T14:05:00+01:00, or 90m for that long ago", typed)
}

// ParseDuration is Go's, with whole days too, as in "7d".
func ParseDuration(typed string) (time.Duration, error) {
	if days, found := strings.CutSuffix(typed, "d"); found {
		const maxDays = 36500
		if count, err := strconv.Atoi(days); err == nil && count >= 0 && count <= maxDays {
			return time.Duration(count) * 24 * time.Hour, nil
		}
	}
	return time.ParseDuration(typed)
}
