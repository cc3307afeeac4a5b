package inspect

import (
	"hash/crc32"
	"hash/maphash"
	"slices"

	"github.com/etcdmend/etcdmend/snapdb"
)

// neverCompacted is what etcd reports in place of a compaction's revision.
const neverCompacted = -1

// Hash is etcd's answer to HashKV.
type Hash struct {
	Hash            uint32 `json:"hash"`
	Revision        int64  `json:"revision"`
	CompactRevision int64  `json:"compact_revision"`
}

// Hash sums the history up to a revision as a freshly started etcd does. 3.5, 3.6
// and 3.7 share one rule, but two things can give a server another answer:
//
//   - Until it restarts, it answers for the revision of a recent compaction with
//     the sum that it took while compacting, which covers the dropped history.
//   - Early patches of 3.4 and 3.5 refuse the compacted revision itself.
//
// The sum is a CRC of every record after the compaction, and of those older ones that
// are still their key's latest. Say that a is put at 2 and 6, b at 3, and the db is
// compacted at 4. The hash at 5 covers records 2 and 3; that at 6 covers 3 and 6.
func (s *Store) Hash(revision int64) (Hash, error) {
	revision, err := s.Resolve(revision)
	if err != nil {
		return Hash{}, err
	}
	hash := Hash{Revision: revision, CompactRevision: neverCompacted}
	counts := func(int64) bool { return true }
	if s.Compacted() > 0 {
		hash.CompactRevision = s.Compacted()
		if counts, err = s.hashedSurvivors(revision); err != nil {
			return Hash{}, err
		}
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	hash.Hash = crc32.Checksum([]byte(snapdb.KeyBucket), table)
	err = s.scan(snapdb.Scan{Bucket: snapdb.KeyBucket}, func(item *snapdb.Item) error {
		at, err := snapdb.ParseRevision(item.Key)
		switch {
		case err != nil:
			s.Skipped.row(snapdb.KeyBucket, item, err)
		case at.Main > revision:
			return snapdb.ErrStop
		case at.Main == hash.CompactRevision && at.Tombstone: // compaction keeps it only since 3.5.16
		case at.Main > hash.CompactRevision || counts(item.Offset):
			hash.Hash = crc32.Update(crc32.Update(hash.Hash, table, item.Key), table, item.Value)
		}
		return nil
	})
	return hash, err
}

// hashedSurvivors returns a test, by offset, of whether a record from before the
// compaction is hashed. It is if it is still its key's latest at the revision asked
// for, or if no key at all exists then.
func (s *Store) hashedSurvivors(revision int64) (func(offset int64) bool, error) {
	kept, anyKey, err := s.survivorsAt(revision)
	if err == nil && !anyKey {
		if s.ScheduledCompaction <= s.FinishedCompaction {
			return func(int64) bool { return true }, nil
		}
		// etcd would first finish the compaction, and leave only these.
		kept, _, err = s.survivorsAt(s.Compacted())
	}
	return func(offset int64) bool {
		_, found := slices.BinarySearch(kept, offset)
		return found
	}, err
}

// survivorsAt returns the sorted offsets of the records from before the compaction
// that are their key's latest at a revision. Like etcd's own index, it takes a
// revision bump for a put of the empty key.
func (s *Store) survivorsAt(revision int64) (offsets []int64, anyKey bool, err error) {
	const later = 0 // in place of the offset of a record after the compaction
	// Keys go by a 128-bit fingerprint, which spares a copy of each.
	seeds := [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	latest := map[[2]uint64]int64{}
	err = s.Records(func(r *Record) error {
		switch key := [2]uint64{maphash.Bytes(seeds[0], r.Key), maphash.Bytes(seeds[1], r.Key)}; {
		case r.Main > revision:
			return snapdb.ErrStop
		case r.Tombstone:
			delete(latest, key)
		case r.Main > s.Compacted():
			latest[key] = later
		default:
			latest[key] = r.Offset
		}
		return nil
	})
	offsets = make([]int64, 0, len(latest))
	for _, offset := range latest {
		if offset != later {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	return offsets, len(latest) > 0, err
}
