package packed

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestStringsKeepWhatWasAdded(t *testing.T) {
	var store Strings
	added := map[StringRef]string{}
	for i, length := range []int{0, 3, blockBytes - 3, 0, 1, 2 * blockBytes, 5} {
		text := strings.Repeat(string(rune('a'+i)), length)
		added[store.Add([]byte(text))] = text
	}
	for ref, want := range added {
		if got := store.At(ref); got != want {
			t.Errorf("At(%v) = %.9q of %d bytes, want %.9q of %d", ref, got, len(got), want, len(want))
		}
	}
}

func TestTableAgreesWithMap(t *testing.T) {
	var table Table[int]
	numbers := map[uint64]int{}
	random := rand.New(rand.NewPCG(1, 2))
	for range 10 * blockItems {
		hash := -random.Uint64N(4*blockItems) * 24 // these crowd, and wrap around
		table.Warm([]uint64{hash})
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
