package model

import (
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// EachEntry decodes the entries with after < index <= upTo, oldest first. Each is
// valid only during its visit.
func EachEntry(log *wal.Log, after, upTo uint64, visit func(*entries.Entry)) error {
	var e entries.Entry
	for raw, err := range log.Entries(after+1, upTo) {
		if err != nil {
			return err
		}
		e.Decode(raw)
		visit(&e)
	}
	return nil
}

// MayWrite reports whether entries of a kind can make a revision. One that cannot
// be decoded may have been a write when it was applied.
func MayWrite(kind entries.Kind) bool {
	return kind == entries.Put || kind == entries.DeleteRange || kind == entries.Txn ||
		kind == entries.LeaseRevoke || kind == entries.Unknown
}
