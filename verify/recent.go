package verify

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/timeline"
	"github.com/etcdmend/etcdmend/snapdb"
)

// The bounds on what is read of the log, and kept.
const (
	// Entries are read recentChunk at a time, until enoughWrites are among them.
	recentChunk      = 256
	enoughWrites     = 64
	maxRecentEntries = 16 * recentChunk
	maxRecentBytes   = 16 << 20
	// maxRecentRanges is how many deleted ranges every row is held against.
	maxRecentRanges = 4
	// maxRecentRows ends the collecting of keys in those ranges. Any that outlived a delete will do.
	maxRecentRows = 1 << 13
)

// recentEntries is the last entries that a backend has applied, and what the
// backend has of the keys and leases that they name. The survey of the backend
// fills that in as it passes, so it costs no reading of its own.
type recentEntries struct {
	member  *datadir.Member
	backend *datadir.Backend
	// The requests are those of the entries after this index, oldest first.
	after    uint64
	requests []recentRequest

	// rows has each named key, and the live keys in the ranges.
	rows   map[string]*lastRow
	ranges []entries.KeyRange
	// leases has those that are granted or revoked, and whether the backend has each.
	leases map[int64]bool
	// newestRow is the revision of the backend's last row, which a compaction can leave below its own.
	newestRow int64
}

type recentRequest struct {
	*etcdserverpb.InternalRaftRequest
	index uint64
	size  int
	paths []*timeline.Path
}

// lastRow is a key's newest row, and where the file has it.
type lastRow struct {
	named, live bool
	revision    snapdb.Revision
	offset      int64
	size        int
}

// readRecentEntries returns nil where there is no log that the backend must match.
func readRecentEntries(m *datadir.Member, backend *datadir.Backend) (*recentEntries, error) {
	if !isStoppedWithLog(m) || backend.DB == nil {
		return nil, nil
	}
	applied := backend.ConsistentIndex
	r := &recentEntries{member: m, backend: backend, after: applied, rows: map[string]*lastRow{}, leases: map[int64]bool{}}
	oldest := max(m.Log.UnbrokenFrom(applied), applied-min(applied, maxRecentEntries))
	for writes, size := 0, 0; r.after > oldest && writes < enoughWrites && size < maxRecentBytes; {
		chunk, err := r.readChunk(r.after-min(recentChunk, r.after-oldest), maxRecentBytes-size)
		if err != nil {
			return nil, err
		}
		for _, request := range chunk {
			size += request.size
			writes += min(len(request.paths), 1)
		}
		r.requests = append(chunk, r.requests...)
	}
	for _, request := range slices.Backward(r.requests) {
		r.watch(request)
	}
	return r, nil
}

// readChunk moves r.after back to an index, or until the requests fill a budget of bytes.
func (r *recentEntries) readChunk(after uint64, budget int) (chunk []recentRequest, err error) {
	var e entries.Entry
	for raw, err := range r.member.Log.Entries(after+1, r.after) {
		if err != nil {
			return nil, err
		}
		e.Decode(raw)
		request := recentRequest{InternalRaftRequest: e.Request(), index: e.Index, size: len(raw.Data)}
		if request.InternalRaftRequest == nil && !timeline.MovesLedger(e.Kind) {
			continue
		}
		request.paths, _ = timeline.Paths(request.InternalRaftRequest)
		chunk = append(chunk, request)
		budget -= request.size
		for budget+chunk[0].size < 0 {
			after = chunk[0].index
			budget += chunk[0].size
			chunk = slices.Delete(chunk, 0, 1)
		}
	}
	r.after = after
	return chunk, nil
}

func (r *recentEntries) watch(request recentRequest) {
	if grant := request.GetLeaseGrant(); grant != nil {
		r.leases[grant.GetID()] = false
	}
	for _, path := range request.paths {
		for _, c := range comparesOf(path) {
			r.rows[string(c.GetKey())] = &lastRow{named: true}
		}
		for _, w := range path.Writes {
			switch {
			case w.IsRevoke():
				r.leases[w.Revoke] = false
			case w.Put != nil:
				r.rows[string(w.Put.GetKey())] = &lastRow{named: true}
			case len(w.Delete.End) == 0:
				r.rows[string(w.Delete.Key)] = &lastRow{named: true}
			case len(r.ranges) < maxRecentRanges:
				r.ranges = append(r.ranges, *w.Delete)
			}
		}
	}
}

func comparesOf(path *timeline.Path) (compares []*etcdserverpb.Compare) {
	for _, condition := range path.Conditions {
		compares = append(compares, condition.Compares...)
	}
	return compares
}

func (r *recentEntries) seeLease(id int64) {
	if _, named := r.leases[id]; named {
		r.leases[id] = true
	}
}

func (r *recentEntries) seeRow(kv *snapdb.KeyValue, item *snapdb.Item) {
	r.newestRow = kv.Main
	row := r.rows[string(kv.Key)]
	if row == nil {
		inRange := slices.ContainsFunc(r.ranges, func(keys entries.KeyRange) bool { return keys.Contains(kv.Key) })
		if !inRange || len(r.rows) >= maxRecentRows {
			return
		}
		row = &lastRow{}
		r.rows[string(kv.Key)] = row
	}
	*row = lastRow{named: row.named, live: !kv.Tombstone, revision: kv.Revision, offset: item.Offset, size: len(item.Value)}
	if !row.live && !row.named {
		delete(r.rows, string(kv.Key))
	}
}

func (r *recentEntries) namedKeys() (names [][]byte) {
	for name, row := range r.rows {
		if row.named {
			names = append(names, []byte(name))
		}
	}
	return names
}

// storedKeys returns the keys as the backend has them. Of any other, nothing is known.
func (r *recentEntries) storedKeys() (*timeline.Keys, error) {
	keys := timeline.NewKeys(false)
	file := r.backend.DB.Content()
	for name, row := range r.rows {
		key := timeline.Key{Exists: timeline.AnswerOf(row.live)}
		if row.live && row.named {
			item := snapdb.Item{Key: row.revision.Key(), Value: make([]byte, row.size)}
			if _, err := file.ReadAt(item.Value, row.offset); err != nil {
				return nil, err
			}
			var kv snapdb.KeyValue
			if err := kv.Decode(&item); err != nil {
				return nil, err
			}
			key.Created, key.Modified, key.Version, key.Lease = kv.CreateRevision, kv.Main, kv.Version, kv.Lease
			key.Value = keys.Hash(kv.Value)
		}
		keys.Set(keys.State([]byte(name)), key)
	}
	return keys, nil
}
