package e2e

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
)

// disasterFloors are in per cent. inPlace is of a family's harmful scenes, and whole of
// those among them in which the damage is not known to have destroyed a live value.
var disasterFloors = map[disaster.Family]struct{ inPlace, whole int }{
	disaster.PowerCut: {inPlace: 80, whole: 94},
	// Many mistakes destroy the only copy of some keys, or the log that repair needs.
	disaster.Mistakes: {inPlace: 28, whole: 60},
}

// A life differs from run to run, as its server is real. So that no run fails by chance,
// a short one may fall below a floor by some points, and one of a few seeds has none.
const (
	fewestForFloor = 10
	shortRun       = 300
	shortRunSlack  = 28
)

type familyCounts struct {
	scenes, wrong, missed int
	// The rest count harmful scenes.
	harmful, inPlace, whole, valuesLeft int
}

type disasterRates struct {
	mu       sync.Mutex
	families map[disaster.Family]familyCounts
}

func newDisasterRates() *disasterRates {
	return &disasterRates{families: map[disaster.Family]familyCounts{}}
}

func (r *disasterRates) add(h *hearing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := func(counter *int, applies bool) {
		if applies {
			*counter++
		}
	}
	c, harmful := r.families[h.scene.Family], h.scene.Harmful
	c.scenes++
	count(&c.wrong, len(h.wrong) > 0)
	count(&c.missed, len(h.missed) > 0)
	count(&c.harmful, harmful)
	count(&c.inPlace, harmful && h.inPlace)
	count(&c.whole, harmful && h.whole)
	count(&c.valuesLeft, harmful && h.scene.ValuesGone == 0)
	r.families[h.scene.Family] = c
}

func (r *disasterRates) report(t *testing.T) {
	for _, family := range slices.Sorted(maps.Keys(r.families)) {
		c := r.families[family]
		share := func(count int) int { return 100 * count / max(1, c.harmful) }
		t.Logf("%s: %d seeds, %d wrong, %d missed by verify or check; of %d harmful, %d (%d%%) mended in place, %d (%d%%) whole",
			family, c.scenes, c.wrong, c.missed, c.harmful, c.inPlace, share(c.inPlace), c.whole, share(c.whole))
		if family == disaster.PowerCut {
			t.Logf("%s: %d (%d%%) of the harmful have every live value in the files", family, c.valuesLeft, share(c.valuesLeft))
		}
		// Most disasters do harm. If few do, the rates say nothing.
		if c.scenes >= 2*fewestForFloor && c.harmful < c.scenes/4 {
			t.Errorf("%s: only %d of %d seeds did harm", family, c.harmful, c.scenes)
		}
		floor := disasterFloors[family]
		if c.harmful < shortRun {
			floor.inPlace -= shortRunSlack
			floor.whole -= shortRunSlack
		}
		tooFewMended := share(c.inPlace) < floor.inPlace || 100*c.whole < floor.whole*c.valuesLeft
		if c.harmful >= fewestForFloor && tooFewMended {
			t.Errorf("%s: want at least %d%% mended in place and %d%% whole", family, floor.inPlace, floor.whole)
		}
	}
}
