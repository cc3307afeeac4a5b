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
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/rewrite"
	"github.com/etcdmend/etcdmend/internal/text"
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
	for _, remedy := range []func() error{j.mendRecords, j.rebuildDB, j.cutTornTail, j.snapshotPast, j.reclaim} {
		if err := remedy(); err != nil {
			return plan, err
		}
	}
	// A draft has only the member's files, so what lies beside them is as it was.
	if left := j.findings.Errors(); len(left) > 0 || report.Findings.Has(verify.DirProxy) {
		if len(left) == 0 {
			left = report.Findings
		}
		return plan, refusal(m, left, j.obstacles)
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

// stoppedBy keeps a refusal as the reason that one remedy did not apply.
func (j *job) stoppedBy(err error) error {
	if refused := new(rewrite.Refusal); errors.As(err, &refused) {
		j.obstacles = append(j.obstacles, refused.Reason)
		return nil
	}
	return err
}

func (j *job) mendRecords() error {
	notes, err := MendRecords(j.Draft, j.From)
	if j.notes = append(j.notes, notes...); err != nil || len(j.Steps) == 0 {
		return err
	}
	return j.examine()
}

func refusal(m *datadir.Member, findings verify.Findings, obstacles []string) error {
	var reason strings.Builder
	reason.WriteString("nothing was changed, as there is no repair without loss.")
	if faults := findings.Errors(); len(faults) > 0 {
		fmt.Fprintf(&reason, "\n  %s: %s", faults[0].ID, text.Line(faults[0].Message))
	}
	for _, obstacle := range obstacles {
		fmt.Fprintf(&reason, "\n  - %s", text.Line(obstacle))
	}
	if cluster := m.ClusterAt(m.Committed()); m.Log != nil && len(cluster.Others(m.ID())) > 0 {
		self := cluster.Roster.Members[m.ID()]
		fmt.Fprintf(&reason, "\nIf the other members have quorum, replace this one:\n  etcdctl member remove %s\n  mv %s %s\n  etcdctl member add %s --peer-urls=%s\n"+
			"and start it with --initial-cluster-state=existing. Otherwise save", m.ID(), text.Shell(m.Root), text.Shell(filepath.Clean(m.Root)+".damaged"),
			text.Shell(self.Name), text.Shell(strings.Join(self.PeerURLs, ",")))
	} else {
		reason.WriteString("\nA backup may help: see --from. Otherwise save")
	}
	fmt.Fprintf(&reason, " what is left as a backup, to restore a new cluster from:\n  %s", text.Command(append([]string{"recover", "--output", "recovered.db"}, m.Args()...)...))
	return &rewrite.Refusal{Reason: reason.String(), Lines: true}
}
