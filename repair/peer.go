package repair

import (
	"bytes"
	"cmp"
	"fmt"
	"io"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/wal"
)

// takeFromPeer replaces a damaged stretch with another member's entries, or
// returns no steps if nothing proves them to be the ones that were lost.
//
// Say entry 50 is unreadable. If only its data is damaged, its CRC is still there, and
// the peer's entry 50 must give that CRC. If more is lost, raft's log matching applies:
// when both logs have the same entry 51, they had the same entry 50. A term or a vote
// in the stretch is the member's own, so a later HardState must make up for it.
func takeFromPeer(m *datadir.Member, fault wal.Fault, peer *datadir.Member) ([]job.Step, error) {
	if fault.Kind != wal.Unreadable || !canPatch(m.Log, fault) {
		return nil, nil
	}
	describe := func(first, last uint64) string {
		return fmt.Sprintf("take %s from member %s", text.Span("entry", first, last), peer.ID())
	}
	first := fault.Before + 1
	if frame, err := provedByCRC(m, fault, peer); frame != nil || err != nil {
		return []job.Step{patch(m.Log, fault.Segment, describe(first, first), fault.Offset, frame)}, err
	}
	if fault.Doubtful {
		first = min(first, fault.Commit+1)
	}
	// The stretch may have held HardStates too, so every CRC after it changes. That would hide a later fault.
	if m.Log.Faults[len(m.Log.Faults)-1] != fault {
		return nil, nil
	}
	lost, err := provedByLogMatching(m, fault, peer, first)
	if len(lost) == 0 || err != nil {
		return nil, err
	}
	steps := rechain(m, fault, lost)
	steps[0].What = describe(first, fault.After-1)
	return steps, nil
}

// provedByCRC returns the frame that a single damaged record was, if the peer has its entry.
func provedByCRC(m *datadir.Member, fault wal.Fault, peer *datadir.Member) ([]byte, error) {
	bad, single, err := singleRecord(m, fault)
	if !single {
		return nil, err
	}
	for entry, err := range peer.Log.Written(fault.Before+1, fault.Before+1) {
		if err != nil {
			return nil, err
		}
		// 3.7 leaves out a type of zero, which earlier releases write.
		zeroType := []byte{0x08, 0}
		bare := bytes.TrimPrefix(entry.Raw, zeroType)
		for _, raw := range [][]byte{bare, append(zeroType, bare...)} {
			encoder := wal.Encoder{CRC: bad.Seed}
			frame := encoder.Append(nil, wal.EntryRecord, raw)
			if encoder.CRC == bad.CRC && int64(len(frame)) == bad.Size {
				return frame, nil
			}
		}
	}
	return nil, nil
}

// singleRecord returns the record at a fault, if the fault is just one whose frame is whole.
func singleRecord(m *datadir.Member, fault wal.Fault) (bad wal.Record, single bool, err error) {
	err = m.Segments[fault.Segment].RecordsContext(m.Context(), func(r *wal.Record) error {
		if r.Offset == fault.Offset {
			bad = *r
		}
		return nil
	})
	hasFrame := bad.Damage == wal.BadCRC || (bad.Damage == wal.IOError && bad.DataOffset > 0)
	return bad, err == nil && hasFrame && bad.Size == fault.Size, err
}

// provedByLogMatching uses raft's rule that two logs with one entry in common
// agree on all before it. Content is compared too, as a twin cluster has the same IDs.
func provedByLogMatching(m *datadir.Member, fault wal.Fault, peer *datadir.Member, first uint64) (lost [][]byte, err error) {
	if fault.After <= first || !stateFollows(m.Log, fault) || peer.Log.Reach(first-1) < fault.After {
		return nil, nil
	}
	// A request has a random ID; the entries that open a term are alike in any cluster.
	identified := false
	for own, err := range m.Log.Entries(fault.After, peer.Log.Reach(first-1)) {
		if err != nil {
			return nil, err
		}
		for theirs, err := range peer.Log.Entries(own.Index, own.Index) {
			if err != nil || theirs.Term != own.Term || !bytes.Equal(theirs.Data, own.Data) {
				return nil, err
			}
		}
		identified = len(own.Data) > 0
		if identified {
			break
		}
	}
	for entry, err := range peer.Log.Entries(first, fault.After-1) {
		if err != nil || !identified {
			return nil, err
		}
		lost = append(lost, bytes.Clone(entry.Raw))
	}
	return lost, nil
}

// stateFollows reports whether a HardState comes after the fault, so that no
// term or vote can have been lost in it.
func stateFollows(log *wal.Log, fault wal.Fault) bool {
	at := log.StateAt
	return at.Segment > fault.Segment || (at.Segment == fault.Segment && at.Offset >= fault.Offset)
}

// rechain returns the steps that write the segments anew from a fault on, with
// the lost entries in its place. Their content must be produced in order.
func rechain(m *datadir.Member, fault wal.Fault, lost [][]byte) (steps []job.Step) {
	var crc uint32
	if fault.Segment > 0 {
		crc = m.Log.Segments[fault.Segment-1].CRC
	}
	for i, segment := range m.Segments[fault.Segment:] {
		content := func(w io.Writer) error {
			out := wal.NewWriter(w, crc, m.Log.Metadata)
			err := segment.RecordsContext(m.Context(), func(r *wal.Record) error {
				inFault := i == 0 && fault.Offset <= r.Offset && r.Offset < fault.Offset+fault.Size
				switch {
				case r.Damage != wal.Sound && !inFault: // as when another block has failed since
					return fmt.Errorf("%s: %w", segment.Path, wal.ErrChanged)
				case i == 0 && r.Offset == fault.Offset:
					for _, raw := range lost {
						out.Record(wal.EntryRecord, raw)
					}
				case r.Damage == wal.Sound && r.Type != wal.CRCRecord && r.Type != wal.MetadataRecord:
					out.Record(r.Type, r.Data)
				}
				return out.Err()
			})
			crc = out.CRC()
			return cmp.Or(err, out.Err())
		}
		steps = append(steps, job.Step{Op: job.Put, File: change.WALFile(segment.Path), What: "continue the new CRCs", Size: segment.Size, Content: content})
	}
	return steps
}
