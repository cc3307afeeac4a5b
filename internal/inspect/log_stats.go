package inspect

import (
	"bytes"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/wal"
)

// Total is some entries, and their size.
type Total struct {
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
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
	largest := newRanking(top, bySize)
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
			if !isWrite(op) {
				return
			}
			prefixes.add(prefixOf(op.Key), e)
			if len(op.End) == 0 {
				keys.add(op.Key, e)
			}
			if firstKey == nil {
				firstKey = op.Key
			}
		})
		kept := largest.offer(LargeEntry{Index: e.Index, Kind: e.Kind, Size: len(e.Raw)})
		if kept != nil {
			kept.Key = bytes.Clone(firstKey)
		}
	}
	s.Kinds = topValues(kinds, len(kinds), byLoggedBytes)
	s.Prefixes = topValues(prefixes, top, byLoggedBytes)
	s.Users = topValues(users, top, byLoggedBytes)
	s.Keys = topValues(keys, top, byEntries)
	s.Largest = largest.best
	return s, nil
}

func bySize(a, b LargeEntry) int { return heavierFirst(int64(a.Size), int64(b.Size), a.Index, b.Index) }

func byLoggedBytes(a, b *LogGroup) int { return heavierFirst(a.Bytes, b.Bytes, a.Name, b.Name) }

func byEntries(a, b *LogGroup) int { return heavierFirst(a.Entries, b.Entries, a.Name, b.Name) }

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
