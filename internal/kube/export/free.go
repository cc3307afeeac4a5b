package export

import (
	"cmp"
	"errors"
	"slices"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/snapdb"
)

// FreePage is the Source of a row that a compaction removed, on a page that etcd has yet to reuse.
const FreePage history.Source = "free page"

// Unproved is the doubt about such a row.
const Unproved history.Doubt = "unproved: it is from a free page of the db, which has no checksum"

// addFreePages puts the rows that are in no other file ahead of all that the log holds.
func (t *timeline) addFreePages(db *snapdb.DB) error {
	latest := t.lost
	if first := slices.IndexFunc(t.changes, func(c change) bool { return c.logged }); first >= 0 {
		latest = min(latest, t.changes[first].at)
	}
	type row struct {
		key      string
		revision int64
	}
	known := map[row]bool{}
	// The log may not know its own revisions. But a key's first logged write names the last row before it.
	lastBeforeLog := map[string]int64{}
	for _, c := range t.changes {
		known[row{c.key, c.revision}] = true
		if _, seen := lastBeforeLog[c.key]; c.logged && !seen {
			lastBeforeLog[c.key] = cmp.Or(c.replaces, c.revision-1)
		}
	}
	var found []change
	var kv snapdb.KeyValue
	err := db.Pages(func(page *snapdb.Page) (err error) {
		for i := 0; page.Regular && i < len(page.Items) && err == nil; i++ {
			isWanted := kv.Decode(&page.Items[i]) == nil && kv.Main <= t.lost && t.selects(string(kv.Key))
			last, isLogged := lastBeforeLog[string(kv.Key)]
			if !isWanted || (isLogged && kv.Main > last) || known[row{string(kv.Key), kv.Main}] || !t.looksWhole(&kv) {
				continue
			}
			c := change{key: string(kv.Key), deletes: kv.Tombstone, revision: kv.Main, at: min(kv.Main, latest), source: FreePage}
			if !c.deletes {
				c.doubt = Unproved
				c.value, err = t.values.Put(kv.Value)
			}
			known[row{c.key, c.revision}] = true
			found = append(found, c)
		}
		return err
	})
	slices.SortFunc(found, func(a, b change) int { return cmp.Compare(a.revision, b.revision) })
	t.changes = append(found, t.changes...)
	return err
}

func (t *timeline) looksWhole(kv *snapdb.KeyValue) bool {
	if kv.Tombstone {
		return true
	}
	_, err := t.Keys.Decode(kv.Key, kv.Value)
	return kv.ModRevision == kv.Main && (err == nil || errors.As(err, new(*object.Encrypted)))
}
