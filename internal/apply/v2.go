package apply

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/v2store"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/snapdb"
)

// ErrV2Inexact means that the v2 store at some index cannot be known.
var ErrV2Inexact = errors.New("the v2 store cannot be rebuilt exactly")

// V2Store returns the v2 store as 3.4 or 3.5 would have it at index, but for /0,
// which the caller sets. With ErrV2Inexact it returns the best that it can.
// others are more files of the cluster, which may show that it has keys there.
func V2Store(m *datadir.Member, index uint64, others ...*datadir.Member) (*snapdb.V2Store, error) {
	store := v2store.New("/0", "/1")
	var from uint64
	snap := m.RecordedSnap()
	if snap != nil && snap.V2 != nil && snap.Index <= index {
		if err := store.Recovery(snap.Store); err != nil {
			return nil, err
		}
		from = snap.Index
	}
	events := m.EventsIn(from, m.Log.Last())
	// Every write counts towards the store's index, by which v2 clients name and compare keys.
	ownWrites := m.ClusterAt(index).V2Writes
	catchUp := func(upTo uint64) {
		for ; len(ownWrites) > 0 && ownWrites[0] <= upTo; ownWrites = ownWrites[1:] {
			_, _ = store.Set("/0/version", false, "3.0.0", v2store.TTLOptionSet{}) // cannot fail on this path
		}
	}
	if slices.ContainsFunc(events, func(e datadir.Event) bool { return e.Kind == entries.V2 && e.First <= index }) {
		var e entries.Entry
		for raw, err := range m.Log.Entries(from+1, index) {
			if err != nil {
				return nil, err
			}
			e.Decode(raw)
			if e.Kind == entries.V2 && !e.Malformed {
				catchUp(e.Index)
				applyV2(store, e.V2)
			}
		}
	}
	catchUp(index)
	saved, err := store.Save()
	if err != nil {
		return nil, err
	}
	result, err := snapdb.ParseV2Store(saved)
	if reach := m.Log.Reach(from); err == nil && reach < index && (UsedV2(m) || slices.ContainsFunc(others, UsedV2)) {
		err = fmt.Errorf("%w: there is no snapshot after index %d, and the log lacks entry %d", ErrV2Inexact, from, reach+1)
	}
	return result, err
}

// applyV2 picks the store operation for a request. One that fails changes nothing.
func applyV2(store v2store.Store, r *entries.V2Request) {
	ttl := v2store.TTLOptionSet{Refresh: r.Refresh}
	if r.Expiration != 0 {
		ttl.ExpireTime = time.Unix(0, r.Expiration)
	}
	conditional := r.PrevIndex > 0 || r.PrevValue != ""
	switch put := r.Method == "PUT"; {
	case r.Method == "SYNC":
		store.DeleteExpiredKeys(time.Unix(0, r.Time))
	case r.Method == "DELETE" && conditional:
		_, _ = store.CompareAndDelete(r.Path, r.PrevValue, r.PrevIndex)
	case r.Method == "DELETE":
		_, _ = store.Delete(r.Path, r.Dir, r.Recursive)
	case r.Method == "POST", put && r.PrevExist != nil && !*r.PrevExist:
		_, _ = store.Create(r.Path, r.Dir, r.Value, !put, ttl)
	case put && conditional:
		_, _ = store.CompareAndSwap(r.Path, r.PrevValue, r.PrevIndex, r.Value, ttl)
	case put && r.PrevExist != nil:
		_, _ = store.Update(r.Path, r.Value, ttl)
	case put:
		_, _ = store.Set(r.Path, r.Dir, r.Value, ttl)
	}
}
