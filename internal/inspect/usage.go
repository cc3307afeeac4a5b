package inspect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/listing"
)

// Usage is the space that some keys take.
type Usage struct {
	// Keys counts those that exist, and Revisions every stored put and delete.
	Keys      int64 `json:"keys"`
	Revisions int64 `json:"revisions"`
	// LiveBytes are the latest records of the keys that exist. HistoryBytes are
	// the rest, which a compaction drops.
	LiveBytes    int64 `json:"live_bytes"`
	HistoryBytes int64 `json:"history_bytes"`
}

// Bytes is the size of all the records.
func (u Usage) Bytes() int64 { return u.LiveBytes + u.HistoryBytes }

func (u *Usage) add(v Usage) {
	*u = Usage{u.Keys + v.Keys, u.Revisions + v.Revisions, u.LiveBytes + v.LiveBytes, u.HistoryBytes + v.HistoryBytes}
}

// record adds a newer record to the usage of one key.
func (u *Usage) record(size int64, tombstone bool) {
	*u = Usage{Revisions: u.Revisions + 1, HistoryBytes: u.Bytes()}
	if tombstone {
		u.HistoryBytes += size
	} else {
		u.Keys, u.LiveBytes = 1, size
	}
}

// Group is the usage of one key, prefix, Kubernetes resource or namespace.
type Group struct {
	Name string
	Usage
}

// MarshalJSON writes a name that is not UTF-8 as name_base64.
func (g Group) MarshalJSON() ([]byte, error) {
	var j listing.JSON
	j.Open('{')
	j.Bytes("name", []byte(g.Name))
	j.Key("keys").Int(g.Keys)
	j.Key("revisions").Int(g.Revisions)
	j.Key("live_bytes").Int(g.LiveBytes)
	j.Key("history_bytes").Int(g.HistoryBytes)
	j.Close('}')
	return j.Buf, nil
}

// groups sums usage by name.
type groups map[string]Usage

func (g groups) add(name string, usage Usage) {
	usage.add(g[name])
	g[name] = usage
}

func (g groups) largest(top int) []Group {
	ranked := newRanking(top, Usage.Bytes)
	for name, usage := range g {
		ranked.offer(Group{name, usage})
	}
	return ranked.best
}

// ranking keeps the top groups by some weight, and by name among equals.
type ranking struct {
	top    int
	weight func(Usage) int64
	best   []Group
}

func newRanking(top int, weight func(Usage) int64) *ranking {
	return &ranking{top: top, weight: weight, best: []Group{}}
}

func (r *ranking) offer(g Group) {
	place, _ := slices.BinarySearchFunc(r.best, g, func(a, b Group) int {
		return cmp.Or(cmp.Compare(r.weight(b.Usage), r.weight(a.Usage)), strings.Compare(a.Name, b.Name))
	})
	if place < r.top {
		r.best = slices.Insert(r.best[:min(len(r.best), r.top-1)], place, g)
	}
}

// prefixOf returns the first two folders of a key, such as /registry/pods/, by
// which totals are grouped.
func prefixOf[T ~string | ~[]byte](key T) T {
	end, folders := 0, 0
	for i := 1; i < len(key) && folders < 2; i++ { // a leading slash ends no folder
		if key[i] == '/' {
			end, folders = i+1, folders+1
		}
	}
	return key[:end]
}
