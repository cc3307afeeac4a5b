package inspect

import (
	"slices"

	"github.com/etcdmend/etcdmend/snapdb"
)

// How bbolt lays out the pages of a defragmented file.
const (
	pageHeader    = 16
	elementHeader = 16
	revisionSize  = 17 // the key of a branch element
	minElements   = 2  // in each half of a split page
	fillPercent   = 90
	// fixedPages are the meta pages, the list of buckets, and the two that a new file starts with.
	fixedPages = 5
)

// sizeAfterDefrag predicts the db size with records of these sizes, in order of
// revision. Counting bytes is not enough: values of 1 KB leave a third of each page empty.
// So it packs the records into leaves as bbolt does, then one key for each leaf into
// branches, and so on up to the root. With pages of 4 KB, 300 records of 1 KB make
// 100 leaves of three, and one branch.
func sizeAfterDefrag(records []int32, buckets []snapdb.BucketUsage, pageSize int64) int64 {
	pages := int64(fixedPages)
	for level := records; len(level) > 0; {
		nodes, used := pack(level, pageSize)
		pages += used
		if nodes == 1 {
			break
		}
		level = slices.Repeat([]int32{revisionSize}, nodes)
	}
	for _, b := range buckets {
		if b.Bucket != snapdb.KeyBucket && b.Pages > 0 {
			pages += (b.Bytes+b.Keys*elementHeader)*100/fillPercent/pageSize + 1
		}
	}
	return pages * pageSize
}

// pack fills one level of a tree, and returns its nodes and the pages that they span.
func pack(items []int32, pageSize int64) (nodes int, pages int64) {
	for ; len(items) > 0; nodes++ {
		size, n := int64(pageHeader), 0
		last := len(items) <= 2*minElements
		for ; n < len(items); n++ {
			grown := size + elementHeader + int64(items[n])
			if !last && n >= minElements && grown > pageSize*fillPercent/100 {
				break
			}
			size = grown
		}
		items = items[n:]
		pages += (size + pageSize - 1) / pageSize
	}
	return nodes, pages
}
