package inspect

import (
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
	return listing.Marshal(struct {
		jsonName
		Usage
	}{nameAsJSON(g.Name), g.Usage})
}

// groups sums usage by name.
type groups map[string]Group

func (all groups) add(name string, usage Usage) {
	usage.add(all[name].Usage)
	all[name] = Group{name, usage}
}

func byStoredBytes(a, b Group) int { return heavierFirst(a.Bytes(), b.Bytes(), a.Name, b.Name) }

func byRevisions(a, b Group) int { return heavierFirst(a.Revisions, b.Revisions, a.Name, b.Name) }
