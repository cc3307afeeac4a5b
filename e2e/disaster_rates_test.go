package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
)

// floors are in per cent of a family's harmful scenes. whole is of those among
// them whose data is still in some file.
type floors struct{ inPlace, whole, honest int }

// A life differs from run to run, as its server is real, and its scenes share its luck.
// So a short run has floors of its own, well below what its seeds give.
var disasterFloors = map[disaster.Family]struct{ short, long floors }{
	disaster.PowerCut:       {short: floors{30, 70, 85}, long: floors{62, 98, 95}},
	disaster.PowerCutBackup: {short: floors{30, 50, 70}, long: floors{65, 80, 95}},
	// Many mistakes destroy the only copy of some keys, or the log that repair needs.
	disaster.Mistakes:   {short: floors{15, 40, 70}, long: floors{28, 60, 80}},
	disaster.DiskFaults: {short: floors{20, 45, 65}, long: floors{30, 70, 90}},
	// Files seldom prove which backup a cluster was restored from, so most of these need the user's word.
	disaster.Restores: {short: floors{0, 40, 65}, long: floors{10, 90, 90}},
	// A stale member needs no repair.
	disaster.StaleMember: {short: floors{0, 60, 60}, long: floors{0, 90, 95}},
}

const (
	// fewestForFloor is below what each family has in a run of the default size.
	fewestForFloor = 6
	// longRun is the number of seeds, of all families, from which the long floors hold.
	longRun = 1500
)

// share is how many of some scenes had an outcome.
type share struct{ count, of int }

func (s *share) add(outcome bool) {
	s.of++
	if outcome {
		s.count++
	}
}

func (s share) isBelow(floor int) bool { return s.of >= fewestForFloor && 100*s.count < floor*s.of }

func (s share) String() string {
	return fmt.Sprintf("%d of %d (%.1f%%)", s.count, s.of, 100*float64(s.count)/float64(max(1, s.of)))
}

type familyCounts struct {
	scenes, setAside int
	faults           map[faultKind]int
	// harmful is of the scenes whose results were judged, and the rest is of the harmful ones.
	harmful, inPlace, whole, honest share
	// wholeOfKept is of those whose data is still in some file.
	wholeOfKept share
}

func (c *familyCounts) add(h *hearing) {
	c.scenes++
	c.setAside += h.scene.SetAside
	for kind := range h.faults {
		c.faults[kind]++
	}
	if !h.hasResults {
		return
	}
	c.harmful.add(h.scene.Harmful)
	if !h.scene.Harmful {
		return
	}
	c.inPlace.add(h.inPlace)
	c.whole.add(h.whole)
	c.honest.add(h.honest)
	if h.scene.HasAllData() {
		c.wholeOfKept.add(h.whole)
	}
}

// shortfalls lists the floors that the counts are below.
func (c *familyCounts) shortfalls(want floors) (lines []string) {
	// Most disasters do harm. If few do, the rates say nothing.
	const leastHarmful = 25
	for _, rate := range []struct {
		name  string
		got   share
		floor int
	}{
		{"did harm", c.harmful, leastHarmful},
		{"mended in place", c.inPlace, want.inPlace},
		{"whole, with their data in some file", c.wholeOfKept, want.whole},
		{"with an honest result", c.honest, want.honest},
	} {
		if rate.got.isBelow(rate.floor) {
			lines = append(lines, fmt.Sprintf("%s %s, want at least %d%%", rate.got, rate.name, rate.floor))
		}
	}
	return lines
}

type disasterRates struct {
	mu       sync.Mutex
	families map[disaster.Family]*familyCounts
}

func newDisasterRates() *disasterRates {
	return &disasterRates{families: map[disaster.Family]*familyCounts{}}
}

func (r *disasterRates) add(h *hearing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.families[h.scene.Family] == nil {
		r.families[h.scene.Family] = &familyCounts{faults: map[faultKind]int{}}
	}
	r.families[h.scene.Family].add(h)
}

func (r *disasterRates) log(t *testing.T) {
	for _, family := range slices.Sorted(maps.Keys(r.families)) {
		c := r.families[family]
		var faults []string
		for _, kind := range faultKinds {
			faults = append(faults, fmt.Sprintf("%d %s", c.faults[kind], strings.ToLower(string(kind))))
		}
		t.Logf("%s: %d seeds, and %d draws set aside as invisible; %s", family, c.scenes, c.setAside, strings.Join(faults, ", "))
		if c.harmful.of == 0 {
			continue
		}
		t.Logf("%s: harmful %s; mended in place %s; whole %s; whole of those with their data in some file %s; an honest result %s",
			family, c.harmful, c.inPlace, c.whole, c.wholeOfKept, c.honest)
	}
}

// requireFloors holds none for a run below the default size, which may have only one hard life.
func (r *disasterRates) requireFloors(t *testing.T, seeds uint64) {
	if seeds < defaultDisasterSeeds {
		return
	}
	for _, family := range slices.Sorted(maps.Keys(r.families)) {
		want := disasterFloors[family].short
		if seeds >= longRun {
			want = disasterFloors[family].long
		}
		for _, shortfall := range r.families[family].shortfalls(want) {
			t.Errorf("%s: %s", family, shortfall)
		}
	}
}

func TestDisasterFloorsFailAProductThatAlwaysRefuses(t *testing.T) {
	t.Parallel()
	rates := newDisasterRates()
	for seed := range defaultDisasterSeeds {
		rates.add(&hearing{scene: &disaster.Scene{Family: disaster.FamilyOf(seed), Harmful: true}, hasResults: true})
	}
	for family, counts := range rates.families {
		if len(counts.shortfalls(disasterFloors[family].short)) == 0 {
			t.Errorf("%s: no floor fails in a run of the default size", family)
		}
	}
}
