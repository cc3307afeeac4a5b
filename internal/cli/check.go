package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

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
		UsageText: "etcdmend check [--target V] [flags] [PATH]\netcdmend check --config FILE [flags]\netcdmend check [flags] HOST:...",
		Description: "The verdict is ok, blocked (it dies or hangs) or unsafe (it starts, but wrongly).\n" +
			foundHelp + "\nWith no target from a flag or a config, the verdict is for the release that last ran.\n\n" +
			"Examples:\n  etcdmend check\n  etcdmend check cp1: cp2: cp3:\n  etcdmend check --target 3.5 /var/lib/etcd\n  etcdmend check --config /etc/kubernetes/manifests/etcd.yaml\n" +
			"  etcdmend check --etcd /usr/local/bin/etcd --rehearse /var/lib/etcd",
		Flags: readFlags(sshFlags(startFlags(
			boolFlag("rehearse", "also start the binary of --etcd on a copy, with no network"),
			&cli.UintFlag{Name: "max-learners", Value: 1, Usage: "etcd's flag of this name"},
			boolFlag("allow-empty", "pass a data dir that is empty or not yet made"),
			&cli.StringFlag{Name: "fail-on", Value: "unsafe", Usage: "the mildest `VERDICT` that exits 1: unsafe or blocked"},
		)...)...),
		Action: a.check,
	}
}

// checkOutput is the report for the target, or for the release that last ran
// with those for every minor beside it.
type checkOutput struct {
	*downgrade.Report
	Releases  []*downgrade.Report `json:"releases,omitempty"`
	Rehearsal *rehearsal.Result   `json:"rehearsal,omitempty"`
	// NotCovered names what an ok says nothing of.
	NotCovered []string `json:"not_covered,omitempty"`
}

func (a *app) check(c *cli.Context) (err error) {
	failOn := downgrade.Verdict(c.String("fail-on"))
	if failOn != downgrade.Unsafe && failOn != downgrade.Blocked {
		return usageError(c, "--fail-on takes unsafe or blocked, not %q", failOn)
	}
	if namesHosts(c) || c.NArg() > 1 {
		return a.checkHosts(c)
	}
	s, err := a.startOf(c)
	if err != nil {
		return err
	}
	if c.Bool("rehearse") && (s.config == nil || s.config.Binary == "") {
		return usageError(c, "--rehearse needs --etcd")
	}
	s.walDir = cmp.Or(c.String("wal-dir"), s.walDir)
	if s.otherDir != "" {
		a.notef("this is about %s, but etcd's data dir is %s", text.Word(s.paths[0]), text.Word(s.otherDir))
	}
	output, err := a.checkStart(c, s)
	if err != nil {
		return err
	}
	output.NotCovered = notCovered(s, output.Report)
	passed := output.Verdict != downgrade.Blocked && output.Verdict != failOn
	return a.renderVerdict(c, output, passed, func() { a.printCheck(output) })
}

// checkStart judges the files, or else a start without any, if that is allowed or would pass over the data.
func (a *app) checkStart(c *cli.Context, s start) (output checkOutput, err error) {
	var dir string
	if len(s.paths) == 0 {
		err = cmp.Or(s.noPath, usageError(c, "PATH is missing, and the config names no data dir"))
	} else if output, err = a.runCheck(c, s); err == nil || s.otherDir != "" {
		return output, err
	} else {
		dir = s.paths[0]
	}
	stranded, _ := downgrade.Stranded(dir, s.config)
	if stranded.Severity != verify.Error && (!c.Bool("allow-empty") || dir == "" || !isFirstBoot(s, err)) {
		if s.isFound && errors.Is(err, fs.ErrNotExist) {
			err = withPathAdvice(dir, fmt.Errorf("%s %w", dir, datadir.ErrEmpty))
		}
		return output, err
	}
	newest := version.Target{Version: slices.MaxFunc(release.Known(), release.Version.Compare), Bare: true}
	output.Report, err = downgrade.EmptyReportFor(c.Context, *cmp.Or(s.target, &newest), dir, s.config)
	return output, err
}

func (a *app) runCheck(c *cli.Context, s start) (output checkOutput, err error) {
	options := downgrade.CheckOptions{MaxLearners: int(min(c.Uint("max-learners"), 1<<20)), Launch: s.config}
	reading := datadir.Options{WALDir: s.walDir, Live: c.Bool("live") || s.isFound, WholeMember: true}
	err = a.withPath(c, s.paths[0], reading, func(m *datadir.Member) (err error) {
		switch {
		case s.target == nil:
			if output.Releases, err = downgrade.CheckAllContext(m.Context(), m, options); err == nil {
				output.Report = output.Releases[slices.Index(release.Known(), m.LastRelease())]
			}
		case release.RequireKnown(s.target.Version) != nil && !c.Bool("rehearse"):
			err = fmt.Errorf("%w; --rehearse tries the binary on a copy", release.RequireKnown(s.target.Version))
		case release.RequireKnown(s.target.Version) != nil:
			output.Report, err = rehearsal.ReportOnFiles(m, s.target.Version)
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
