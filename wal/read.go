package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/etcdmend/etcdmend/progress"
)

var errUnknownType = errors.New("etcd has no such type")

// maxSpanEntries bounds how far a seek to one entry has to scan.
const maxSpanEntries = 512

// maxParallel bounds the memory in read buffers on a machine with many cores.
const maxParallel = 8

// span is a run of entries in one segment with consecutive indexes and one term.
type span struct {
	Position
	seed        uint32
	first, last uint64
	term        uint64
}

// event is something in a segment that bears on the log as a whole. Exactly
// one of the pointers is set.
type event struct {
	Position
	span     *span
	state    *HardState
	snapshot *Snapshot
	metadata *metadata
	fault    *Fault
}

type metadata struct {
	Identity
	raw []byte
}

// SegmentSummary is what one pass found out about a segment.
type SegmentSummary struct {
	Segment
	// End is the offset after the last sound record, and CRC the running value there.
	End int64
	CRC uint32
	// Largest is the size of the largest record, which is at LargestAt.
	Largest, LargestAt int64
	// LostSpace has the offsets of the blocks that give an I/O error in the unused space
	// at the end. A readable zero length word ends the records before them.
	LostSpace []int64

	events  []event
	opening *uint32 // the value in the leading CRC record
	endsIn  Damage
	// beforeDamage is the summary as it stood at the first damage, if there is any.
	beforeDamage *SegmentSummary
}

// ReadContext scans every segment once, several at a time, and returns the log that
// they hold. Damage is reported in the log's Faults, not as an error.
//
// If observe is not nil it sees every sound entry, replaced ones too. Calls for
// one segment are in order; calls for different segments are concurrent.
// ctx does not bear on the log that it returns.
func ReadContext(ctx context.Context, segments []Segment, observe func(*Entry)) (*Log, error) {
	defer progress.Begin(ctx, "reading the WAL", sizeOf(segments))()
	summaries := make([]SegmentSummary, len(segments))
	done := make([]chan struct{}, len(segments))
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxParallel))
	for i, segment := range segments {
		done[i] = make(chan struct{})
		summaries[i].Segment = segment
		previousCRC := func() uint32 {
			if i == 0 {
				return 0
			}
			<-done[i-1]
			return summaries[i-1].CRC
		}
		group.Go(func() error {
			defer close(done[i])
			pass := segmentPass{SegmentSummary: &summaries[i], observe: observe}
			pass.entry.Segment = i
			return pass.run(ctx, previousCRC)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return assemble(summaries), nil
}

func sizeOf(segments []Segment) (size int64) {
	for _, segment := range segments {
		size += segment.Size
	}
	return size
}

// segmentPass boils one segment's records down to events.
type segmentPass struct {
	*SegmentSummary
	observe func(*Entry)

	entry        Entry
	open         *span     // the span that the next entry may extend
	state        HardState // the newest in this segment
	stateAt      Position
	statePending bool // state is not yet in events
	previous     RecordType
	taken        int // records and stretches of damage
}

func (p *segmentPass) run(ctx context.Context, previousCRC func() uint32) error {
	return p.scan(ctx, func(scanner *Scanner) error {
		if h, ok := parseHeader(scanner.win.at(wordSize, maxHeaderSize), maxHeaderSize); !ok || h.kind != CRCRecord {
			// etcd writes on into an emptied segment without a leading CRC record.
			p.CRC = previousCRC()
			scanner.seek(0, p.CRC)
		}
		for scanner.Next() {
			p.take(scanner.Record())
		}
		p.flushState()
		p.LostSpace = scanner.win.lost.Within(scanner.offset, p.Size)
		return p.examineEnd(scanner.win.file)
	})
}

// examineEnd tells a last record that was damaged later from one that was torn.
func (p *segmentPass) examineEnd(segment io.ReaderAt) (err error) {
	for _, e := range slices.Backward(p.events) {
		if e.Offset < p.End {
			break
		}
		if e.Offset == p.End && e.fault != nil && e.fault.LooksTorn {
			e.fault.Written, err = writtenWhole(segment, p.Size, p.End, p.CRC)
		}
	}
	return err
}

func (p *segmentPass) take(r *Record) {
	at := Position{Segment: p.entry.Segment, Offset: r.Offset}
	wanted := p.headerType()
	p.taken++
	if r.Damage != Sound && p.beforeDamage == nil {
		p.flushState()
		p.beforeDamage = new(*p.SegmentSummary)
	}
	p.endsIn = r.Damage
	if r.Damage != Sound {
		fault := &Fault{Kind: Unreadable, Position: at, Size: r.Size, Damage: r.Damage, LooksTorn: r.LooksTorn, LostAt: r.LostAt}
		p.add(event{Position: at, fault: fault})
		return
	}
	p.End, p.CRC = r.Offset+r.Size, r.CRC
	if r.Size > p.Largest {
		p.Largest, p.LargestAt = r.Size, r.Offset
	}
	if isMisplaced := wanted != 0 && r.Type != wanted; isMisplaced && r.Type.known() {
		isRetyped := hasDataOf(wanted, r)
		detail := fmt.Sprintf("a record of type %q is in the place of the header's %q", r.Type.String(), wanted.String())
		p.add(event{Position: at, fault: &Fault{Kind: NoHeader, Position: at, Detail: detail, Wanted: wanted, Emptied: !isRetyped}})
		if isRetyped {
			return
		}
	}
	if err := p.decode(r, at); err != nil {
		detail := fmt.Sprintf("a record of type %q passes its CRC but %v", r.Type.String(), err)
		p.add(event{Position: at, fault: &Fault{Kind: Undecodable, Position: at, Size: r.Size, Detail: detail, UnknownType: errors.Is(err, errUnknownType), Wanted: wanted}})
	}
	p.previous = r.Type
}

// headerType returns the type that the next record must have, or 0 once the header is over. etcd needs
// the header only of the segment that it starts from, and no CRC covers a type, so nothing else shows its loss.
func (p *segmentPass) headerType() RecordType {
	switch {
	case p.taken == 0:
		return CRCRecord
	case p.taken == 1 && p.opening != nil:
		return MetadataRecord
	}
	return 0
}

// hasDataOf reports whether a record would be the header's, but for its type.
func hasDataOf(headerType RecordType, r *Record) bool {
	if headerType == CRCRecord {
		return len(r.Data) == 0
	}
	_, err := r.Identity()
	return err == nil
}

func (p *segmentPass) decode(r *Record, at Position) (err error) {
	switch r.Type {
	case EntryRecord:
		p.entry.Position = at
		if err = r.Entry(&p.entry); err == nil {
			p.takeEntry(r.Seed)
		}
	case StateRecord:
		var state HardState
		if state, err = r.HardState(); err == nil {
			p.takeState(state, at)
		}
	case SnapshotRecord:
		var snapshot Snapshot
		if snapshot, err = r.Snapshot(); err == nil {
			snapshot.Position = at
			p.add(event{Position: at, snapshot: &snapshot})
		}
	case MetadataRecord:
		var id Identity
		if id, err = r.Identity(); err == nil {
			p.add(event{Position: at, metadata: &metadata{id, bytes.Clone(r.Data)}})
		}
	case CRCRecord:
		if len(r.Data) > 0 {
			return errors.New("has data, which that type never has")
		}
		if r.Offset == 0 {
			p.opening = new(r.CRC)
		}
	default:
		return errUnknownType
	}
	if err != nil {
		return fmt.Errorf("does not decode: %w", err)
	}
	return nil
}

func (p *segmentPass) takeEntry(seed uint32) {
	e := &p.entry
	if s := p.open; s != nil && s.term == e.Term && s.last+1 == e.Index && e.Index-s.first < maxSpanEntries {
		s.last = e.Index
	} else {
		s = &span{Position: e.Position, seed: seed, first: e.Index, last: e.Index, term: e.Term}
		p.add(event{Position: e.Position, span: s})
		p.open = s
	}
	if p.observe != nil {
		p.observe(e)
	}
}

// takeState drops the HardStates that merely advance the commit, which are
// most of them, and keeps those that say something else.
func (p *segmentPass) takeState(state HardState, at Position) {
	onlyCommits := state.Term == p.state.Term && state.Vote == p.state.Vote && state.Commit >= p.state.Commit
	routine := onlyCommits && (p.previous == EntryRecord || p.previous == StateRecord)
	if !routine {
		p.add(event{Position: at, state: new(state)})
	}
	p.state, p.stateAt = state, at
	p.statePending = routine
}

func (p *segmentPass) flushState() {
	if p.statePending {
		p.events = append(p.events, event{Position: p.stateAt, state: new(p.state)})
		p.statePending = false
	}
}

func (p *segmentPass) add(e event) {
	p.flushState()
	p.events = append(p.events, e)
	p.open = nil
	if e.fault != nil {
		p.previous = 0
	}
}

// Continues reports whether the segment opens with the running CRC given.
func (s *SegmentSummary) Continues(crc uint32) bool { return s.opening != nil && *s.opening == crc }
