package verify

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/wire"
	"github.com/etcdmend/etcdmend/wal"
)

const (
	saysCRCMismatch = "crc mismatch"
	saysIOError     = "input/output error"
	saysNoID        = "cannot use none as id"
	saysOutOfBounds = "wal: slice bounds out of range"
)

// at returns a finding placed in the WAL.
func (c *checker) at(id ID, position wal.Position, format string, args ...any) Finding {
	return Finding{ID: id, File: c.SegmentPath(position), Offset: &position.Offset, Message: fmt.Sprintf(format, args...)}
}

func (c *checker) checkLog() {
	for i := range c.Log.Faults {
		c.checkFault(&c.Log.Faults[i])
	}
	c.checkUnusedSpace()
	for _, e := range c.EventsIn(0, math.MaxUint64) {
		if !e.Malformed {
			continue
		}
		f := c.at(WALBadEntry, e.Position, "Entry %d passes its CRC, but no release can apply it: %s.", e.Index, e.Reason)
		f.Index, f.Term = e.Index, e.Term
		if e.Index > c.start.Index {
			f.EtcdSays = c.saysOfBadEntry(e.Reason)
			c.fail(Dies, f)
			continue
		}
		f.Remedy = "Nothing to do: it lies before the snapshot, so etcd does not replay it."
		c.warn(f)
	}
}

// saysOfBadEntry is empty for an entry that decodes, since etcd then fails in many ways.
func (c *checker) saysOfBadEntry(reason string) string {
	switch {
	case !strings.Contains(reason, wire.ErrMalformed.Error()):
		return ""
	case c.rules.V2 == release.V2Dropped:
		return "failed to unmarshal raft entry"
	}
	return "unmarshal should never fail"
}

func (c *checker) checkFault(fault *wal.Fault) {
	// Before its starting segment etcd checks CRCs, and decodes only HardStates and snapshots.
	replayed := fault.Segment >= c.start.Segment
	var f Finding
	switch fault.Kind {
	case wal.Unreadable:
		c.checkUnreadable(fault)
		return
	case wal.Undecodable:
		f = c.at(WALBadRecord, fault.Position, "Here %s. %s", fault.Detail, c.loss(fault))
		if c.IsForeign(fault) {
			f = c.at(WALUnknownRecord, fault.Position, "Here %s. A fork of etcd or a newer release may have written it.", fault.Detail)
			f.EtcdSays, f.Remedy = "unexpected block type", startWhatWroteIt
		}
	case wal.BrokenChain:
		f = c.at(WALBrokenChain, fault.Position, "Records are missing before this segment: %s. %s", fault.Detail, c.loss(fault))
		f.EtcdSays = saysCRCMismatch
		replayed = true
	case wal.EmptySegment:
		f = c.at(WALEmptySegment, fault.Position, "This segment has no records, but etcd gives each one a header. %s", c.loss(fault))
		f.Index = fault.Before + 1
		c.fail(RunsWrong, f)
		return
	case wal.NoHeader:
		f = c.at(WALNoHeader, fault.Position, "Here %s. etcd cannot start from a snapshot in this segment.", fault.Detail)
		// A later segment would give it the metadata.
		replayed = fault.Segment == c.start.Segment && (fault.Wanted == wal.CRCRecord || fault.Segment == len(c.Segments)-1)
		if replayed {
			f.EtcdSays = map[wal.RecordType]string{wal.CRCRecord: saysCRCMismatch, wal.MetadataRecord: saysNoID}[fault.Wanted]
		}
	case wal.SequenceGap:
		f = c.at(WALSequenceGap, fault.Position, "A segment is missing or doubled: %s.", fault.Detail)
		if c.start.SequenceGap != fault.Segment {
			f.Remedy = "Find out who renamed or removed the segments. etcd overlooks this gap."
			c.warn(f)
			return
		}
		f.EtcdSays = "failed to open WAL"
	case wal.OtherIdentity:
		f = c.at(WALOtherIdentity, fault.Position, "This segment belongs to another member: %s.", fault.Detail)
		replayed = fault.Segment > c.start.Segment
		if replayed {
			f.EtcdSays = "wal: conflicting metadata found"
		}
	case wal.IndexGap:
		f = c.at(WALIndexGap, fault.Position, "Entry %d follows entry %d, and no snapshot covers the gap. %s", fault.After, fault.Before, c.loss(fault))
		replayed = c.start.Gap != nil && c.start.Gap.Position == fault.Position
		if replayed {
			f.EtcdSays = saysOutOfBounds
		}
	case wal.Disorder:
		c.fail(RunsWrong, c.at(WALDisorder, fault.Position, "The log breaks raft's rules: %s.", fault.Detail))
		return
	}
	if fault.LosesRecords() {
		f.Index = fault.Before + 1
	}
	if replayed {
		c.fail(Dies, f)
	} else {
		c.fail(RunsWrong, f)
	}
}

func (c *checker) checkUnusedSpace() {
	for i, segment := range c.Log.Segments {
		for _, block := range segment.LostSpace {
			f := c.at(WALIOError, wal.Position{Segment: i, Offset: block}, "A block gives an I/O error, in the unused space after the segment's last record. No record is lost.")
			f.Message += " But the kernel may read the block together with the last records, and then fails those too."
			f.EtcdSays = saysIOError
			c.fail(Dies, f)
		}
	}
}

func (c *checker) checkUnreadable(fault *wal.Fault) {
	if fault.Damage == wal.IOError {
		f := c.at(WALIOError, wal.Position{Segment: fault.Segment, Offset: fault.LostAt}, "A block gives an I/O error. %s", c.loss(fault))
		f.Index, f.EtcdSays = fault.Before+1, saysIOError
		c.fail(Dies, f)
		return
	}
	what := map[wal.Damage]string{
		wal.BadCRC:   "A record fails its CRC",
		wal.BadFrame: "A frame holds no record",
		wal.CutShort: "A record runs past the end of the file",
		wal.Hole:     "A record's length is zero, but more data follows",
	}[fault.Damage]
	f := c.at(WALBadFrame, fault.Position, "%s. %s", what, c.loss(fault))
	f.Index = fault.Before + 1
	last := fault.Segment == len(c.Segments)-1
	switch {
	case !last && fault.Damage == wal.Hole && c.chainHolds(fault):
		f = c.at(WALTrailingBytes, fault.Position, "There are stray bytes after this segment's last record.")
		f.Remedy = "Check the disk. etcd does not read these bytes."
		c.warn(f)
	case last && fault.LooksTorn && c.followsDamage(fault):
		f.ID = WALSilentCut
		c.fail(RunsWrong, f)
	case last && fault.Damage == wal.CutShort && c.rules.DiesOnOverrun:
		f.EtcdSays = "wal: max entry size limit exceeded"
		f.Remedy = "Start 3.5.7 or later, which mends this."
		c.fail(Dies, f)
	case last && fault.LooksTorn:
		c.checkCut(fault, f)
	case fault.Damage == wal.BadCRC:
		f.ID, f.EtcdSays = WALCRCMismatch, saysCRCMismatch
		fallthrough
	default:
		c.fail(Dies, f)
	}
}

// chainHolds reports whether the next segment continues from the record before the fault.
func (c *checker) chainHolds(fault *wal.Fault) bool {
	return c.Log.Segments[fault.Segment].End == fault.Offset && c.Log.Segments[fault.Segment+1].Continues(c.Log.Segments[fault.Segment].CRC)
}

// followsDamage reports whether the fault's segment has an unreadable record before it.
func (c *checker) followsDamage(fault *wal.Fault) bool {
	return slices.ContainsFunc(c.Log.Faults, func(other wal.Fault) bool {
		return other.Kind == wal.Unreadable && other.Segment == fault.Segment && other.Offset < fault.Offset
	})
}

// checkCut judges damage at which etcd would cut the log and start. That is safe
// only for a write that never finished, so nothing may show that it did.
func (c *checker) checkCut(fault *wal.Fault, f Finding) {
	applied, kept := c.start.Backend.ConsistentIndex, c.start.Log.Last()
	if fault.Damage != wal.Hole {
		f.EtcdSays = "repaired"
	}
	if fault.IsTorn() && applied <= kept {
		f.ID = WALTornTail
		f.Message = fmt.Sprintf("The log ends in a torn write, after entry %d. etcd cuts it off at start. "+
			"That loses nothing if the write never finished, which the files cannot prove.", fault.Before)
		f.Remedy = "Start etcd: it mends this itself."
		c.warn(f)
		return
	}
	f.ID = WALSilentCut
	f.Message += " etcd would take this for the end of the log and cut it there"
	if fault.Followed {
		f.Message += fmt.Sprintf(", with all that follows up to entry %d", c.Log.Last())
	} else if fault.Written != nil {
		f.Message += ", though the record's CRC shows that it was written whole"
	}
	f.Message += ". Do not start etcd."
	c.fail(RunsWrong, f)
}

// loss says which entries a fault took, and how they stand to the rest.
func (c *checker) loss(fault *wal.Fault) string {
	first, last := fault.Before+1, fault.After-1
	lastShown := max(c.Log.State.Commit, c.start.Backend.ConsistentIndex)
	switch {
	case fault.After == 0 && lastShown < first && fault.Followed:
		return fmt.Sprintf("It lies after entry %d, the last that can be read.", fault.Before)
	case fault.After == 0 && lastShown < first:
		return fmt.Sprintf("Whatever followed entry %d is lost.", fault.Before)
	case fault.After == 0:
		last = lastShown
	case fault.Before == 0 && c.Segments[0].Seq != 0:
		return fmt.Sprintf("Whatever came before entry %d is lost.", fault.After)
	case last < first:
		return fmt.Sprintf("No entry is missing: it lies between entries %d and %d.", fault.Before, fault.After)
	}
	return fmt.Sprintf("Lost: %s, %s.", text.Span("entry", first, last), c.standing(last))
}

func (c *checker) standing(index uint64) string {
	applied, commit := c.start.Backend.ConsistentIndex, c.Log.State.Commit
	// Not the start's snapshot, since the damage may hide newer records from etcd.
	var snapshot uint64
	for _, record := range c.Log.CommittedSnapshots() {
		snapshot = max(snapshot, record.Index)
	}
	switch {
	case index <= snapshot:
		return fmt.Sprintf("before the snapshot at %d", snapshot)
	case index <= applied:
		return fmt.Sprintf("after the snapshot at %d but already in the db (consistent index %d)", snapshot, applied)
	case index <= commit:
		return fmt.Sprintf("committed (commit %d) but not all in the db (consistent index %d)", commit, applied)
	}
	return fmt.Sprintf("past the commit at %d, but perhaps acknowledged to a leader", commit)
}

// checkRestart follows etcd as it opens the log at its snapshot.
func (c *checker) checkRestart() {
	start := c.start
	explained := c.findings.Errors().Has(WALCRCMismatch, WALBadFrame, WALIOError, WALBadRecord, WALBrokenChain, WALIndexGap)
	switch commit := start.Log.State.Commit; {
	case start.Segment < 0:
		c.failForLackOfSnap(Finding{
			ID: WALStartMissing, File: c.Segments[0].Path, EtcdSays: "wal: file not found",
			Message: fmt.Sprintf("etcd would start from index %d, but the oldest segment begins at %d.", start.Index, c.Segments[0].Index),
		})
	case start.Conflict != nil:
		f := c.at(WALSnapshotMismatch, start.Conflict.Position, "The log has two snapshots at index %d, of terms %d and %d.",
			start.Index, start.Term, start.Conflict.Term)
		f.Index = start.Index
		f.EtcdSays = "wal: snapshot mismatch"
		c.fail(Dies, f)
	case explained:
	case start.Gap != nil:
		f := c.at(WALStartMissing, start.Gap.Position, "etcd would start from index %d, but the log jumps from %d to %d.",
			start.Index, start.Gap.Before, start.Gap.After)
		f.Index = start.Gap.Before + 1
		f.EtcdSays = saysOutOfBounds
		c.failForLackOfSnap(f)
	case commit < start.Index || commit > start.Last:
		f := c.at(WALCommitOutOfRange, start.Log.StateAt, "The commit index is %d, but the log runs from %d to %d.", commit, start.Index, start.Last)
		f.Index = commit
		f.EtcdSays = fmt.Sprintf("state.commit %d is out of range", commit)
		c.failForLackOfSnap(f)
	case start.Last > start.Log.Last() && start.Last > start.Index:
		// With other voters too: raft then goes by the old entries' term, in this member's votes and campaigns.
		c.fail(RunsWrong, Finding{
			ID: WALStaleTail, Index: start.Log.Last() + 1,
			Message: fmt.Sprintf("At start etcd would bring back %s, which a leader had replaced. If this member is elected, they overwrite later writes.",
				text.Span("entry", start.Log.Last()+1, start.Last)),
		})
	}
}

// failForLackOfSnap names the cause when the release starts further back than
// the log intends, because a .snap file is gone.
func (c *checker) failForLackOfSnap(f Finding) {
	if wanted := c.newestRecord(); c.rules.Snapshot != release.LastRecord && wanted.Index > c.start.Index {
		f.ID = WALStartMissing
		f.Message += fmt.Sprintf(" The snapshot at %d has no readable .snap file.", wanted.Index)
	}
	c.fail(Dies, f)
}

func (c *checker) newestRecord() wal.Snapshot {
	if records := c.start.Log.CommittedSnapshots(); len(records) > 0 && c.Form == datadir.Directory {
		return records[len(records)-1]
	}
	return wal.Snapshot{}
}
