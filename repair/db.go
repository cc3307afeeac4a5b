package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/proof"
	"github.com/etcdmend/etcdmend/internal/rebuild"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

// concernsDB reports whether a finding is one that another copy of the db clears.
func concernsDB(f verify.Finding) bool {
	switch f.ID {
	case verify.DBAheadOfLog, verify.DBAlarm: // those are about the log, and the cluster
		return false
	}
	return (strings.HasPrefix(string(f.ID), "db.") || f.ID == verify.BackupHashMismatch) && callsForRepair(f)
}

// correctMemberRows edits rows that differ from raft's members. Unlike a
// rebuild, that needs no base and no old entries.
func (r *repairer) correctMemberRows() error {
	beyondRows := func(f verify.Finding) bool { return concernsDB(f) && f.ID != verify.DBRowDiffers }
	if !r.findings.Has(verify.MembersDiffer) || slices.ContainsFunc(r.findings, beyondRows) {
		return nil
	}
	return r.stoppedBy(r.snapshotAtDB())
}

// rebuildDB puts a rebuilt db in place of the member's, if it can be proved whole. The files may
// look sound and still be contradicted by a source, so with one the judge is asked in any case.
func (r *repairer) rebuildDB() (err error) {
	isDamaged := slices.ContainsFunc(r.findings, concernsDB)
	// The index of a backup from before a restore is far ahead of the new log.
	mayPredateRestore := r.findings.Has(verify.DBAheadOfLog) && r.Restored()
	if !isDamaged && !mayPredateRestore && len(r.From) == 0 && !r.findings.Has(verify.WALTruncated) {
		return nil
	}
	result, err := r.rebuildToCommit()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, result.Scratch.Remove()) }()
	if !isDamaged && result.Index > r.Log.Last() {
		return nil // it is the log that has lost its end
	}
	r.verdict = verdictOf(result.Verdict)
	r.obstacles = append(r.obstacles, result.Unused...)
	isAsItWas := !isDamaged && result.IsCopy
	isDispute := func(f verify.Finding) bool { return f.ID == verify.DBUnproved && result.Has(proof.SourceDisputes) }
	switch i := slices.IndexFunc(r.findings, isDispute); {
	case i >= 0: // the other copy is in the data dir, and would dispute a rebuilt db too
		r.code, r.help = refusal.Disputed, r.findings[i].Remedy
		return nil
	case result.Has(proof.SourceDisputes) && isAsItWas:
		r.code = refusal.Disputed
		r.help = "The files look sound, but another copy differs. Compare the two with `etcdmend db get`. If the other copy is right, move the db aside and run this again."
		return nil
	case result.Proof() == proof.Lossy:
		r.code, r.help = r.helpWithLoss(result)
		return nil
	case isAsItWas:
	case result.MembersUnknown != "":
		r.obstacles = append(r.obstacles, result.MembersUnknown)
		return nil
	default:
		r.notes = append(r.notes, result.Notes...)
		if err := r.install(result); err != nil {
			return err
		}
	}
	switch {
	case r.findings.Has(verify.DBWriteUnlogged):
		r.obstacles = append(r.obstacles, "the db has writes that the log lacks, and they are kept: etcd serves them, and `recover` saves them")
	case result.Proof() == proof.Proved:
	case !r.SoleVoter():
		r.code, r.help = refusal.UnprovedInCluster, "That is too little for a member of a cluster, where it could differ from the others unseen."
	case !r.AcceptUnproved:
		r.code, r.help = refusal.Unproved, "Nothing contradicts the result."
	default:
		r.notes = append(r.notes, r.verdict.Describe()...)
	}
	return nil
}

func (r *repairer) helpWithLoss(result *rebuild.Result) (refusal.Code, string) {
	switch {
	case result.Has(proof.MemberRemoved):
		return refusal.Disputed, "Move its data dir aside, and add the host to the cluster anew."
	case result.Has(proof.SourceAhead):
		return refusal.Lossy, "This member has gone back in time, and has no peer to catch up from. Restore the newer source."
	case result.Has(proof.RowsDropped, proof.OtherHistory), r.findings.Has(verify.DBOtherCluster):
		return refusal.Damaged, "If the db does not belong here, move it aside and run this again."
	case result.Has(proof.RowsLost, proof.StateLost, proof.KeyGuessed, proof.EntryUndecided) && len(r.From) == 0:
		return refusal.NeedsSource, "A backup, or another member's data dir, may have what is missing."
	case result.Has(proof.RowsLost, proof.StateLost, proof.KeyGuessed, proof.EntryUndecided):
		return refusal.NeedsSource, "Another backup, or another member's data dir, may have what is missing."
	case len(r.From) > 0:
		return refusal.Disputed, "The files contradict each other. If the other copy is right, move the db aside and run this again."
	}
	return refusal.Damaged, "The db and the log contradict each other, and no file shows which is right."
}

// rebuildToCommit rebuilds the db up to the last committed entry. If
// some entry can only be judged by etcd, it goes no further than the snapshot,
// after which etcd applies the log itself.
func (r *repairer) rebuildToCommit() (*rebuild.Result, error) {
	options := rebuild.Options{From: r.From, Goal: proof.Goal{UpTo: min(r.Committed(), r.Log.Last())}}
	result, err := rebuild.Run(r.Member, options)
	options.UpTo = r.Current().Index
	if err != nil || result.Undecided <= options.UpTo {
		return result, err
	}
	if err := result.Scratch.Remove(); err != nil {
		return nil, err
	}
	result, err = rebuild.Run(r.Member, options)
	if err == nil && result.Proof() != proof.Lossy {
		result.Notes = append(result.Notes, fmt.Sprintf("The entries after %d are left for etcd to apply. Start the release that last ran, %s, as another might judge them differently.",
			result.Index, r.LastRelease().Short()))
	}
	return result, err
}

func (r *repairer) install(result *rebuild.Result) error {
	what := fmt.Sprintf("start from %s, at index %d", result.Base, result.BaseIndex)
	if result.IsCopy {
		what = "the same data, with new meta pages and no stored freelist"
	}
	if result.Index > result.BaseIndex {
		what += "; then apply " + text.Span("entry", result.BaseIndex+1, result.Index)
	}
	step, err := draft.AsDB(r.Context(), result.Scratch, what)
	if err != nil {
		return err
	}
	steps := []job.Step{step}
	if start := r.Current(); start.Swapped {
		steps = append(steps, job.Step{Op: job.Remove, File: change.SnapFile(start.Backend.Path), What: "the db that came with a leader's snapshot, which this replaces"})
	}
	return r.apply(steps...)
}
