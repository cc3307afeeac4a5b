package inspect

import (
	"slices"

	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Stats says where a backend's space goes. It holds keys, unescaped, but no values.
type Stats struct {
	Revision        int64 `json:"revision"`
	CompactRevision int64 `json:"compact_revision"`
	FileSize        int64 `json:"file_size"`
	// Size is what etcd reports, and holds against its quota. The file may have
	// room beyond it. It is the sum of the next five.
	Size int64 `json:"size"`
	// Usage is that of all keys together.
	Usage
	// OtherBytes are the rows of leases, users, members and the like.
	OtherBytes int64 `json:"other_bytes"`
	// OverheadBytes are the headers, branches and unfilled parts of the pages in use.
	OverheadBytes int64 `json:"overhead_bytes"`
	FreeBytes     int64 `json:"free_bytes"`

	// SizeAfterDefrag is the Size to expect after a defrag alone, and
	// SizeAfterCompaction after one that follows a compaction at Revision.
	SizeAfterDefrag     int64 `json:"size_after_defrag"`
	SizeAfterCompaction int64 `json:"size_after_compaction"`

	// These are ranked by their bytes with history, and MostRewritten by revisions.
	Prefixes      []Group `json:"prefixes"`
	Resources     []Group `json:"resources"`
	Namespaces    []Group `json:"namespaces"`
	LargestKeys   []Group `json:"largest_keys"`
	MostRewritten []Group `json:"most_rewritten"`
}

// keyUsage is the Usage of one key, while the records are being read.
type keyUsage struct {
	Usage
	latest int // the place of its last record among all
}

// Stats reads the whole file once, and keeps the first top of each ranking.
func (s *Store) Stats(top int) (*Stats, error) {
	stats := &Stats{Revision: s.Revision, CompactRevision: s.Compacted(), FileSize: s.DB.Size, Size: s.DB.Allocated()}
	keys := map[string]*keyUsage{}
	var sizes []int32
	var r Record
	survey, err := s.survey(func(bucket snapdb.Bucket, item *snapdb.Item) error {
		size := len(item.Key) + len(item.Value)
		if bucket != snapdb.KeyBucket || !s.decode(&r, item) || r.IsBump() {
			stats.OtherBytes += int64(size)
			return nil
		}
		key := keys[string(r.Key)]
		if key == nil {
			key = new(keyUsage)
			keys[string(r.Key)] = key
		}
		key.record(int64(size), r.Tombstone)
		key.latest = len(sizes)
		sizes = append(sizes, int32(size))
		return nil
	})
	if err != nil {
		return nil, err
	}
	stats.rank(keys, top)
	pageSize := int64(s.DB.Meta.PageSize)
	stats.FreeBytes = stats.Size - survey.UsedPages*pageSize
	stats.OverheadBytes = stats.Size - stats.FreeBytes - stats.Bytes() - stats.OtherBytes
	stats.SizeAfterDefrag = sizeAfterDefrag(sizes, survey.Buckets, pageSize)
	stats.SizeAfterCompaction = sizeAfterDefrag(liveSizes(keys, sizes), survey.Buckets, pageSize)
	return stats, nil
}

func liveSizes(keys map[string]*keyUsage, sizes []int32) []int32 {
	live := make([]int32, len(sizes))
	for _, key := range keys {
		live[key.latest] = int32(key.LiveBytes)
	}
	return slices.DeleteFunc(live, func(size int32) bool { return size == 0 })
}

func (stats *Stats) rank(keys map[string]*keyUsage, top int) {
	prefixes, resources, namespaces := groups{}, groups{}, groups{}
	largest, rewritten := newRanking(top, byStoredBytes), newRanking(top, byRevisions)
	for name, key := range keys {
		stats.add(key.Usage)
		prefixes.add(prefixOf(name), key.Usage)
		if object, ok := usualRoots.Parse(name); ok {
			resources.add(object.Resource, key.Usage)
			if object.Namespace != "" {
				namespaces.add(object.Namespace, key.Usage)
			}
		}
		largest.offer(Group{name, key.Usage})
		if key.Revisions > 1 {
			rewritten.offer(Group{name, key.Usage})
		}
	}
	stats.Prefixes = topValues(prefixes, top, byStoredBytes)
	stats.Resources = topValues(resources, top, byStoredBytes)
	stats.Namespaces = topValues(namespaces, top, byStoredBytes)
	stats.LargestKeys, stats.MostRewritten = largest.best, rewritten.best
}

// Buckets returns the size of each bucket, in the file's order.
func (s *Store) Buckets() ([]snapdb.BucketUsage, error) {
	survey, err := s.survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err != nil {
		return nil, err
	}
	return survey.Buckets, nil
}

func (s *Store) survey(visit func(snapdb.Bucket, *snapdb.Item) error) (*snapdb.Survey, error) {
	survey, err := s.DB.Survey(visit)
	if err != nil {
		return nil, err
	}
	for _, damage := range survey.Damage {
		s.Skipped.page(damage)
	}
	return survey, nil
}

var usualRoots = kube.UsualRoots()
