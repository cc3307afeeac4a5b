package inspect

import (
	"bytes"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/listing"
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
	of   string // what the name is of: kind, user, key or prefix
	last uint64 // the entry counted last, which may name a key several times
}

// MarshalJSON writes the name under what it is of, as in prefix or prefix_base64.
func (g *LogGroup) MarshalJSON() ([]byte, error) {
	encoded, err := listing.Marshal(struct {
		jsonName
		Total
	}{nameAsJSON(g.Name), g.Total})
	return bytes.Replace(encoded, []byte("name"), []byte(g.of), 1), err
}

// LargeEntry is one of the largest entries.
type LargeEntry struct {
	Index uint64       `json:"index"`
	Kind  entries.Kind `json:"kind"`
	Size  int          `json:"size"`
	// Key is the first that the entry may write, or nil.
	Key []byte `json:"-"`
	jsonKey
}

// Term is the entries of one leader.
type Term struct {
	Term  uint64 `json:"term"`
	First uint64 `json:"first_index"`
	Last  uint64 `json:"last_index"`
	Total
}

// LogStats are the totals of the entries in force. A txn counts in full for each key
// and prefix that either branch writes, since the log does not say which ran.
type LogStats struct {
	Total
	// Kinds, Prefixes and Users are by size, and Keys by the number of entries.
	Kinds    []*LogGroup  `json:"kinds"`
	Prefixes []*LogGroup  `json:"prefixes"`
	Users    []*LogGroup  `json:"users"`
	Keys     []*LogGroup  `json:"hottest_keys"`
	Largest  []LargeEntry `json:"largest_entries"`
	Terms    []Term       `json:"terms"`
}

// CountLog totals a member's log. It keeps the top prefixes, users, keys and
// largest entries, and every kind and term.
func CountLog(m *datadir.Member, top int) (*LogStats, error) {
	s := &LogStats{Terms: []Term{}}
	for _, term := range m.Log.Terms() {
		s.Terms = append(s.Terms, Term{Term: term.Term, First: term.First, Last: term.Last})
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
		kinds.add("kind", []byte(e.Kind), e)
		if len(e.User) > 0 {
			users.add("user", e.User, e)
		}
		var firstKey []byte
		e.Ops(func(op entries.Op) {
			if !isWrite(op) {
				return
			}
			prefixes.add("prefix", prefixOf(op.Key), e)
			if len(op.End) == 0 {
				keys.add("key", op.Key, e)
			}
			if firstKey == nil {
				firstKey = op.Key
			}
		})
		kept := largest.offer(LargeEntry{Index: e.Index, Kind: e.Kind, Size: len(e.Raw)})
		if kept != nil && firstKey != nil {
			kept.Key = bytes.Clone(firstKey)
			kept.jsonKey = keyAsJSON(kept.Key)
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

func (all logGroups) add(of string, name []byte, e *entries.Entry) {
	g := all[string(name)]
	if g == nil {
		g = &LogGroup{Name: string(name), of: of}
		all[g.Name] = g
	}
	if g.Entries == 0 || g.last != e.Index {
		g.last = e.Index
		g.add(e)
	}
}
