package inspect

import (
	"cmp"
	"maps"
	"slices"
)

// ranking keeps the first top of the items that it is offered. It is for items
// that are too many to sort: every key of a db, or every entry of a log.
type ranking[T any] struct {
	top   int
	order func(a, b T) int
	best  []T
}

func newRanking[T any](top int, order func(a, b T) int) *ranking[T] {
	return &ranking[T]{top: top, order: order, best: []T{}}
}

// offer returns the ranking's copy of the item, or nil if it ranks too low.
func (r *ranking[T]) offer(item T) *T {
	place, _ := slices.BinarySearchFunc(r.best, item, r.order)
	if place >= r.top {
		return nil
	}
	r.best = slices.Insert(r.best[:min(len(r.best), r.top-1)], place, item)
	return &r.best[place]
}

// heavierFirst orders a and b by their weights, and by their names among equals.
func heavierFirst[Name cmp.Ordered](a, b int64, nameA, nameB Name) int {
	if a != b {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(nameA, nameB)
}

// topValues returns the first top of a map's values in some order. It is never nil.
func topValues[T any](byName map[string]T, top int, order func(a, b T) int) []T {
	values := slices.AppendSeq(make([]T, 0, len(byName)), maps.Values(byName))
	slices.SortFunc(values, order)
	return values[:min(top, len(values))]
}

// prefixOf returns the first two folders of a key, such as /registry/pods/, by
// which totals are grouped.
func prefixOf[T ~string | ~[]byte](key T) T {
	end, folders := 0, 0
	for i := 1; i < len(key) && folders < 2; i++ { // a leading slash ends no folder
		if key[i] == '/' {
			end = i + 1
			folders++
		}
	}
	return key[:end]
}
