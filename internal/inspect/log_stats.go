package inspect

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// Total is some entries, and their size.
type Total struct {
	Entries, Bytes int64
}

func (t *Total) add(e *entries.Entry) {
	t.Entries++
	t.Bytes += int64(len(e.Raw))
}

// LogGroup is the entries of one kind, user, key or prefix.
type LogGroup struct {
	Name string
	Total
	last uint64 // the entry counted last, which may name a key several times
}

// LargeEntry is one of the largest entries.
type LargeEntry struct {
	Index uint64
	Kind  entries.Kind
	Size  int
	// Key is the first that the entry may write, or nil.
	Key []byte
}

// Term is the entries of one leader.
type Term struct {
	wal.TermRange
	Total
}

// LogStats are the totals of the entries in force. A txn counts in full for each key
// and prefix that either branch writes, since the log does not say which ran.
type LogStats struct {
	Total
	// Kinds, Prefixes and Users are by size, and Keys by the number of entries.
	Kinds, Prefixes, Users, Keys []*LogGroup
	Largest                      []LargeEntry
	Terms                        []Term
}

// CountLog totals a member's log. It keeps the top prefixes, users, keys and
// largest entries, and every kind and term.
func CountLog(m *datadir.Member, top int) (*LogStats, error) {
	s := &LogStats{}
	for _, term := range m.Log.Terms() {
		s.Terms = append(s.Terms, Term{TermRange: term})
	}
	kinds, prefixes, users, keys := logGroups{}, logGroups{}, logGroups{}, logGroups{}
	terms := s.Terms
	for e, err := range Entries(m, EntryFilter{}) {
		if err != nil {
			return nil, err
		}
		for e.Index > terms[0].Last {
			terms = terms[1:]
		}
		s.add(e)
		terms[0].add(e)
		kinds.add([]byte(e.Kind), e)
		if len(e.User) > 0 {
			users.add(e.User, e)
		}
		var firstKey []byte
		e.Ops(func(op entries.Op) {
			if op.Type != entries.PutOp && op.Type != entries.DeleteOp {
				return
			}
			if prefixes.add(prefixOf(op.Key), e); len(op.End) == 0 {
				keys.add(op.Key, e)
			}
			if firstKey == nil {
				firstKey = op.Key
			}
		})
		s.keepIfLarge(e, firstKey, top)
	}
	bySize := func(g *LogGroup) int64 { return g.Bytes }
	s.Kinds, s.Prefixes, s.Users = kinds.top(len(kinds), bySize), prefixes.top(top, bySize), users.top(top, bySize)
	s.Keys = keys.top(top, func(g *LogGroup) int64 { return g.Entries })
	return s, nil
}

func (s *LogStats) keepIfLarge(e *entries.Entry, key []byte, top int) {
	place, _ := slices.BinarySearchFunc(s.Largest, len(e.Raw), func(l LargeEntry, size int) int { return cmp.Or(size-l.Size, -1) })
	if place < top {
		s.Largest = slices.Insert(s.Largest[:min(len(s.Largest), top-1)], place, LargeEntry{e.Index, e.Kind, len(e.Raw), bytes.Clone(key)})
	}
}

type logGroups map[string]*LogGroup

func (all logGroups) add(name []byte, e *entries.Entry) {
	g := all[string(name)]
	if g == nil {
		g = &LogGroup{Name: string(name)}
		all[g.Name] = g
	}
	if g.Entries == 0 || g.last != e.Index {
		g.last = e.Index
		g.add(e)
	}
}

func (all logGroups) top(n int, weight func(*LogGroup) int64) []*LogGroup {
	sorted := slices.SortedFunc(maps.Values(all), func(a, b *LogGroup) int {
		if order := cmp.Compare(weight(b), weight(a)); order != 0 {
			return order
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return sorted[:min(n, len(sorted))]
}
