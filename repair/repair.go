// Package repair mends a damaged member in place where that loses nothing, and
// otherwise recovers what is left of it to a new backup. Both rebuild the db from
// all that the files hold, and say in a [Verdict] whether the result is whole.
//
// [RunContext] tries each remedy on a draft of the data dir, in an order that lets the
// later ones lean on the earlier: single records of the log, then the db, which
// is derived from the log, then the rest of the log, which a snapshot of the db
// can replace. The plan is the draft's net change, and only if the draft then
// passes package verify.
package repair

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/verify"
)

// Options adjust Run.
type Options struct {
	// From are backups and other members to take rows and log records from.
	From []*datadir.Member
	// FromArgs, if set, name those in a command that a refusal suggests. Otherwise their paths do.
	FromArgs []string
	// Doubt, unless it is nil, says why a sole voter may lack writes that no source shows, or returns "".
	Doubt func(*datadir.Member) (string, error)
	// AcceptUnproved lets a sole voter be mended where the result is [Unproved].
	AcceptUnproved bool
	// Reclaim defragments the db. On a sole voter it also compacts, and clears the space alarm.
	// So it does on a cluster, if the request names every member; they must then be sound.
	Reclaim bool
}

// RunContext mends the one member that the request names. The change is journalled, and
// safe under a crash. It returns the plans that it showed, and the verdict, also
// with a *refusal.Error. The verdict has no Proof if the files were not judged.
func RunContext(ctx context.Context, request job.Request, options Options) (plans []*job.Plan, verdict Verdict, err error) {
	if len(request.Dirs) > 1 && options.Reclaim && len(options.From) == 0 {
		plans, err = edit.Run(ctx, request, edit.Edit{Reclaim: true})
		return plans, newVerdict(""), err
	}
	if len(request.Dirs) != 1 {
		return nil, verdict, errors.New("a repair takes one data dir")
	}
	r := &repairer{Options: options, journalDir: request.JournalDir, verdict: newVerdict("")}
	plans, err = change.Run(ctx, request, change.Each(r.plan))
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return plans, newVerdict(""), err
	}
	return plans, r.verdict, err
}

func withContext(ctx context.Context, members []*datadir.Member) (bound []*datadir.Member) {
	for _, m := range members {
		bound = append(bound, m.WithContext(ctx))
	}
	return bound
}

// repairer is one repair in the making.
type repairer struct {
	*draft.Draft
	Options
	// original has the damaged files that the draft has dropped.
	original   *datadir.Member
	journalDir string
	findings   verify.Findings
	// notes go in the plan, and obstacles in a refusal.
	notes, obstacles []string
	verdict          Verdict
	// help is what would let a refused rebuild go ahead, or is empty.
	help string
	// code is that of the refusal, if it is more than damage.
	code refusal.Code
}

// plan returns the repair of one member, or refuses if none is free of loss.
func (r *repairer) plan(m *datadir.Member) (_ *job.Plan, err error) {
	r.From = withContext(m.Context(), r.From)
	plan := &job.Plan{Member: m, Command: "repair"}
	report, err := verify.NewExam(m).Report()
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(report.Findings, callsForRepair) && !r.Reclaim && len(r.From) == 0:
		r.verdict.Proof, plan.Notes = Proved, notesOnSoundFiles(report.Findings)
		return plan, nil
	case report.Findings.Has(verify.DirProxy):
		return nil, refusal.New(refusal.Damaged, "nothing was changed: etcd does not start beside %s. Move that folder out of the data dir, and run this again", filepath.Join(m.Root, "proxy"))
	case slices.ContainsFunc(report.Findings, isBeyondRepair):
		r.help = text.Line(report.Findings[slices.IndexFunc(report.Findings, isBeyondRepair)].Remedy)
		return nil, r.refuse(m, report.Findings)
	case m.Log == nil && len(r.From) > 0 && len(report.Findings.Errors()) == 0:
		return nil, r.refuseEmptyMember(m)
	case m.Log == nil || (m.Log.Metadata == nil && len(m.Log.Faults) == 0):
		r.code = refusal.NoWAL
		return nil, r.refuse(m, report.Findings)
	}
	draft, err := draft.New(m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	// From here on the plan goes back even with an error, for its scratch to be removed.
	plan.Scratch = draft.Scratch
	r.Draft, r.original = draft, m
	r.findings = report.Findings
	giveBackDB := func() error { return r.giveBackDB(m, report.Findings) }
	for _, remedy := range []func() error{r.mendLogRecords, r.correctMemberRows, r.rebuildDB, r.cutTornTail, r.snapshotPast, r.passLostEnd, giveBackDB, r.weighReplay, r.reclaim} {
		// A remedy may have taken a cancelled read for damage.
		if err := cmp.Or(remedy(), m.Context().Err()); err != nil {
			return plan, err
		}
		// Any snapshot would remove this evidence, and bring no entry back.
		if r.findings.Has(verify.SnapAheadOfLog) {
			break
		}
	}
	if slices.ContainsFunc(r.findings.Errors(), r.isUnaccepted) || r.help != "" {
		return plan, r.refuse(m, r.findings)
	}
	if r.verdict.Proof == "" {
		r.verdict.Proof = Proved
	}
	if err := r.weighDoubt(m); err != nil {
		return plan, err
	}
	plan.Steps = draft.Steps
	plan.Notes = append(r.notes, r.obstacles...)
	if len(plan.Steps) > 0 {
		plan.Notes = append(plan.Notes, "What this replaces or removes is kept in the journal.")
	} else if r.verdict.Proof == Proved && !r.Reclaim {
		plan.Notes = append(notesOnSoundFiles(r.findings), plan.Notes...)
	}
	plan.ReadBack, err = r.planReadBack()
	return plan, err
}

// weighDoubt passes over a follower, which gets any later write from its leader.
func (r *repairer) weighDoubt(m *datadir.Member) error {
	if r.Doubt == nil || !m.SoleVoter() {
		return nil
	}
	why, err := r.Doubt(m)
	if why == "" {
		return err
	}
	if r.verdict.Doubt(why); !r.AcceptUnproved {
		return refusal.New(refusal.Unproved, "nothing was changed, as the result cannot be proved whole. %s", why)
	}
	return nil
}

// isUnaccepted reports whether an error is more than a doubt that the user has accepted.
func (r *repairer) isUnaccepted(f verify.Finding) bool {
	doubts := []verify.ID{verify.DBZeroedValue, verify.DBLacksBackup, verify.BackupHashMismatch, verify.DBUnproved}
	isDoubt := slices.Contains(doubts, f.ID) || verify.ConcernsReplay(f)
	return r.verdict.Proof != Unproved || !r.AcceptUnproved || !isDoubt
}

// weighReplay lowers the verdict for entries that are left for etcd to apply, if it may not do what their clients were told.
func (r *repairer) weighReplay() error {
	faults := r.findings.Errors()
	isDamage := func(f verify.Finding) bool { return !verify.ConcernsReplay(f) && r.isUnaccepted(f) }
	hasWorse := slices.ContainsFunc(faults, isDamage) || r.verdict.Proof == Lossy || (r.help != "" && r.verdict.Proof != Unproved)
	doubts := slices.DeleteFunc(faults, func(f verify.Finding) bool { return !verify.ConcernsReplay(f) })
	if len(doubts) == 0 || hasWorse {
		return nil
	}
	r.verdict.Proof = Unproved
	for _, f := range doubts {
		if !slices.Contains(r.verdict.Losses, f.Message) {
			r.verdict.Losses = append(r.verdict.Losses, f.Message)
		}
	}
	help := doubts[0].Remedy
	if len(r.Steps) > 0 { // etcd must not start on the files as they are
		help = "The rest can be mended."
	}
	switch {
	case !r.SoleVoter():
		r.code, r.help = refusal.UnprovedInCluster, help
	case r.Reclaim: // it would have to apply them
		r.code, r.help = refusal.NeedsEtcd, help
	case !r.AcceptUnproved:
		r.code, r.help = refusal.Unproved, help
	default:
		for _, f := range doubts {
			if !slices.Contains(r.notes, f.Message) {
				r.notes = append(r.notes, f.Message)
			}
		}
		r.notes = append(r.notes, doubts[0].Remedy)
	}
	return nil
}

// notesOnSoundFiles is for files in which there is nothing to repair.
func notesOnSoundFiles(findings verify.Findings) []string {
	notes := []string{"The files are sound. If etcd still does not start, `etcdmend check` looks at its release, flags and peers."}
	if i := slices.IndexFunc(findings, func(f verify.Finding) bool { return f.ID == verify.DBAlarm }); i >= 0 {
		notes = append(notes, findings[i].Message, findings[i].Remedy)
	}
	return notes
}

func (r *repairer) reclaim() error {
	if !r.Reclaim || len(r.findings.Errors()) > 0 || r.help != "" {
		return nil
	}
	notes, err := edit.ReclaimAlone(r.Draft)
	r.notes = append(r.notes, notes...)
	return err // the files were sound, and the read-back examines the result
}

// giveBackDB writes the db anew if another user has it. A new file gets its neighbours' owner.
// The draft is ours, so only the member's own findings show that.
func (r *repairer) giveBackDB(m *datadir.Member, findings verify.Findings) error {
	for _, f := range findings.Errors() {
		switch {
		case f.ID != verify.DirWrongOwner:
		case f.File != m.DB:
			r.help = text.Line(f.File + ": " + f.Message + " Run: " + f.Remedy)
		case !slices.ContainsFunc(r.Steps, func(step job.Step) bool { return step.File == change.DB && step.Op == job.Put }):
			what := "a copy that belongs to the data dir's owner"
			if err := r.apply(change.PutCopy(m.Context(), change.DB, what, r.Backend.Path, r.Backend.Size)); err != nil {
				return err
			}
		}
	}
	return nil
}

// isBeyondRepair finds files that have a remedy of their own, and that any repair would only disguise.
func isBeyondRepair(f verify.Finding) bool {
	isTornAtFirstStart := f.ID == verify.DBNoMeta && f.Command == nil
	return f.Severity == verify.Error && (f.ID == verify.WALBeforeRestore || f.ID == verify.WALNoEntries || f.ID == verify.WALCutEntries || isTornAtFirstStart)
}

func callsForRepair(f verify.Finding) bool {
	return f.Severity == verify.Error || slices.Contains([]verify.ID{
		verify.WALTornTail, verify.SnapMissing, verify.SnapUnreadable, verify.SnapBadStore, verify.MembersDiffer, verify.DBMissing, verify.DBBadMeta,
	}, f.ID)
}

// planReadBack judges the files anew, unless the one change is a db that the draft has had judged among
// the member's own other files. It is then enough, and stricter, that the same bytes are in place.
func (r *repairer) planReadBack() (func(*datadir.Member) error, error) {
	isNewDBAlone := len(r.Steps) == 1 && r.Steps[0].File == change.DB && r.Steps[0].Op == job.Put
	if !isNewDBAlone || r.Reclaim {
		return r.readBack, nil
	}
	judged, err := change.Checksum(r.Context(), r.Backend.Path)
	return func(m *datadir.Member) error {
		if written, err := change.Checksum(m.Context(), m.DB); err != nil || written != judged {
			return errors.Join(errors.New("the db is not the one that was judged"), err)
		}
		return nil
	}, err
}

func (r *repairer) readBack(m *datadir.Member) error {
	report, err := verify.NewExam(m).Report()
	if err != nil {
		return err
	}
	faults := report.Findings.Errors()
	if i := slices.IndexFunc(faults, r.isUnaccepted); i >= 0 {
		return errors.New(faults[i].Message)
	}
	return nil
}

// apply makes steps in the draft, and finds what is still wrong.
func (r *repairer) apply(steps ...job.Step) error {
	if err := r.Apply(steps...); err != nil {
		return err
	}
	return r.examine()
}

func (r *repairer) examine() error {
	exam := verify.NewExam(r.Member)
	exam.RunsAs = new(os.Geteuid()) // the draft is ours
	report, err := exam.Report()
	if err == nil {
		r.findings = report.Findings
	}
	return err
}

// stoppedBy keeps a refusal as the reason that one remedy did not apply.
func (r *repairer) stoppedBy(err error) error {
	refused, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		return err
	}
	if refused.Code == refusal.NeedsSource {
		r.code = refused.Code
	}
	if !slices.Contains(r.obstacles, refused.Reason) {
		r.obstacles = append(r.obstacles, refused.Reason)
	}
	return nil
}

func (r *repairer) mendLogRecords() error {
	notes, err := mendRecords(r.Draft, r.From)
	r.notes = append(r.notes, notes...)
	if err != nil || len(r.Steps) == 0 {
		return err
	}
	return r.examine()
}
