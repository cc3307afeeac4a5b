package inspect

import (
	"cmp"
	"math"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// Unapplied counts the log's entries that may change keys and came after the last
// one in the store, and returns the index of the first. The log may be nil.
func (s *Store) Unapplied(log *wal.Log) (count int, first uint64, err error) {
	if log == nil {
		return 0, 0, nil
	}
	var e entries.Entry
	for raw, err := range log.Entries(s.ConsistentIndex+1, math.MaxUint64) {
		if err != nil {
			return 0, 0, err
		}
		e.Decode(raw)
		writes := e.Kind == entries.LeaseRevoke
		e.Ops(func(op entries.Op) { writes = writes || isWrite(op) })
		if !writes {
			continue
		}
		first = cmp.Or(first, e.Index)
		count++
	}
	return count, first, nil
}

func isWrite(op entries.Op) bool { return op.Type == entries.PutOp || op.Type == entries.DeleteOp }
