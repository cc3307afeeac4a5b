package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "say whether an etcd release will start on this and keep running",
		UsageText: "etcdmend check [--target V] [flags] PATH",
		Description: "The verdict is ok, blocked (it dies or hangs) or unsafe (it starts, but wrongly).\n" +
			"Without --target it answers for every known minor, and exits as for the one that last ran.\n\n" +
			"Examples:\n  etcdmend check --target 3.5 /var/lib/etcd\n  etcdmend check --target 3.6.4 --allow-empty --fail-on blocked /var/lib/etcd",
		Flags: readFlags(
			targetFlag(),
			&cli.UintFlag{Name: "max-learners", Value: 1, Usage: "etcd's flag of this name"},
			boolFlag("allow-empty", "pass a data dir that is empty or not yet made"),
			&cli.StringFlag{Name: "fail-on", Value: "unsafe", Usage: "the mildest `VERDICT` that exits 1: unsafe or blocked"},
		),
		Action: a.check,
	}
}

// checkOutput is the report for the target, or for the release that last ran
// with those for every minor beside it.
type checkOutput struct {
	*downgrade.Report
	Releases []*downgrade.Report `json:"releases,omitempty"`
}

func (a *app) check(c *cli.Context) (err error) {
	failOn := downgrade.Verdict(c.String("fail-on"))
	if failOn != downgrade.Unsafe && failOn != downgrade.Blocked {
		return usageError(c, "--fail-on takes unsafe or blocked, not %q", failOn)
	}
	target := downgrade.Target{Version: slices.MaxFunc(release.Known(), release.Version.Compare), Bare: true}
	if c.IsSet("target") {
		if target, err = downgrade.ParseTarget(c.String("target")); err != nil {
			return err
		}
	}
	output, err := runCheck(c, target)
	if c.Bool("allow-empty") && isFirstBoot(c, err) {
		output, err = checkOutput{Report: downgrade.EmptyReport(target, c.Args().First())}, nil
	}
	if err != nil {
		return err
	}
	passed := output.Verdict != downgrade.Blocked && output.Verdict != failOn
	return a.renderVerdict(c, output, passed, func() { a.printCheck(output) })
}

func runCheck(c *cli.Context, target downgrade.Target) (output checkOutput, err error) {
	options := downgrade.CheckOptions{MaxLearners: int(min(c.Uint("max-learners"), 1<<20))}
	err = judge(c, wholeMemberOptions(c), func(m *datadir.Member) (_ verify.Findings, err error) {
		if c.IsSet("target") {
			output.Report, err = downgrade.Check(m, target, options)
		} else {
			output.Releases, err = downgrade.CheckAll(m, options)
		}
		if err != nil {
			return nil, err
		}
		if output.Releases != nil {
			output.Report = output.Releases[slices.Index(release.Known(), m.LastRelease())]
		}
		return output.Findings, nil
	})
	return output, err
}

// isFirstBoot reports whether err only says that etcd has made nothing yet.
func isFirstBoot(c *cli.Context, err error) bool {
	if !errors.Is(err, fs.ErrNotExist) {
		return errors.Is(err, datadir.ErrEmpty)
	}
	// Either folder may not exist yet, but then the other must hold nothing.
	for _, path := range []string{c.Args().First(), c.String("wal-dir")} {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if _, err := datadir.Locate(path, ""); !errors.Is(err, datadir.ErrEmpty) {
			return false
		}
	}
	return true
}

func (a *app) printCheck(output checkOutput) {
	a.printFindings(output.Findings)
	if output.Releases == nil {
		outcome := map[downgrade.Verdict]string{
			downgrade.OK: "will start on this", downgrade.Blocked: "will not run on this", downgrade.Unsafe: "will start on this, but wrongly",
		}[output.Verdict]
		a.printf("%s: etcd %s %s\n", paint(a, output.Verdict), output.Target, outcome)
		return
	}
	var rows [][]string
	for _, report := range output.Releases {
		name := report.Target.String()
		if report == output.Report {
			name += " (last ran)"
		}
		rows = append(rows, []string{name, paint(a, report.Verdict), reasons(report)})
	}
	a.printTable([]string{"ETCD", "VERDICT", "WHY"}, rows)
}

func reasons(report *downgrade.Report) string {
	var parts []string
	for _, f := range report.Findings.Errors() {
		if !slices.Contains(parts, string(f.ID)) {
			parts = append(parts, string(f.ID))
		}
	}
	for _, other := range report.OtherPatches {
		parts = append(parts, fmt.Sprintf("(%s: %s)", release.PatchRange{First: other.First, Last: other.Last}, other.Verdict))
	}
	return text.Line(strings.Join(parts, " "))
}
