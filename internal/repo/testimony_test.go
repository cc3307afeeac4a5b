package repo

import (
	"math/rand/v2"
	"testing"
	"time"
)

// Three savers look each second. One has a clock that is wrong by anything up to a day, or a member that hangs.
func TestIntervalHoldsTheTrueTime(t *testing.T) {
	second := time.Second.Microseconds()
	written := 1_000_000 * second
	random := rand.New(rand.NewPCG(1, 2))
	saying := func(offset int64) stamp {
		seen := written + 1 + random.Int64N(second)
		return stamp{Index: 1, Quiet: seen - 3*second + offset, Silent: seen - second - 1 + offset, Seen: seen + offset, Voters: 3}
	}
	for range 100_000 {
		offset := random.Int64N(second<<random.IntN(17)) * (1 - 2*random.Int64N(2))
		odd := saying(offset)
		if hangs := offset > 0 && random.IntN(2) == 0; hangs {
			odd.Quiet = written - 3*second
		}
		said := []stamp{saying(0), odd, saying(0)}
		if earliest, latest := weigh(said); earliest > written || latest < written || latest-earliest > 4*second {
			t.Fatalf("with one off by %d µs, a write at %d is dated %d to %d", offset, written, earliest, latest)
		}
	}
}
