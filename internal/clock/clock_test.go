package clock_test

import (
	"errors"
	"testing"
	"time"

	"github.com/etcdmend/etcdmend/internal/clock"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

// truth is when an entry was really written: one each 100 ms.
func truth(index uint64) time.Time { return noon.Add(time.Duration(index) * 100 * time.Millisecond) }

// renewing returns the clock of holders that take turns each half second. Each says how far off it is at an entry.
func renewing(holders ...func(index uint64) time.Duration) *clock.Clock {
	var stamps clock.Stamps
	for i := range uint64(200) {
		index, holder := 5*(i+1), int(i)%len(holders)
		at := truth(index).Add(holders[holder](index)).UnixMicro()
		stamps.ByIndex = append(stamps.ByIndex, clock.Stamp{At: index, Earliest: at, Latest: at + 1000, Source: string(rune('a' + holder))})
	}
	return clock.New(stamps)
}

func off(by time.Duration) func(uint64) time.Duration {
	return func(uint64) time.Duration { return by }
}

func TestIntervalsHoldTheTruth(t *testing.T) {
	right := off(0)
	stepsBack := func(index uint64) time.Duration {
		if index < 500 {
			return 10 * time.Second
		}
		return 0
	}
	for name, c := range map[string]struct {
		clock  *clock.Clock
		widest time.Duration
	}{
		"all right":               {renewing(right, right, right), 501 * time.Millisecond},
		"one of four years ahead": {renewing(right, right, right, off(90000*time.Hour)), 1001 * time.Millisecond},
		"one of three behind":     {renewing(right, off(-time.Hour), right), 1001 * time.Millisecond},
		"one of two ahead":        {renewing(right, off(20*time.Second)), 23 * time.Second},
		"one of two behind":       {renewing(right, off(-20*time.Second)), 23 * time.Second},
		"one of three steps back": {renewing(right, right, stepsBack), 1001 * time.Millisecond},
	} {
		for index := uint64(30); index < 970; index++ {
			when := c.clock.Of(index, 0)
			if truth(index).Before(when.Earliest) || truth(index).After(when.Latest) || when.Latest.Sub(when.Earliest) > c.widest {
				t.Fatalf("%s: entry %d is from %v, but was written %s", name, index, truth(index), when)
			}
			moment, err := c.clock.Resolve(truth(index))
			if isInSpan := err == nil; isInSpan && (moment.Index > index || truth(index).Sub(truth(moment.Index)) > c.widest+100*time.Millisecond) {
				t.Fatalf("%s: the time of entry %d stands for %s", name, index, moment)
			} else if !isInSpan && index > 300 && index < 700 {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
}

func TestTimeThatCameTwiceStandsForTheFirst(t *testing.T) {
	c := renewing(func(index uint64) time.Duration { return -time.Duration(index/500) * 20 * time.Second })
	// 40 s past noon was at entry 400, and again at entry 600.
	if moment, err := c.Resolve(noon.Add(40 * time.Second)); err != nil || moment.Index != 390 {
		t.Errorf("got %v and %v", moment, err)
	}
}

func TestOutOfReach(t *testing.T) {
	if _, err := clock.New(clock.Stamps{}).Resolve(noon); !errors.Is(err, clock.ErrNoClock) {
		t.Errorf("an empty clock gave %v", err)
	}
	for _, wanted := range []time.Time{noon, noon.Add(time.Hour)} {
		_, err := renewing(off(0)).Resolve(wanted)
		if out, ok := errors.AsType[*clock.OutOfReach](err); !ok || !out.Span.Latest.Equal(truth(1000).Add(time.Millisecond)) {
			t.Errorf("%v gave %v", wanted, err)
		}
	}
}

func TestParse(t *testing.T) {
	now := time.Date(2026, 12, 26, 3, 0, 0, 0, time.FixedZone("CET", 3600))
	for typed, want := range map[string]string{
		"02:05":                     "2026-12-26T01:05:00Z",
		"23:50:10":                  "2026-12-25T22:50:10Z",
		"2026-12-25 14:05":          "2026-12-25T13:05:00Z",
		"2026-12-25 14:05:03.5 CET": "2026-12-25T13:05:03.5Z",
		"2026-12-25 14:05 UTC":      "2026-12-25T14:05:00Z",
		"2026-12-25T14:05:00-05:00": "2026-12-25T19:05:00Z",
		"90m":                       "2026-12-26T00:30:00Z",
		"2d ago":                    "2026-12-24T02:00:00Z",
	} {
		if got, err := clock.Parse(typed, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q gave %v and %v, want %s", typed, got, err, want)
		}
	}
	for _, typed := range []string{"", "yesterday", "25:00", "1405", "2026-12-25 14:05 PST"} {
		if got, err := clock.Parse(typed, now); err == nil {
			t.Errorf("%q gave %v", typed, got)
		}
	}
}
