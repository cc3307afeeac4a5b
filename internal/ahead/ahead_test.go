package ahead

import (
	"errors"
	"slices"
	"testing"
)

func TestItemsComeInOrderAndThenTheError(t *testing.T) {
	const count = 3*batchSize + 1
	failure := errors.New("failed")
	seen := 0
	var last error
	for item, err := range Of(func(yield func(int, error) bool) {
		for i := range count {
			if !yield(i, nil) {
				return
			}
		}
		yield(0, failure)
	}) {
		if last = err; err == nil && item == seen {
			seen++
		}
	}
	if seen != count || !errors.Is(last, failure) {
		t.Errorf("got %d items in order and the error %v, want %d and %v", seen, last, count, failure)
	}
}

func TestLeavingTheLoopEndsTheSequence(t *testing.T) {
	hasEnded := false
	for range Of(func(yield func(int, error) bool) {
		for yield(0, nil) {
		}
		hasEnded = true
	}) {
		break
	}
	if !hasEnded {
		t.Error("the sequence still runs")
	}
}

// The first item cannot end until the last of its width has begun.
func TestMapWorksAtOnceAndYieldsInOrder(t *testing.T) {
	items, thirdHasBegun := []int{1, 2, 3, 4, 5}, make(chan struct{})
	got := slices.Collect(Map(slices.Values(items), 3, func(item int) int {
		switch item {
		case 1:
			<-thirdHasBegun
		case 3:
			close(thirdHasBegun)
		}
		return item
	}))
	if !slices.Equal(got, items) {
		t.Errorf("got %v", got)
	}
}
