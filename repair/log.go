package repair

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/wal"
)

// cutLostSpace ends each segment before any unreadable block of its unused space.
func (r *repairer) cutLostSpace() error {
	var steps []job.Step
	log := r.Log
	for i, segment := range log.Segments {
		if len(segment.LostSpace) == 0 || !canPatch(log, wal.Fault{Position: wal.Position{Segment: i}}) {
			continue
		}
		size := segment.LostSpace[0]
		steps = append(steps, job.Step{
			Op: job.Put, File: change.WALFile(segment.Path), Size: size,
			What:    fmt.Sprintf("cut the unused space at offset %d, which gives an I/O error", size),
			Content: func(w io.Writer) error { return log.CopySegment(w, i, 0, size) },
		})
	}
	if len(steps) == 0 {
		return nil
	}
	return r.apply(steps...)
}

func (r *repairer) cutTornTail() error {
	if err := r.cutLostSpace(); err != nil {
		return err
	}
	step, torn := forcesnap.CutTornTail(r.Member)
	if !torn || !r.findings.Has(verify.WALTornTail, verify.WALTruncated) || r.help != "" {
		return nil
	}
	return r.apply(step)
}

// snapshotPast takes a snapshot at the consistent index. That replaces the log
// before it, the .snap files and the db's member rows.
func (r *repairer) snapshotPast() error {
	if err := r.removeBrokenSnaps(); err != nil {
		return err
	}
	needed := func(f verify.Finding) bool {
		isLogDamage := f.Severity == verify.Error && strings.HasPrefix(string(f.ID), "wal.") && !verify.ConcernsReplay(f)
		lacksRecord := f.Severity == verify.Error && f.ID == verify.SnapOrphan
		return f.ID == verify.SnapMissing || lacksRecord || f.ID == verify.MembersDiffer || isLogDamage
	}
	if !slices.ContainsFunc(r.findings, needed) || slices.ContainsFunc(r.findings.Errors(), concernsDB) {
		return nil
	}
	return r.stoppedBy(r.snapshotAtDB())
}

// passLostEnd is for a log that ends before the db does. The db has the lost entries that it
// applied, but nothing shows that there were no others. Any other member might have those.
func (r *repairer) passLostEnd() (err error) {
	db, logged := r.Current().Backend, r.ClusterAt(r.Log.Last())
	isAlone := r.SoleVoter() && len(db.Roster.Members) == 1 && len(logged.Differences(db.Roster)) == 0
	isSound := !slices.ContainsFunc(r.findings.Errors(), concernsDB) && db.ClusterVersion == logged.Version
	if db.ConsistentIndex <= r.Log.Last() || !isAlone || !isSound || r.help != "" {
		return nil
	}
	// The user's word is asked for only if it would help. A db of 3.4 does not keep the term of its last entry.
	if _, err := clusterrows.At(r.Member, db.ConsistentIndex); err != nil {
		return r.stoppedBy(err)
	}
	result, err := rebuild.Run(r.Member, rebuild.Options{From: r.From, Goal: proof.Goal{UpTo: proof.WholeLog, Newest: true}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, result.Scratch.Remove()) }()
	if len(result.Losses) != 1 || !result.Has(proof.LogShort) || !result.IsCopy {
		return nil
	}
	r.verdict.Proof, r.obstacles = Unproved, nil
	r.verdict.Losses = append(r.verdict.Losses, result.Sentences()...)
	if !r.AcceptUnproved {
		r.code, r.help = refusal.Unproved, "Nothing contradicts the db, which has every write up to its last commit."
		return nil
	}
	r.notes = append(r.notes, result.Sentences()...)
	return r.stoppedBy(r.snapshotAt(db.ConsistentIndex, len(r.Segments)))
}

func (r *repairer) removeBrokenSnaps() error {
	var steps []job.Step
	for _, file := range r.SnapFiles {
		if file.V2 == nil {
			steps = append(steps, job.Step{Op: job.Remove, File: change.SnapFile(file.Path), What: "a broken snapshot"})
		}
	}
	if len(steps) == 0 {
		return nil
	}
	return r.apply(steps...)
}

// snapshotAtDB forces a snapshot at the consistent index, and drops the damaged segments
// before it. Where that cannot be done without loss, it refuses.
func (r *repairer) snapshotAtDB() error {
	index := r.Current().Backend.ConsistentIndex
	drop, err := r.damagedSegments(index)
	if err != nil {
		return err
	}
	return r.snapshotAt(index, drop)
}

// snapshotAt forces a snapshot in the draft, and drops so many of the oldest segments.
func (r *repairer) snapshotAt(index uint64, drop int) (err error) {
	var forced job.Plan
	defer func() { err = errors.Join(err, forced.Scratch.Remove()) }()
	snapshot, err := forcesnap.New(r.Member, index, append(slices.Clip(r.From), r.original)...)
	if err != nil {
		return err
	}
	snapshot.DropSegments = drop
	if err := snapshot.AddTo(&forced); err != nil {
		return err
	}
	return r.apply(forced.Steps...)
}

// damagedSegments returns how many of the oldest segments must go with their
// faults. It refuses unless a snapshot at index makes up for all that was lost.
func (r *repairer) damagedSegments(index uint64) (count int, err error) {
	log := r.Log
	if log.Metadata == nil {
		return 0, refusal.New(refusal.Damaged, "the IDs of the member and its cluster are lost, as only the start of a segment has them")
	}
	if commit := log.HighestState.Commit; commit > max(log.Last(), index) {
		return 0, refusal.New(refusal.Damaged, "the log has lost committed entries: its commit is %d, but it ends at %d", commit, log.Last())
	}
	covered := log.Last() >= index
	for _, fault := range log.Faults {
		inLastSegment := fault.Segment == len(log.Segments)-1
		isTornTail := fault.IsTorn() && inLastSegment
		switch {
		case isTornTail && log.Last() >= index:
			continue // the snapshot cuts it
		case fault.Kind == wal.OtherIdentity || fault.Kind == wal.Disorder:
			return 0, refusal.New(refusal.Damaged, "the log contradicts itself, and nothing shows which part is true")
		case !stateFollows(log, fault):
			return 0, refusal.New(refusal.Damaged, "no HardState follows the damage, so a term, a vote or acknowledged entries may be lost with it")
		case fault.After == 0 && fault.LosesRecords() && !r.isLastAppliedEntry(fault, index):
			return 0, refusal.New(refusal.Damaged, "no entry follows the damage, so it may hide entries above the consistent index, %d", index)
		}
		covered = covered || (fault.After == 0 && fault.LosesRecords())
		count = fault.Segment + 1
		if fault.Kind == wal.BrokenChain || fault.Kind == wal.SequenceGap {
			count = fault.Segment // what is missing lies before it
		}
	}
	if !covered {
		return 0, refusal.New(refusal.Damaged, "the log ends at %d, before the db at %d, and whatever followed is lost", log.Last(), index)
	}
	if reach := log.Reach(index); reach < log.Last() {
		return 0, refusal.New(refusal.NeedsSource, "entry %d is lost, and is not in the db. Another member's log may have it", reach+1)
	}
	return count, nil
}

// isLastAppliedEntry reports whether a fault is exactly one record, which can
// only be the entry at index.
func (r *repairer) isLastAppliedEntry(fault wal.Fault, index uint64) bool {
	_, single, _ := singleRecord(r.Member, fault) // unread, it is not known to be
	return single && fault.Before+1 == index
}
