package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var (
	disasterSeed  = flag.Uint64("disaster-seed", 0, "first seed of the disasters")
	disasterSeeds = flag.Uint64("disaster-seeds", 3*disaster.SeedsPerLife, "number of disasters")
	disasterKeep  = flag.String("disaster-keep", "", "`folder` for the damaged files of each seed that is judged wrongly or not mended")
)

// disasterReleases take turns. Their number shares no factor with the periods of a life's traits.
var disasterReleases = []etcdtest.Release{
	etcdtest.V35, etcdtest.V36, etcdtest.V37, etcdtest.V359, etcdtest.V37, etcdtest.V35, etcdtest.V36,
}

// TestDisasters lets real etcd judge what repair and recover make of seeded
// disasters. It fails on a wrong result, and when too few are mended. For a long run:
//
//	go test ./e2e -v -run '^TestDisasters$' -timeout 0 -disaster-seeds 2000 -disaster-keep /tmp/kept
func TestDisasters(t *testing.T) {
	t.Parallel()
	runDisasters(t, disasterReleases, *disasterSeeds)
}

func runDisasters(t *testing.T, releases []etcdtest.Release, count uint64) {
	rates := newDisasterRates()
	// A cleanup runs once the parallel lives are over.
	t.Cleanup(func() { rates.report(t) })
	first, end := *disasterSeed, *disasterSeed+count
	for number := first / disaster.SeedsPerLife; number*disaster.SeedsPerLife < end; number++ {
		t.Run(fmt.Sprint("life ", number), func(t *testing.T) {
			t.Parallel()
			release := releases[number%uint64(len(releases))]
			life := disaster.Live(t, number, release)
			t.Log(life)
			for seed := max(first, number*disaster.SeedsPerLife); seed < min(end, (number+1)*disaster.SeedsPerLife); seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					h := &hearing{t: t, life: life, release: release, scene: life.Strike(t, seed)}
					h.judge()
					rates.add(h)
					h.report(seed)
				})
			}
		})
	}
}

func (h *hearing) report(seed uint64) {
	failed := len(h.wrong)+len(h.missed) > 0
	if !failed && (h.inPlace || !h.scene.Harmful) {
		return
	}
	summary := fmt.Sprintf("seed %d, etcd %s: %s | %s | %s", seed, h.release, h.label(), h.scene, strings.Join(h.said, " | "))
	h.t.Log(summary)
	for _, wrong := range h.wrong {
		h.t.Error("wrong result: " + wrong)
	}
	for _, missed := range h.missed {
		h.t.Error("missed harm: " + missed)
	}
	if *disasterKeep != "" {
		h.keep(filepath.Join(*disasterKeep, fmt.Sprintf("seed-%d-etcd-%s", seed, h.release)), summary)
	}
}

// label is the worst that can be said of a hearing, as one word to search for.
func (h *hearing) label() string {
	switch {
	case len(h.wrong) > 0:
		return "WRONG"
	case len(h.missed) > 0:
		return "MISSED"
	case h.whole:
		return "NOT-IN-PLACE"
	case h.scene.ValuesGone > 0:
		return fmt.Sprintf("VALUES-GONE (%d)", h.scene.ValuesGone)
	default:
		return "NOT-WHOLE"
	}
}

// keep saves the damaged files, the oracle, and all that the commands printed.
func (h *hearing) keep(folder, summary string) {
	t := h.t
	must(t, os.RemoveAll(folder))
	h.scene.CopyTo(t, folder)
	if h.scene.From != "" {
		must(t, etcdtest.CopyTo(h.scene.From, filepath.Join(folder, "from")))
	}
	var oracle strings.Builder
	want := h.scene.Want
	fmt.Fprintf(&oracle, "revision %d, compacted %d, hash %d\nleases %v\nusers %v\n", want.Revision, want.CompactRevision, want.Hash, want.LeaseTTLs, want.Users)
	for _, key := range want.Keys {
		fmt.Fprintln(&oracle, describeKey(key))
	}
	details := append(append([]string{h.life.String()}, h.wrong...), h.transcript...)
	for name, text := range map[string]string{"summary.txt": summary, "want.txt": oracle.String(), "details.txt": strings.Join(details, "\n\n")} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text+"\n"), 0o600))
	}
}
