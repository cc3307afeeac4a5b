package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/badblock"
	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

const defaultDisasterSeeds = 3 * disaster.SeedsPerLife

var (
	disasterSeed    = flag.Uint64("disaster-seed", 0, "first seed of the disasters")
	disasterSeeds   = flag.Uint64("disaster-seeds", defaultDisasterSeeds, "number of disasters")
	disasterKeep    = flag.String("disaster-keep", "", "`folder` for the scene of each seed that is judged wrongly or not mended")
	disasterKeepAll = flag.Bool("disaster-keep-all", false, "with -disaster-keep, keep the scene of every seed")
	disasterReplay  = flag.String("disaster-replay", "", "judge the scenes that were kept in this `folder`, with no server, in place of new ones")
)

// disasterReleases take turns. Their number shares no factor with the periods of a life's traits.
var disasterReleases = []etcdtest.Release{
	etcdtest.V35, etcdtest.V36, etcdtest.V37, etcdtest.V359, etcdtest.V37, etcdtest.V35, etcdtest.V36,
}

// TestDisasters lets real etcd judge what repair and recover make of seeded disasters.
// It fails on a wrong result, on a broken property, and when too few are mended.
// Its subtests are life/seed and family/part, so -run can pick a family or a part.
// For a long run, and then to judge its scenes again:
//
//	go test ./e2e -v -run '^TestDisasters$' -timeout 0 -disaster-seeds 3000 -disaster-keep /tmp/kept
//	go test ./e2e -v -run '^TestDisasters$' -timeout 0 -disaster-replay /tmp/kept
func TestDisasters(t *testing.T) {
	t.Parallel()
	if *disasterReplay != "" {
		replayDisasters(t, *disasterReplay)
		return
	}
	runDisasters(t, disasterReleases, *disasterSeeds)
}

func runDisasters(t *testing.T, releases []etcdtest.Release, count uint64) {
	rates := newDisasterRates()
	// A cleanup runs once the parallel lives are over.
	t.Cleanup(func() {
		rates.log(t)
		rates.requireFloors(t, count)
	})
	first, end := *disasterSeed, *disasterSeed+count
	for number := first / disaster.SeedsPerLife; number*disaster.SeedsPerLife < end; number++ {
		t.Run(fmt.Sprint("life ", number), func(t *testing.T) {
			t.Parallel()
			life := disaster.Live(t, number, releases[number%uint64(len(releases))])
			t.Log(life)
			for seed := max(first, number*disaster.SeedsPerLife); seed < min(end, (number+1)*disaster.SeedsPerLife); seed++ {
				t.Run(sceneName(seed), func(t *testing.T) {
					h := hear(t, life.Strike(t, seed), rates)
					if *disasterKeep != "" && (*disasterKeepAll || h.isNotable()) {
						h.keep(t, *disasterKeep)
					}
				})
			}
		})
	}
}

// replayDisasters holds no floors, since a folder may have only the hard scenes.
func replayDisasters(t *testing.T, folder string) {
	kept, err := filepath.Glob(filepath.Join(folder, "*", disaster.SceneFile))
	must(t, err)
	if len(kept) == 0 {
		t.Fatalf("%s has no folder with a %s", folder, disaster.SceneFile)
	}
	rates := newDisasterRates()
	t.Cleanup(func() { rates.log(t) })
	// This level stands in for the lives, so that one -run pattern fits both kinds of run.
	t.Run("kept", func(t *testing.T) {
		for _, path := range kept {
			scene := disaster.Load(t, filepath.Dir(path))
			t.Run(sceneName(scene.Seed), func(t *testing.T) {
				t.Parallel()
				hear(t, scene, rates)
			})
		}
	})
}

func sceneName(seed uint64) string { return fmt.Sprintf("seed %d %s", seed, disaster.FamilyOf(seed)) }

func hear(t *testing.T, scene *disaster.Scene, rates *disasterRates) *hearing {
	if bad := scene.Unreadable; bad != nil {
		badblock.Mark(t, filepath.Join(scene.Dir, bad.File), bad.Offset)
	}
	h := &hearing{scene: scene, faults: map[faultKind]bool{}}
	h.part(t, "results", h.judgeResults)
	h.part(t, "one judge", h.requireOneJudge)
	h.part(t, "more evidence", h.requireEvidenceHelps)
	rates.add(h)
	if h.isNotable() {
		t.Log(h.summary())
	}
	return h
}

func (h *hearing) isNotable() bool {
	isUnmended := h.hasResults && h.scene.Harmful && !h.inPlace
	return len(h.faults) > 0 || isUnmended
}

func (h *hearing) summary() string {
	return fmt.Sprintf("seed %d, etcd %s: %s | %s | %s", h.scene.Seed, h.scene.Release, h.label(), h.scene, strings.Join(h.said, " | "))
}

// label is the worst that can be said of a hearing, as one word to search for.
func (h *hearing) label() string {
	for _, kind := range faultKinds {
		if h.faults[kind] {
			return string(kind)
		}
	}
	switch {
	case h.inPlace || !h.scene.Harmful:
		return "FINE"
	case h.whole:
		return "NOT-IN-PLACE"
	case !h.scene.HasAllData():
		return fmt.Sprintf("DATA-GONE %+v", h.scene.Gone)
	default:
		return "NOT-WHOLE"
	}
}

// keep saves the scene, and all that the commands printed.
func (h *hearing) keep(t *testing.T, parent string) {
	folder := filepath.Join(parent, fmt.Sprintf("seed-%d-etcd-%s", h.scene.Seed, h.scene.Release))
	h.scene.Keep(t, folder)
	for name, text := range map[string]string{"summary.txt": h.summary(), "details.txt": strings.Join(h.transcript, "\n\n")} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), 0o600))
	}
}
