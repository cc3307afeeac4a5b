package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/rehearsal"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

func (a *app) checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "say whether an etcd release will start on this and keep running",
		UsageText: "etcdmend check [--target V] [flags] PATH\netcdmend check --config FILE [flags]",
		Description: "The verdict is ok, blocked (it dies or hangs) or unsafe (it starts, but wrongly).\n" +
			"Without --target it answers for every known minor, and exits as for the one that last ran.\n\n" +
			"Examples:\n  etcdmend check --target 3.5 /var/lib/etcd\n  etcdmend check --config /etc/kubernetes/manifests/etcd.yaml\n" +
			"  etcdmend check --etcd /usr/local/bin/etcd --rehearse /var/lib/etcd",
		Flags: readFlags(startFlags(
			boolFlag("rehearse", "also start the binary of --etcd on a copy, with no network"),
			&cli.UintFlag{Name: "max-learners", Value: 1, Usage: "etcd's flag of this name"},
			boolFlag("allow-empty", "pass a data dir that is empty or not yet made"),
			&cli.StringFlag{Name: "fail-on", Value: "unsafe", Usage: "the mildest `VERDICT` that exits 1: unsafe or blocked"},
		)...),
		Action: a.check,
	}
}

// checkOutput is the report for the target, or for the release that last ran
// with those for every minor beside it.
type checkOutput struct {
	*downgrade.Report
	Releases  []*downgrade.Report `json:"releases,omitempty"`
	Rehearsal *rehearsal.Result   `json:"rehearsal,omitempty"`
}

func (a *app) check(c *cli.Context) (err error) {
	failOn := downgrade.Verdict(c.String("fail-on"))
	if failOn != downgrade.Unsafe && failOn != downgrade.Blocked {
		return usageError(c, "--fail-on takes unsafe or blocked, not %q", failOn)
	}
	if c.Bool("rehearse") && !c.IsSet("etcd") {
		return usageError(c, "--rehearse needs --etcd")
	}
	s, err := startOf(c)
	if err != nil {
		return err
	}
	if len(s.paths) != 1 {
		_, err := exactArgs(c, "PATH")
		return err
	}
	s.walDir = cmp.Or(c.String("wal-dir"), s.walDir)
	if s.otherDir != "" {
		a.notef("this is about %s, but etcd's data dir is %s", text.Word(s.paths[0]), text.Word(s.otherDir))
	}
	output, err := a.runCheck(c, s)
	if c.Bool("allow-empty") && s.otherDir == "" && isFirstBoot(s, err) {
		newest := version.Target{Version: slices.MaxFunc(release.Known(), release.Version.Compare), Bare: true}
		output.Report, err = downgrade.EmptyReportFor(c.Context, *cmp.Or(s.target, &newest), s.paths[0], s.config)
	}
	if err != nil {
		return err
	}
	passed := output.Verdict != downgrade.Blocked && output.Verdict != failOn
	// A new voter can join only while this member runs, so a gate must let this member start.
	if faults := output.Findings.Errors(); failOn == downgrade.Blocked && len(faults) == 1 && faults.Has(downgrade.MembersNeverStarted) {
		passed = true
	}
	return a.renderVerdict(c, output, passed, func() { a.printCheck(output) })
}

func (a *app) runCheck(c *cli.Context, s start) (output checkOutput, err error) {
	options := downgrade.CheckOptions{MaxLearners: int(min(c.Uint("max-learners"), 1<<20)), Launch: s.config}
	reading := wholeMemberOptions(c)
	reading.WALDir = s.walDir
	err = a.withPath(c, s.paths[0], reading, func(m *datadir.Member) (err error) {
		switch {
		case s.target == nil:
			if output.Releases, err = downgrade.CheckAllContext(m.Context(), m, options); err == nil {
				output.Report = output.Releases[slices.Index(release.Known(), m.LastRelease())]
			}
		case release.RequireKnown(s.target.Version) != nil && !c.Bool("rehearse"):
			err = fmt.Errorf("%w; --rehearse tries the binary on a copy", release.RequireKnown(s.target.Version))
		case release.RequireKnown(s.target.Version) != nil:
			output.Report = &downgrade.Report{Target: s.target.Version, Verdict: downgrade.OK, Findings: verify.Findings{{
				ID: downgrade.VersionUnknown, Severity: verify.Warning, Remedy: "Use a newer etcdmend, if there is one.",
				Message: fmt.Sprintf("This build does not know etcd %s, so the verdict is the rehearsal's alone.", s.target.Short()),
			}}}
		default:
			output.Report, err = downgrade.CheckContext(m.Context(), m, *s.target, options)
		}
		if err != nil || !c.Bool("rehearse") {
			return err
		}
		result, err := rehearsal.Run(c.Context, m, s.config)
		if err == nil {
			result.Weigh(m, output.Report)
			output.Rehearsal = &result
		}
		return err
	})
	return output, err
}

// isFirstBoot reports whether err only says that etcd has made nothing yet.
func isFirstBoot(s start, err error) bool {
	if !errors.Is(err, fs.ErrNotExist) {
		return errors.Is(err, datadir.ErrEmpty)
	}
	// Either folder may not exist yet, but then the other must hold nothing.
	for _, path := range []string{s.paths[0], s.walDir} {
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
	if r := output.Rehearsal; r != nil {
		a.printf("rehearsal: %s\n", r.Outcome)
	}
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
