package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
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
	return strings.HasPrefix(string(f.ID), "db.") && callsForRepair(f)
}

// mayMendValue reports whether a value looks damaged, and there is another copy to hold it against.
func (r *repairer) mayMendValue(findings verify.Findings) bool {
	return findings.Has(verify.DBZeroedValue) && len(r.From) > 0
}

// correctMemberRows edits rows that differ from raft's members. Unlike a
// rebuild, that needs no base and no old entries.
func (r *repairer) correctMemberRows() error {
	beyondRows := func(f verify.Finding) bool { return concernsDB(f) && f.ID != verify.DBRowDiffers }
	if !r.findings.Has(verify.MembersDiffer) || slices.ContainsFunc(r.findings, beyondRows) {
		return nil
	}
	return r.stoppedBy(r.snapshotAt(r.Current().Backend.ConsistentIndex))
}

// rebuildDB puts a rebuilt db in place of the member's, if it can be proved whole.
func (r *repairer) rebuildDB() (err error) {
	isDamaged := slices.ContainsFunc(r.findings, concernsDB)
	// The index of a backup from before a restore is far ahead of the new log.
	mayPredateRestore := r.findings.Has(verify.DBAheadOfLog) && r.Restored()
	if !isDamaged && !mayPredateRestore && !r.mayMendValue(r.findings) {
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
	if !isDamaged && result.IsCopy && result.Proof != rebuild.Lossy {
		r.notes = append(r.notes, r.verdict.Describe()...)
		return nil // no source has a better value
	}
	r.notes = append(r.notes, result.Notes...)
	r.obstacles = append(r.obstacles, result.Unused...)
	switch {
	case result.Proof == rebuild.Lossy:
		r.code, r.help = r.helpWithLoss(result)
		return nil
	case result.MembersUnknown != "":
		r.obstacles = append(r.obstacles, result.MembersUnknown)
		return nil
	}
	if err := r.install(result); err != nil {
		return err
	}
	switch {
	case r.findings.Has(verify.DBWriteUnlogged):
		r.obstacles = append(r.obstacles, "the db has writes that the log lacks, and they are kept: etcd serves them, and `recover` saves them")
	case result.Proof == rebuild.Proved:
	case !r.SoleVoter():
		r.code, r.help = refusal.UnprovedInCluster, "That is too little for a member of a cluster, where it could differ from the others unseen."
	case !r.AcceptUnproved:
		r.code, r.help = refusal.Unproved, "Nothing contradicts the result."
	default:
		r.notes = append(r.notes, r.verdict.Describe()...)
	}
	return nil
}

// compareWithSources is for files that look sound. The db has no checksum on its
// values, so only another copy can show that an old one has changed.
func (r *repairer) compareWithSources(m *datadir.Member) error {
	if len(r.From) == 0 {
		return nil
	}
	result, err := rebuild.Run(m, rebuild.Options{From: r.From})
	if err != nil {
		return err
	}
	if err := result.Scratch.Remove(); err != nil || len(result.Disputed) == 0 {
		return err
	}
	r.verdict = verdictOf(result.Verdict)
	return refusal.New(refusal.Disputed, "nothing was changed. The files look sound, but another copy has a different value for %s, such as %s. "+
		"Compare the two with `etcdmend db get`. If the other copy is right, move the db aside and run this again",
		text.Count(len(result.Disputed), "key"), text.Word(result.Disputed[0]))
}

// rebuildToCommit rebuilds the db up to the last committed entry. If
// some entry can only be judged by etcd, it goes no further than the snapshot,
// after which etcd applies the log itself.
func (r *repairer) rebuildToCommit() (*rebuild.Result, error) {
	options := rebuild.Options{From: r.From, Limit: min(r.Committed(), r.Log.Last())}
	result, err := rebuild.Run(r.Member, options)
	options.Limit = r.Current().Index
	if err != nil || result.Undecided <= options.Limit {
		return result, err
	}
	if err := result.Scratch.Remove(); err != nil {
		return nil, err
	}
	result, err = rebuild.Run(r.Member, options)
	if err == nil && result.Proof != rebuild.Lossy {
		result.Notes = append(result.Notes, fmt.Sprintf("The entries after %d are left for etcd to apply. Start the release that last ran, %s, as another might judge them differently.",
			result.Index, r.LastRelease().Short()))
	}
	return result, err
}

func (r *repairer) helpWithLoss(result *rebuild.Result) (refusal.Code, string) {
	switch {
	case slices.Contains(result.Broken, rebuild.KeepsRows), r.findings.Has(verify.DBOtherCluster):
		return refusal.Damaged, "If the db does not belong here, move it aside and run this again."
	case !slices.Contains(result.Broken, rebuild.FillsHoles):
		return refusal.Damaged, "The db and the log contradict each other, and no file shows which is right."
	case len(r.From) == 0:
		return refusal.NeedsSource, "A backup, or another member's data dir, may have what is missing."
	}
	return refusal.NeedsSource, "Another backup, or another member's data dir, may have what is missing."
}

func (r *repairer) install(result *rebuild.Result) error {
	what := fmt.Sprintf("start from %s, at index %d", result.Base, result.BaseIndex)
	if result.IsCopy {
		what = "the same data, with new meta pages and no stored freelist"
	}
	if result.Index > result.BaseIndex {
		what += "; then apply " + text.Span("entry", result.BaseIndex+1, result.Index)
	}
	step, err := result.Scratch.AsDB(what)
	if err != nil {
		return err
	}
	steps := []job.Step{step}
	if start := r.Current(); start.Swapped {
		steps = append(steps, job.Step{Op: job.Remove, File: change.SnapFile(start.Backend.Path), What: "the db that came with a leader's snapshot, which this replaces"})
	}
	if err := r.Apply(steps...); err != nil {
		return err
	}
	return r.examineAs(verify.Options{Deep: !result.FitsLog}) // the proof has just compared it with this log
}
