package cli

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

// changeFlags are the flags of every command that changes a data dir.
func changeFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.BoolFlag{Name: "yes", Aliases: []string{"y"}, Usage: "apply the plan without asking", DisableDefaultText: true},
		&cli.BoolFlag{Name: "dry-run", Usage: "print the plan and change nothing", DisableDefaultText: true},
		&cli.StringSliceFlag{Name: "wal-dir", Usage: "the WAL is in `DIR`; give one for each data dir, in order"},
		&cli.StringFlag{Name: "journal-dir", Usage: "keep the undo journal in `DIR`, not in the data dir"},
		formatFlag(),
	)
}

func allStoppedFlag() cli.Flag {
	return &cli.BoolFlag{Name: "all-stopped", Usage: "state that the members not given are stopped, and get the same change", DisableDefaultText: true}
}

func dropV2Flag() cli.Flag {
	return &cli.BoolFlag{Name: "drop-v2", Usage: "drop the keys of the v2 API, after exporting them as JSON", DisableDefaultText: true}
}

// change runs a command that changes the data dirs given, and reports on it.
func (a *app) change(c *cli.Context, dirs []string, run func(job.Request) ([]*job.Plan, error)) error {
	return a.changeWithVerdict(c, dirs, nil, run)
}

// changeWithVerdict is change for a command whose JSON has a verdict, which run sets.
func (a *app) changeWithVerdict(c *cli.Context, dirs []string, verdict *repair.Verdict, run func(job.Request) ([]*job.Plan, error)) error {
	if len(dirs) == 0 {
		return usageError(c, "DIR is missing")
	}
	var reports []*cluster.Report
	for _, path := range c.StringSlice("peer") {
		report, err := cluster.LoadReport(path)
		if err != nil {
			return fmt.Errorf("--peer: %w", err)
		}
		reports = append(reports, report)
	}
	var shown []*job.Plan
	show := func(plans []*job.Plan) {
		for _, plan := range plans {
			if !slices.Contains(shown, plan) {
				a.printPlan(plan)
				shown = append(shown, plan)
			}
		}
	}
	plans, err := run(job.Request{
		Dirs: dirs, WALDirs: c.StringSlice("wal-dir"), JournalDir: c.String("journal-dir"),
		Reports: reports, AllStopped: c.Bool("all-stopped"), DryRun: c.Bool("dry-run"), Hook: a.hook,
		Confirm: func(plans []*job.Plan) (bool, error) { return a.confirm(c, plans, show) },
	})
	err = withAdvice(c, err)
	switch {
	case errors.Is(err, datadir.ErrRunning):
		return fmt.Errorf("%w; stop it, and whatever restarts it", err)
	case change.Denied(err) && !c.IsSet("output"):
		err = fmt.Errorf("%w; a change needs write access, as the user that etcd runs as or as root. For a journal elsewhere, see --journal-dir", err)
	case errors.Is(err, datadir.ErrNotEtcd) && slices.ContainsFunc(dirs, isReport):
		err = fmt.Errorf("%w; a report of another member goes after --peer", err)
	}
	if !wantsJSON(c) {
		if show(plans); err == nil {
			a.printOutcome(c, plans)
		}
	} else if err == nil || exitCode(err) == exitProblem {
		err = errors.Join(err, printJSON(a, newChangeOutput(plans, verdict, err)))
	}
	if flushErr := a.out.Flush(); err == nil && flushErr != nil && slices.ContainsFunc(plans, isApplied) {
		return fmt.Errorf("the change was made, but could not be reported: %w", flushErr)
	}
	return err
}

func isApplied(plan *job.Plan) bool { return plan.Applied }

func isReport(path string) bool {
	_, err := cluster.LoadReport(path)
	return err == nil
}

func (a *app) confirm(c *cli.Context, plans []*job.Plan, show func([]*job.Plan)) (bool, error) {
	asks := !c.Bool("yes") && isTerminal(a.In)
	if !wantsJSON(c) {
		show(plans)
	} else if asks { // stdout is for the JSON
		aside := &app{Streams: Streams{Out: a.Err}, out: bufio.NewWriter(a.Err)}
		for _, plan := range plans {
			aside.printPlan(plan)
		}
		_ = aside.out.Flush()
	}
	_ = a.out.Flush() // a closed pipe is no reason to stop
	switch {
	case c.Bool("yes"):
		return true, nil
	case !asks:
		return false, refusal.New(refusal.NotConfirmed, "nothing was changed: there is no terminal to ask on, so pass --yes to apply the plan")
	}
	fmt.Fprint(a.Err, "Apply this plan? [y/N] ")
	answer, _ := bufio.NewReader(a.In).ReadString('\n') // no answer is no
	a.meter.answered()
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))), nil
}

func (a *app) printPlan(plan *job.Plan) {
	a.printf("%s: %s", text.Line(plan.Member.Path), plan.Command)
	if id := plan.Member.ID(); id != 0 {
		a.printf(" (member %s)", id)
	}
	a.printf("\n")
	verbs := map[job.Op]string{job.Put: "write", job.Edit: "edit", job.Remove: "remove"}
	for i, step := range plan.Steps {
		a.printf("  %d. %s %s: %s\n", i+1, verbs[step.Op], text.Line(step.String()), text.Line(step.What))
		for _, row := range step.Rows {
			a.printf("       %s/%s: %s -> %s\n", row.Bucket, text.Word(row.Key), describeRow(row, row.Before), describeRow(row, row.After))
		}
	}
	for _, note := range plan.Notes {
		a.printf("  %s\n", text.Line(note))
	}
	a.printf("\n")
}

func describeRow(row job.Row, value []byte) string {
	switch {
	case value == nil:
		return "(none)"
	case len(value) == 8 && (row.Key == snapdb.ConsistentIndexKey || row.Key == snapdb.TermKey):
		return strconv.FormatUint(binary.BigEndian.Uint64(value), 10)
	}
	return text.Line(text.NoUserinfo(string(value)))
}

func (a *app) printOutcome(c *cli.Context, plans []*job.Plan) {
	applied := slices.IndexFunc(plans, isApplied)
	switch {
	case !slices.ContainsFunc(plans, func(p *job.Plan) bool { return !p.Empty() }):
		a.printf("Nothing to do.\n")
		if c.Command.Name == "undo" && !c.IsSet("journal-dir") {
			a.printf("If a change was made with --journal-dir, give the same here.\n")
		}
	case applied < 0:
		a.printf("Dry run: nothing was changed.\n")
	case c.Command.Name == "undo" || plans[applied].Journal == "":
		a.printf("Done.\n")
	default:
		a.printf("Done, and read back. Until etcd has run on it, this takes it back: %s\n", undoCommandLine(c, plans))
		if c.IsSet("peer") {
			a.printf("Before an undo, save those reports again.\n")
		}
	}
}

func undoCommandLine(c *cli.Context, plans []*job.Plan) string {
	args := []string{"undo"}
	if c.Bool("all-stopped") {
		args = append(args, "--all-stopped")
	}
	for _, peer := range c.StringSlice("peer") {
		args = append(args, "--peer", peer)
	}
	if dir := c.String("journal-dir"); dir != "" {
		args = append(args, "--journal-dir", dir)
	}
	var seen []string
	for _, plan := range plans {
		if !slices.Contains(seen, plan.Member.Path) {
			args, seen = append(args, plan.Member.Args()...), append(seen, plan.Member.Path)
		}
	}
	return text.Command(args...)
}
