package repair

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	// maxUnconfirmed is the most data in which the CRC alone may locate a bit.
	// Other damage passes for one flipped bit in it once in 30,000 times.
	maxUnconfirmed = 16 << 10
	// maxMends bounds the work on a log that is mostly damage.
	maxMends = 64
)

// mendRecords restores damaged records of a draft's log exactly: from their CRC
// where one bit flipped, or from another member's log. It returns notes on
// peers that were of no use.
func mendRecords(d *draft.Draft, from []*datadir.Member) (notes []string, err error) {
	var peers []*datadir.Member
	for _, m := range from {
		switch {
		case m.Log == nil:
		case m.ClusterID() != d.ClusterID():
			notes = append(notes, fmt.Sprintf("%s belongs to another cluster, so no record was taken from it.", m.Path))
		default:
			peers = append(peers, m)
		}
	}
	for next, mends := 0, 0; d.Log != nil && next < len(d.Log.Faults) && mends < maxMends; {
		fault := d.Log.Faults[next]
		steps, err := flipBack(d.Member, fault)
		for _, peer := range peers {
			if len(steps) == 0 && err == nil {
				steps, err = takeFromPeer(d.Member, fault, peer)
			}
		}
		if err := cmp.Or(err, d.Context().Err()); err != nil {
			return nil, err
		}
		if len(steps) == 0 {
			next++
			continue
		}
		if err := d.Apply(steps...); err != nil {
			return nil, err
		}
		mends++
	}
	return notes, nil
}

// flipBack mends a record in which one bit flipped, or returns no steps. The CRC points
// to the bit, but in a large record other damage can pass for one flip, so there the db
// must confirm the mended value.
func flipBack(m *datadir.Member, fault wal.Fault) ([]job.Step, error) {
	mayBeFlip := fault.Kind == wal.Undecodable || fault.Kind == wal.NoHeader || (fault.Kind == wal.Unreadable && fault.Damage != wal.IOError)
	if !mayBeFlip || !canPatch(m.Log, fault) {
		return nil, nil
	}
	segment := m.Segments[fault.Segment]
	file, err := disk.Open(segment.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	flips, err := wal.FindBitFlips(file, segment.Size, fault.Offset)
	if fault.Kind != wal.Unreadable { // no CRC covers a type, so it must be the only one that fits the log
		flips = slices.DeleteFunc(flips, func(f wal.BitFlip) bool { return !continuesLog(f.Record, fault) })
	}
	if len(flips) == 2 && flips[0].Record.Type == wal.MetadataRecord && flips[1].Record.Type == wal.CRCRecord {
		flips = byMemberID(m.Current().Backend.Roster, flips[0], flips[1])
	}
	if err != nil || len(flips) != 1 {
		return nil, err
	}
	flip := flips[0]
	if flip.InData() && len(flip.Record.Data) > maxUnconfirmed {
		if confirmed, err := dbConfirms(m.Current().Backend.DB, flip); !confirmed {
			return nil, err
		}
	}
	mended := make([]byte, 1)
	_, err = file.ReadAt(mended, flip.Offset)
	mended[0] ^= flip.Mask
	what := fmt.Sprintf("flip one bit back at offset %d, in a record of type %s", flip.Offset, flip.Record.Type)
	return []job.Step{patch(m.Log, fault.Segment, what, flip.Offset, mended)}, err
}

// byMemberID decides between a flip in a segment's member ID and one in the CRC
// before it, by which of the two IDs the db knows.
func byMemberID(roster snapdb.Roster, inID, inCRC wal.BitFlip) []wal.BitFlip {
	isListed := func(data []byte) bool {
		var metadata etcdserverpb.Metadata
		return proto.Unmarshal(data, &metadata) == nil && roster.Has(snapdb.ID(metadata.GetNodeID()))
	}
	stored := bytes.Clone(inID.Record.Data)
	if inID.InData() {
		stored[inID.Offset-inID.Record.DataOffset] ^= inID.Mask
	}
	switch {
	case isListed(stored):
		return []wal.BitFlip{inCRC}
	case isListed(inID.Record.Data):
		return []wal.BitFlip{inID}
	}
	return nil
}

func continuesLog(record wal.Record, fault wal.Fault) bool {
	if fault.Wanted != 0 {
		return record.Offset == fault.Offset && record.Type == fault.Wanted
	}
	var entry wal.Entry
	return record.Type == wal.EntryRecord && record.Entry(&entry) == nil && entry.Index == fault.Before+1
}

// canPatch reports whether a copy of the fault's segment would still show all its other damage.
func canPatch(log *wal.Log, fault wal.Fault) bool {
	return !slices.ContainsFunc(log.Faults, func(other wal.Fault) bool {
		return other != fault && other.Segment == fault.Segment && other.MayHideEnd()
	})
}

// patch returns the step that writes a segment with other bytes at an offset.
func patch(log *wal.Log, index int, what string, offset int64, mended []byte) job.Step {
	segment := log.Segments[index]
	return job.Step{Op: job.Put, File: change.WALFile(segment.Path), What: what, Size: segment.Size, Content: func(w io.Writer) error {
		if err := log.CopySegment(w, index, 0, offset); err != nil {
			return err
		}
		if _, err := w.Write(mended); err != nil {
			return err
		}
		return log.CopySegment(w, index, offset+int64(len(mended)), segment.Size)
	}}
}

// dbConfirms reports whether the db has a value that makes up all but a small
// part of the mended record.
func dbConfirms(db *snapdb.DB, flip wal.BitFlip) (confirmed bool, err error) {
	if db == nil {
		return false, nil
	}
	var kv snapdb.KeyValue
	data := flip.Record.Data
	minValue := len(data) - maxUnconfirmed
	err = db.Scan(snapdb.Scan{Bucket: snapdb.KeyBucket, Damaged: func(*snapdb.PageError) {}}, func(item *snapdb.Item) error {
		if len(item.Value) < minValue || kv.Decode(item) != nil || len(kv.Value) < minValue {
			return nil
		}
		if bytes.Contains(data, kv.Key) && bytes.Contains(data, kv.Value) {
			confirmed = true
			return snapdb.ErrStop
		}
		return nil
	})
	return confirmed, err
}
