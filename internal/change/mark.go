package change

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// mark is how far a member has come. It stays the same through a failed start,
// which changes the db's bytes and may cut a torn tail.
type mark struct {
	Segments map[string]segmentMark `json:"segments"`
	DB       dbMark                 `json:"db"`
}

type segmentMark struct {
	End int64  `json:"end"`
	CRC uint32 `json:"crc"`
}

// dbMark is that of a new backend where the db is missing or unreadable.
type dbMark struct {
	ConsistentIndex uint64 `json:"consistent_index"`
	Revision        int64  `json:"revision"`
}

func markOf(m *datadir.Member) mark {
	k := mark{Segments: map[string]segmentMark{}, DB: markBackend(m.Backend)}
	if m.Log != nil {
		for _, segment := range m.Log.Segments {
			k.Segments[filepath.Base(segment.Path)] = segmentMark{segment.End, segment.CRC}
		}
	}
	return k
}

func markBackend(backend *datadir.Backend) dbMark {
	if backend == nil {
		return dbMark{Revision: 1}
	}
	return dbMark{backend.ConsistentIndex, backend.Revision}
}

func markSegmentFile(path string) (segmentMark, error) {
	segment, err := wal.Stat(path)
	if err != nil {
		return segmentMark{}, err
	}
	log, err := wal.Read([]wal.Segment{segment}, nil)
	if err != nil {
		return segmentMark{}, err
	}
	return segmentMark{log.Segments[0].End, log.Segments[0].CRC}, nil
}

func markDBFile(path string) (dbMark, error) {
	backend, err := datadir.OpenBackend(path)
	if err == nil && backend.DB == nil {
		err = errors.New("the new db is not readable")
	}
	if err != nil {
		return dbMark{}, err
	}
	return markBackend(backend), backend.DB.Close()
}

// firstNeeded names the oldest segment that any release would start from. etcd
// may purge the ones before it even in a start that fails.
func firstNeeded(m *datadir.Member) string {
	if m.Log == nil {
		return ""
	}
	first := len(m.Segments) - 1
	for _, version := range release.Known() {
		first = min(first, max(m.Start(version).Segment, 0))
	}
	return filepath.Base(m.Segments[first].Path)
}

// movedOn says how the member differs from anything that the change could have
// left, or returns "" if it does not.
func (c *Change) movedOn(m *datadir.Member) string {
	now, allowed := markOf(m), []mark{c.After}
	if c.State != done {
		allowed = append(allowed, c.Before)
	}
	for _, name := range slices.Sorted(maps.Keys(now.Segments)) {
		if !slices.ContainsFunc(allowed, func(k mark) bool {
			segment, ok := k.Segments[name]
			return ok && segment == now.Segments[name]
		}) {
			return "the WAL has new records in " + name
		}
	}
	for name := range c.After.Segments {
		_, present := now.Segments[name]
		_, old := c.Before.Segments[name]
		if !present && (old && name >= c.FirstNeeded || !old && c.State == done) {
			return "the WAL segment " + name + " is gone"
		}
	}
	spoiled := c.State != done && c.replacesDB() && m.Backend != nil && m.Backend.Err != nil
	if !spoiled && !slices.ContainsFunc(allowed, func(k mark) bool { return k.DB == now.DB }) {
		return fmt.Sprintf("the db is at index %d and revision %d, not at %d and %d",
			now.DB.ConsistentIndex, now.DB.Revision, c.After.DB.ConsistentIndex, c.After.DB.Revision)
	}
	return ""
}

// after returns the mark once the rows are written.
func (k dbMark) after(rows []Row) dbMark {
	for _, row := range rows {
		if row.Bucket == snapdb.MetaBucket && row.Key == snapdb.ConsistentIndexKey && len(row.After) == 8 {
			k.ConsistentIndex = binary.BigEndian.Uint64(row.After)
		}
	}
	return k
}
