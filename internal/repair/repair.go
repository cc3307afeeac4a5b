// Package repair mends a damaged member in place, where that loses nothing.
//
// Each remedy is tried on a draft of the data dir, in an order that lets the
// later ones lean on the earlier: single records of the log, then the db, which
// is derived from the log, then the rest of the log, which a snapshot of the db
// can replace. The plan is the draft's net change, and only if the draft then
// passes a deep verify.
package repair

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/verify"
)

// Options adjust Plan.
type Options struct {
	// From are backups to rebuild the db from, and other members to take records from.
	From []*datadir.Member
	// Reclaim defragments the db. On a sole voter it also compacts, and clears the space alarm.
	Reclaim bool
}

// job is one repair in the making.
type job struct {
	*rewrite.Draft
	Options
	findings verify.Findings
	// notes go in the plan, and obstacles in a refusal.
	notes, obstacles []string
	// bypassed are obstacles with a way around, which matter only if that fails too.
	bypassed []string
}

// Plan returns the repair of one member, or refuses if none is free of loss.
func Plan(m *datadir.Member, options Options) (_ *rewrite.Plan, err error) {
	plan := &rewrite.Plan{Member: m, Command: "repair"}
	report, err := verify.Member(m, verify.Options{Deep: true})
	switch {
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(report.Findings, callsForRepair) && !options.Reclaim:
		plan.Notes = []string{"The files are sound."}
		return plan, nil
	case report.Findings.Has(verify.DirProxy):
		return nil, rewrite.Refuse("nothing was changed: etcd does not start beside %s. Move that folder out of the data dir, and run this again", filepath.Join(m.Root, "proxy"))
	case m.Log == nil || m.Log.Metadata == nil && len(m.Log.Faults) == 0:
		return nil, refusal(m, report.Findings, []string{"there is no WAL; if etcd runs with --wal-dir, give the same here"})
	}
	draft, err := rewrite.NewDraft(m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	// From here on the plan goes back even with an error, for its scratch to be removed.
	plan.Scratch = draft.Scratch
	j := &job{Draft: draft, Options: options, findings: report.Findings}
	for _, remedy := range []func() error{j.mendRecords, j.correctMemberRows, j.rebuildDB, j.cutTornTail, j.snapshotPast, j.reclaim} {
		if err := remedy(); err != nil {
			return plan, err
		}
		// Any snapshot would remove this evidence, and bring no entry back.
		if j.findings.Has(verify.SnapAheadOfLog) {
			break
		}
	}
	if left := j.findings.Errors(); len(left) > 0 {
		return plan, refusal(m, left, append(j.bypassed, j.obstacles...))
	}
	if plan.Steps, plan.Notes = draft.Steps, append(j.notes, j.obstacles...); len(plan.Steps) > 0 {
		plan.Notes = append(plan.Notes, "What this replaces or removes is kept in the journal.")
	}
	plan.ReadBack = readBack
	return plan, nil
}

func callsForRepair(f verify.Finding) bool {
	return f.Severity == verify.Error || slices.Contains([]verify.ID{
		verify.WALTornTail, verify.SnapMissing, verify.SnapUnreadable, verify.SnapBadStore, verify.MembersDiffer, verify.DBMissing, verify.DBBadMeta,
	}, f.ID)
}

func readBack(m *datadir.Member) error {
	report, err := verify.Member(m, verify.Options{})
	if err == nil && report.Verdict != verify.OK {
		err = errors.New(report.Findings[0].Message)
	}
	return err
}

// apply makes steps in the draft, and finds what is still wrong.
func (j *job) apply(steps ...rewrite.Step) error {
	if err := j.Apply(steps...); err != nil {
		return err
	}
	return j.examine()
}

func (j *job) examine() error {
	report, err := verify.Member(j.Member, verify.Options{Deep: true})
	if err == nil {
		j.findings = report.Findings
	}
	return err
}

// reasonOf returns the reason of a refusal, or "" for any other outcome.
func reasonOf(err error) string {
	if refused, ok := errors.AsType[*rewrite.Refusal](err); ok {
		return refused.Reason
	}
	return ""
}

// stoppedBy keeps a refusal as the reason that one remedy did not apply.
func (j *job) stoppedBy(err error) error {
	reason := reasonOf(err)
	if reason == "" {
		return err
	}
	if !slices.Contains(j.obstacles, reason) {
		j.obstacles = append(j.obstacles, reason)
	}
	return nil
}

func (j *job) mendRecords() error {
	notes, err := MendRecords(j.Draft, j.From)
	if j.notes = append(j.notes, notes...); err != nil || len(j.Steps) == 0 {
		return err
	}
	return j.examine()
}
