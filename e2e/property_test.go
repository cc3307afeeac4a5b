package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "seed of the first random history")
	seedCount = flag.Uint64("seeds", 4, "number of random histories")
)

// TestRandomHistories holds the tool to the matrix's standard on directories
// that nobody designed. A seed fixes the steps, though not who wins an
// election or what a kill cuts off. For a long run:
//
//	go test ./e2e -run RandomHistories -timeout 0 -seed 100 -seeds 200
func TestRandomHistories(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			size := 1 + 2*int(seed%2)
			s := liveAtRandom(t, random, size)
			// The oldest minor is always a target, so that most histories end in a downgrade.
			for _, target := range []etcdtest.Release{pick(random, targets[:2]), pick(random, targets[2:])} {
				t.Run(string(target), func(t *testing.T) { holdToStandard(t, s, target) })
			}
		})
	}
}

func pick[E any](random *rand.Rand, choices []E) E { return choices[random.IntN(len(choices))] }
