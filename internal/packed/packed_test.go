package packed

import (
	"math/rand/v2"
	"testing"
)

func TestTableAgreesWithMap(t *testing.T) {
	var table Table[int]
	numbers := map[uint64]int{}
	random := rand.New(rand.NewPCG(1, 2))
	for range 10 * blockItems {
		hash := -random.Uint64N(4*blockItems) * (1<<30 + 1) // these crowd, and wrap around
		want, known := numbers[hash]
		if found := table.Find(hash); (found != nil) != known || known && *found != want {
			t.Fatalf("Find(%x) = %v, want %d, %t", hash, found, want, known)
		}
		if !known {
			want = len(numbers)
		}
		if number, isNew := table.Add(hash); number != want || isNew == known {
			t.Fatalf("Add(%x) = %d, %t, want %d, %t", hash, number, isNew, want, !known)
		}
		numbers[hash], *table.At(want) = want, want
	}
}
