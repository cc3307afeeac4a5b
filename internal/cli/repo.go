package cli

import (
	"fmt"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/verify"
)

func (a *app) repoCommand() *cli.Command {
	flags := func(own ...cli.Flag) []cli.Flag {
		location := &cli.StringFlag{Name: "repo", Usage: "the repo `R`: a folder, or s3://BUCKET/PREFIX"}
		return append(append([]cli.Flag{location}, own...), s3EndpointFlag(), formatFlag())
	}
	return &cli.Command{
		Name:  "repo",
		Usage: "keep a continuous backup, from which any second can be restored",
		Description: "A repo is a PATH to the commands that read, and a --from to repair.\n\nExamples:\n" +
			"  etcdmend repo save --follow --repo /backup/etcd /var/lib/etcd\n  etcdmend recover --to-time 14:05 --output before.db /backup/etcd",
		Subcommands: []*cli.Command{{
			Name: "save", Usage: "bring a repo up to date from a running or stopped member", UsageText: "etcdmend repo save --repo R [flags] DIR",
			Description: "It only reads the member's files. It makes the repo if there is none.\n\nExample:\n  etcdmend repo save --follow --repo /backup/etcd /var/lib/etcd",
			Flags: flags(
				boolFlag("follow", "keep saving, until the process is ended"),
				&cli.StringFlag{Name: "interval", Usage: "upload what is new each `DURATION`", DefaultText: "1s, or 10s for S3"},
				&cli.StringFlag{Name: "base-every", Usage: "store a whole db at least each `DURATION`", DefaultText: "24h"},
				&cli.StringSliceFlag{Name: "recipient", Usage: "encrypt to the age `KEY`, age1..., or to those in that file; may be repeated"},
				boolFlag("after-restore", "state that the member is of the repo's cluster, though a restore has changed its ID"),
				walDirFlag(),
			),
			Action: a.repoSave,
		}, {
			Name: "list", Usage: "show the times and revisions that can be restored", UsageText: "etcdmend repo list --repo R [flags]",
			Description: "Example, for monitoring:\n  etcdmend repo list --repo /backup/etcd --max-age 1m",
			Flags:       flags(&cli.StringFlag{Name: "max-age", Usage: "exit 1 if the repo is more than `DURATION` behind"}),
			Action:      a.repoList,
		}, {
			Name: "prune", Usage: "drop what no recent moment needs", UsageText: "etcdmend repo prune --repo R --keep DURATION [flags]",
			Description: "The newest moment is always kept.\n\nExample:\n  etcdmend repo prune --repo /backup/etcd --keep 7d",
			Flags: flags(
				&cli.StringFlag{Name: "keep", Usage: "keep every moment of the last `DURATION`, such as 48h or 7d"},
				boolFlag("dry-run", "say what would go, and remove nothing"),
			),
			Action: a.repoPrune,
		}},
	}
}

// durationOf is 0 for a flag that was not given.
func durationOf(c *cli.Context, flag string, least time.Duration) (time.Duration, error) {
	if !c.IsSet(flag) {
		return 0, nil
	}
	duration, err := clock.ParseDuration(c.String(flag))
	if err != nil || duration < least {
		return 0, usageError(c, "--%s takes a duration of at least %v, such as 30s, 12h or 7d", flag, least)
	}
	return duration, nil
}

func (a *app) repoOfFlag(c *cli.Context, args ...string) (*repo.Repo, error) {
	if _, err := exactArgs(c, args...); err != nil {
		return nil, err
	}
	if c.String("repo") == "" {
		return nil, usageError(c, "--repo is missing")
	}
	return a.repoAt(c, c.String("repo"))
}

func (a *app) repoSave(c *cli.Context) error {
	r, err := a.repoOfFlag(c, "DIR")
	if err != nil {
		return err
	}
	options := repo.SaveOptions{
		Dir: c.Args().First(), WALDir: c.String("wal-dir"), Follow: c.Bool("follow"), AfterRestore: c.Bool("after-restore"),
		Say: func(line string) { a.notef("%s", text.Line(line)) },
	}
	if options.Interval, err = durationOf(c, "interval", 10*time.Millisecond); err != nil {
		return err
	}
	if options.BaseEvery, err = durationOf(c, "base-every", time.Millisecond); err != nil {
		return err
	}
	limitHeapGrowth(tightGrowth)
	if a.meter != nil && options.Follow {
		a.meter.stop()
	}
	if err := r.Save(c.Context, options); err != nil {
		return a.reportRefusal(c, withAdvice(c, err))
	}
	return a.printRepo(c, r, 0)
}

func (a *app) repoList(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	maxAge, err := durationOf(c, "max-age", time.Millisecond)
	if err != nil {
		return err
	}
	return a.printRepo(c, r, maxAge)
}

func (a *app) printRepo(c *cli.Context, r *repo.Repo, maxAge time.Duration) error {
	listing, err := r.List(c.Context)
	if err != nil {
		return err
	}
	var behind time.Duration
	if listing.BehindSeconds != nil {
		behind = time.Duration(*listing.BehindSeconds * float64(time.Second))
	}
	err = a.render(c, listing, func() {
		var rows [][]string
		for _, s := range listing.Spans {
			rows = append(rows, []string{
				strconv.Itoa(s.Number), strconv.Itoa(s.Timeline), clock.Format(s.From.Add(clock.Step)), clock.Format(s.To),
				fmt.Sprint(s.FirstRevision, " to ", s.LastRevision), strconv.Itoa(s.Bases),
			})
		}
		if rows != nil {
			a.printTable([]string{"SPAN", "TIMELINE", "FROM", "TO", "REVISIONS", "BASES"}, rows)
			a.printf("The repo is %v behind.\n", behind.Round(100*time.Millisecond))
		}
	})
	switch {
	case listing.Damaged > 0 && c.Command.Name == "list":
		return problem("the repo is damaged; run: " + text.Command("verify", r.Location))
	case len(listing.Spans) == 0:
		return problem("the repo has nothing to restore yet")
	case maxAge != 0 && behind > maxAge:
		return problem(fmt.Sprintf("the repo is more than %v behind: is a saver running, on the data dir that etcd is using?", maxAge))
	}
	return err
}

func (a *app) repoPrune(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	if !c.IsSet("keep") {
		return usageError(c, "--keep is missing")
	}
	keep, err := durationOf(c, "keep", 0)
	if err != nil {
		return err
	}
	pruned, err := r.Prune(c.Context, keep, c.Bool("dry-run"))
	if err != nil {
		return err
	}
	return a.render(c, pruned, func() {
		verb := map[bool]string{true: "This would remove", false: "Removed"}[c.Bool("dry-run")]
		a.printf("%s %s and %s of the log. The oldest moment left is %s.\n", verb, text.Count(pruned.Bases, "base"), text.Count(pruned.Chunks, "chunk"), clock.Format(pruned.From.Add(clock.Step)))
	})
}

func (a *app) verifyRepo(c *cli.Context, location string) error {
	r, err := a.repoAt(c, location)
	if err != nil {
		return err
	}
	report, err := r.Verify(c.Context, c.Bool("deep"))
	if err != nil {
		return withInputAdvice(err)
	}
	return a.renderVerdict(c, report, report.Verdict == verify.OK, func() {
		a.printFindings(report.Findings)
		if c.Bool("deep") {
			a.printf("Restored the newest moment of %s, and proved it whole.\n", text.Count(report.Restored, "span"))
		}
		a.printf("%s: %s, and %s sound\n", paint(a, report.Verdict), text.Count(len(report.Findings.Errors()), "error"), text.Count(report.Files, "file"))
	})
}
