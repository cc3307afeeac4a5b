package cli

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// change runs a command that changes the data dirs given, and reports on it. The
// details, which run sets, are nil for a command whose JSON has none.
func (a *app) change(c *cli.Context, dirs []string, details *changeDetails, run func(job.Request) ([]*job.Plan, error)) error {
	if c.IsSet("wait") && (c.Duration("wait") <= 0 || (!c.Bool("restart") && c.Command.Name != "undo")) {
		return usageError(c, "--wait takes a time such as 5m, and is only for --restart")
	}
	typed := dirs
	dirs, walDirs, err := a.members(c, typed)
	if err != nil {
		return err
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
	show := func(to *app, plans []*job.Plan) {
		for _, plan := range plans {
			if !slices.Contains(shown, plan) {
				to.printPlan(plan)
				shown = append(shown, plan)
			}
		}
	}
	plans, err := run(job.Request{
		Dirs: dirs, WALDirs: walDirs, JournalDir: c.String("journal-dir"),
		Reports: reports, AllStopped: c.Bool("all-stopped"), DryRun: c.Bool("dry-run"), Hook: a.hook,
		AsIfStopped: c.Bool("dry-run") && (c.Bool("restart") || c.Command.Name == "restore"),
		Confirm: func(plans []*job.Plan) (bool, error) {
			return a.confirm(c, "Apply this plan?", func(to *app) { show(to, plans) })
		},
	})
	err = withAdvice(c, err)
	switch {
	case errors.As(err, new(*job.Interrupted)) && slices.ContainsFunc(dirs, isRemote):
	case errors.Is(err, datadir.ErrRunning):
		return fmt.Errorf("%w; stop it and whatever restarts it, or pass --restart", err)
	case change.Denied(err) && slices.ContainsFunc(dirs, isRemote):
		err = fmt.Errorf("%w; log in as root or as etcd's user, or pass --remote-etcdmend 'sudo etcdmend'", err)
	case change.Denied(err) && !c.IsSet("output"):
		err = fmt.Errorf("%w; a change needs write access, as the user that etcd runs as or as root. For a journal elsewhere, see --journal-dir", err)
	case errors.Is(err, datadir.ErrNotEtcd) && slices.ContainsFunc(dirs, isReport):
		err = fmt.Errorf("%w; a report of another member goes after --peer", err)
	}
	if !wantsJSON(c) {
		show(a, plans)
		if err == nil {
			a.printOutcome(c, typed, plans)
		}
	} else if err == nil || exitCode(err) == exitProblem {
		err = errors.Join(err, printJSON(a, a.newChangeOutput(plans, details, err)))
	}
	flushErr := a.out.Flush()
	if err == nil && flushErr != nil && slices.ContainsFunc(plans, isApplied) {
		return fmt.Errorf("the change was made, but could not be reported: %w", flushErr)
	}
	return err
}

func isApplied(plan *job.Plan) bool { return plan.Applied }

func isReport(path string) bool {
	_, err := cluster.LoadReport(path)
	return err == nil
}

// tell prints something that comes before a question. Beside JSON it goes to stderr, and only if there is a question.
func (a *app) tell(c *cli.Context, show func(to *app)) {
	to := a
	if wantsJSON(c) {
		to = &app{Streams: Streams{Out: a.Err}, out: bufio.NewWriter(a.Err)}
	}
	if !wantsJSON(c) || a.asks(c) {
		show(to)
	}
	_ = to.out.Flush() // a closed pipe is no reason to stop
}

func (a *app) asks(c *cli.Context) bool { return !c.Bool("yes") && isTerminal(a.In) }

func (a *app) confirm(c *cli.Context, question string, show func(to *app)) (bool, error) {
	a.tell(c, show)
	switch {
	case c.Bool("yes"):
		return true, nil
	case !a.asks(c):
		return false, refusal.New(refusal.NotConfirmed, "nothing was changed: there is no terminal to ask on, so pass --yes to apply the plan")
	}
	fmt.Fprint(a.Err, question+" [y/N] ")
	answer, _ := bufio.NewReader(a.In).ReadString('\n') // no answer is no
	a.meter.answered()
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))), nil
}
