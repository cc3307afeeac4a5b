package change

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

// checkpoint is how far a member's log and db have come. The journal keeps one from
// before a change and one from after it, to tell whether etcd has run since.
//
// A hash of the files would not do: a start that fails changes the db's bytes and may
// cut a torn tail, and the user then needs the undo most. So a checkpoint holds only
// what a serving etcd moves. If the last segment ended at offset 4096 after the
// change and now ends at 4200, etcd has logged something, and an undo would lose it.
// An edit of the db by another tool that moves neither index nor revision goes unseen.
type checkpoint struct {
	Segments map[string]segmentCheckpoint `json:"segments"`
	DB       dbCheckpoint                 `json:"db"`
}

type segmentCheckpoint struct {
	End int64  `json:"end"`
	CRC uint32 `json:"crc"`
}

// dbCheckpoint is the db's part.
type dbCheckpoint struct {
	ConsistentIndex uint64 `json:"consistent_index"`
	Revision        int64  `json:"revision"`
}

// noData is the checkpoint of a db that is missing, unreadable or new.
var noData = dbCheckpoint{Revision: 1}

func checkpointOf(m *datadir.Member) checkpoint {
	k := checkpoint{Segments: map[string]segmentCheckpoint{}, DB: checkpointOfBackend(m.Backend)}
	if m.Log != nil {
		for _, segment := range m.Log.Segments {
			k.Segments[filepath.Base(segment.Path)] = segmentCheckpoint{segment.End, segment.CRC}
		}
	}
	return k
}

func checkpointOfBackend(backend *datadir.Backend) dbCheckpoint {
	if backend == nil {
		return noData
	}
	return dbCheckpoint{backend.ConsistentIndex, backend.Revision}
}

func checkpointOfSegment(path string) (segmentCheckpoint, error) {
	segment, err := wal.Stat(path)
	if err != nil {
		return segmentCheckpoint{}, err
	}
	log, err := wal.ReadContext(context.Background(), []wal.Segment{segment}, nil)
	if err != nil {
		return segmentCheckpoint{}, err
	}
	return segmentCheckpoint{log.Segments[0].End, log.Segments[0].CRC}, nil
}

func checkpointOfDBFile(path string) (dbCheckpoint, error) {
	backend, err := datadir.OpenBackend(path)
	if err == nil && backend.DB == nil {
		err = errors.New("the new db is not readable")
	}
	if err != nil {
		return dbCheckpoint{}, err
	}
	return checkpointOfBackend(backend), backend.DB.Close()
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
	if c.Replacement != nil && c.State != done && isBarred(m) {
		return ""
	}
	now := checkpointOf(m)
	// A db with no data is lost, not newer. A crash in swapDB leaves one, and so does a start that fails for want of a db.
	if c.replacesDB() && now.DB == noData {
		now.DB = c.After.DB
	}
	return c.differenceAt(now)
}

// differenceAt is movedOn for a member at that checkpoint.
func (c *Change) differenceAt(now checkpoint) string {
	allowed := []checkpoint{c.After}
	if c.State != done {
		allowed = append(allowed, c.Before)
	}
	for _, name := range slices.Sorted(maps.Keys(now.Segments)) {
		hasSegment := func(k checkpoint) bool {
			segment, ok := k.Segments[name]
			return ok && segment == now.Segments[name]
		}
		if !slices.ContainsFunc(allowed, hasSegment) {
			return "the WAL has new records in " + name
		}
	}
	for name := range c.After.Segments {
		_, present := now.Segments[name]
		_, old := c.Before.Segments[name]
		stillNeeded := old && name >= c.FirstNeeded
		added := !old && c.State == done
		if !present && (stillNeeded || added) {
			return "the WAL segment " + name + " is gone"
		}
	}
	if !slices.ContainsFunc(allowed, func(k checkpoint) bool { return k.DB == now.DB }) {
		return fmt.Sprintf("the db is at index %d and revision %d, not at %d and %d",
			now.DB.ConsistentIndex, now.DB.Revision, c.After.DB.ConsistentIndex, c.After.DB.Revision)
	}
	return ""
}

// after returns the checkpoint once the rows are written.
func (k dbCheckpoint) after(rows []job.Row) dbCheckpoint {
	for _, row := range rows {
		if row.Bucket == snapdb.MetaBucket && row.Key == snapdb.ConsistentIndexKey && len(row.After) == 8 {
			k.ConsistentIndex = binary.BigEndian.Uint64(row.After)
		}
	}
	return k
}
