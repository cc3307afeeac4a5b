package model

import (
	"cmp"
	"slices"
	"sort"
)

// Range is a key, or the keys from it up to End. An End of one zero byte means every later key.
type Range struct{ Key, End string }

const openEnd = "\x00"

// Contains reports whether a key lies in the range.
func (r Range) Contains(key string) bool {
	if r.End == "" {
		return key == r.Key
	}
	return r.Key <= key && (r.End == openEnd || key < r.End)
}

// Ranges each have an End.
type Ranges []Range

// Merged returns the same keys as ranges that are in order, and do not overlap.
func (all Ranges) Merged() (merged Ranges) {
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.Key, b.Key) })
	for _, r := range all {
		switch last := len(merged) - 1; {
		case !r.Contains(r.Key):
		case last < 0 || !merged[last].Contains(r.Key):
			merged = append(merged, r)
		case r.End == openEnd || !merged[last].Contains(r.End):
			merged[last].End = r.End
		}
	}
	return merged
}

// Contain reports whether one of some merged ranges has a key.
func (all Ranges) Contain(key string) bool {
	i := sort.Search(len(all), func(i int) bool { return all[i].Key > key }) - 1
	return i >= 0 && all[i].Contains(key)
}
