package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/internal/repo/metrics"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) repoCommand() *cli.Command {
	flags := func(own ...cli.Flag) []cli.Flag {
		location := &cli.StringFlag{Name: "repo", Usage: "the repo `R`: a folder, or s3://BUCKET/PREFIX"}
		return append(append([]cli.Flag{location}, own...), s3EndpointFlag(), formatFlag())
	}
	recipient := func(usage string) cli.Flag {
		return &cli.StringSliceFlag{Name: "recipient", Usage: usage + " the age or ssh public `KEY`, or those in that file; may be repeated"}
	}
	return &cli.Command{
		Name:  "repo",
		Usage: "keep a continuous backup, from which any second can be restored",
		Description: "A repo is a PATH to the commands that read, and a --from to repair.\n\nExamples:\n" +
			"  etcdmend repo init --no-encryption --repo /backup/etcd\n  etcdmend repo save --follow --repo /backup/etcd /var/lib/etcd\n  etcdmend recover --to-time 14:05 --output before.db /backup/etcd",
		Subcommands: []*cli.Command{{
			Name: "init", Usage: "make a repo", UsageText: "etcdmend repo init --repo R (--recipient KEY | --no-encryption) [flags]",
			Description: "A repo holds every Secret, so you must choose whether to encrypt it.\n\nExample:\n  etcdmend repo init --recipient age1... --repo /backup/etcd",
			Flags:       flags(recipient("encrypt to"), boolFlag("no-encryption", "store keys and values in the clear")),
			Action:      a.withRefusalJSON(a.repoInit),
		}, {
			Name: "save", Usage: "bring a repo up to date from a running or stopped member", UsageText: "etcdmend repo save --repo R [flags] DIR",
			Description: "It only reads the member's files.\n\nExample:\n  etcdmend repo save --follow --repo /backup/etcd /var/lib/etcd",
			Flags: flags(append(retentionFlags(),
				boolFlag("follow", "keep saving, until the process is ended"),
				&cli.StringFlag{Name: "interval", Usage: "upload what is new each `DURATION`", DefaultText: "1s, or 10s for S3"},
				&cli.StringFlag{Name: "base-every", Usage: "store a whole db at least each `DURATION`", DefaultText: "24h"},
				&cli.StringFlag{Name: "metrics-listen", Usage: "with --follow, serve /metrics at `ADDRESS`, such as :9379"},
				recipient("save only while the repo is encrypted to just"),
				boolFlag("after-restore", "state that the member is of the repo's cluster, though its files do not show that"),
				walDirFlag(),
			)...),
			Action: a.withRefusalJSON(a.repoSave),
		}, {
			Name: "list", Usage: "show the times and revisions that can be restored", UsageText: "etcdmend repo list --repo R [flags]",
			Description: "Example, for monitoring:\n  etcdmend repo list --repo /backup/etcd --max-age 1m",
			Flags:       flags(&cli.StringFlag{Name: "max-age", Usage: "exit 1 if the repo is more than `DURATION` behind, or a saver is in trouble"}),
			Action:      a.withRefusalJSON(a.repoList),
		}, {
			Name: "prune", Usage: "drop what no recent moment needs", UsageText: "etcdmend repo prune --repo R --keep DURATION [flags]",
			Description: "The newest moment is always kept.\n\nExample:\n  etcdmend repo prune --repo /backup/etcd --keep 7d",
			Flags:       flags(append(retentionFlags(), boolFlag("dry-run", "say what would go, and remove nothing"))...),
			Action:      a.withRefusalJSON(a.repoPrune),
		}, {
			Name: "drill", Usage: "restore the newest moment on trial, and note the result in the repo", UsageText: "etcdmend repo drill --repo R [flags]",
			Description: "`repo list` shows the last result.\n\nExample:\n  etcdmend repo drill --repo /backup/etcd",
			Flags:       flags(identityFlag()),
			Action:      a.withRefusalJSON(a.repoDrill),
		}, {
			Name: "rekey", Usage: "change the keys that a repo is encrypted to", UsageText: "etcdmend repo rekey --repo R --recipient KEY [flags]",
			Description: "The savers go on in a new span. Earlier spans still need an old key.\n\nExample:\n  etcdmend repo rekey --recipient age1... --repo /backup/etcd",
			Flags:       flags(recipient("encrypt to")),
			Action:      a.withRefusalJSON(a.repoRekey),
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

func (a *app) repoInit(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	if c.IsSet("recipient") == c.Bool("no-encryption") {
		return usageError(c, "a repo holds every Secret, so give either --recipient or --no-encryption")
	}
	return a.reportRecipients(c, r, r.Init(c.Context), "")
}

func (a *app) repoRekey(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	if !c.IsSet("recipient") {
		return usageError(c, "--recipient is missing")
	}
	return a.reportRecipients(c, r, r.Rekey(c.Context), " What was saved before stays as it is, so keep any old key until that is pruned.")
}

func (a *app) reportRecipients(c *cli.Context, r *repo.Repo, err error, note string) error {
	if err != nil {
		return withAdvice(c, err)
	}
	output := struct {
		Recipients []repo.Recipient `json:"recipients"`
	}{append([]repo.Recipient{}, r.Recipients...)}
	return a.render(c, output, func() {
		state := "is not encrypted"
		if n := len(r.Recipients); n > 0 {
			state = "is encrypted to " + text.Count(n, "key")
		}
		a.printf("The repo %s %s.%s\n", text.Line(r.Location), state, note)
	})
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
	if options.Keep, err = retentionOf(c, time.Millisecond); err != nil {
		return err
	}
	if c.IsSet("metrics-listen") {
		if !options.Follow {
			return usageError(c, "--metrics-listen needs --follow")
		}
		server, err := metrics.Listen(c.String("metrics-listen"), r, time.Minute+2*options.Interval)
		if err != nil {
			return fmt.Errorf("--metrics-listen: %w", err)
		}
		defer server.Close()
		options.Failing = server.SetFailing
	}
	limitHeapGrowth(tightGrowth)
	if a.meter != nil && options.Follow {
		a.meter.stop()
	}
	if err := untilSignal(c.Context, func(ctx context.Context) error { return r.Save(ctx, options) }); err != nil {
		return withAdvice(c, err)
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
	listing, err := r.List(c.Context, maxAge)
	if err != nil {
		return err
	}
	if err := a.render(c, listing, func() { a.printListing(listing) }); err != nil {
		return err
	}
	// A save has done its work, whatever the older files are like.
	if len(listing.Spans) == 0 || (len(listing.Problems) > 0 && c.Command.Name == "list") {
		return problem(strings.Join(listing.Problems, "; "))
	}
	return nil
}

func (a *app) printListing(listing *repo.Listing) {
	if len(listing.Spans) == 0 {
		return
	}
	var rows [][]string
	for _, s := range listing.Spans {
		timeline := strconv.Itoa(s.Timeline)
		if s.IsCurrent {
			timeline += " (current)"
		}
		from := slices.MinFunc([]time.Time{s.From.Add(clock.Step), s.To}, time.Time.Compare)
		rows = append(rows, []string{strconv.Itoa(s.Number), timeline, clock.Format(from), clock.Format(s.To), fmt.Sprint(s.FirstRevision, " to ", s.LastRevision), strconv.Itoa(s.Bases)})
	}
	a.printTable([]string{"SPAN", "TIMELINE", "FROM", "TO", "REVISIONS", "BASES"}, rows)
	for _, kept := range listing.Kept {
		a.printf("Also kept: revision %d of span %d, from %s.\n", kept.Revision, kept.Span, clock.Format(kept.Time.Add(clock.Step)))
	}
	if drill := listing.Drill; drill != nil {
		a.printf("The last drill, %s ago on %s, %s.\n", ageOf(drill.Time), text.Line(drill.Host), outcomeOf(*drill))
	}
	for _, saver := range listing.Savers {
		a.printf("The saver of %s was last seen at %s.\n", text.Line(saver.Source), clock.Format(saver.Seen))
	}
	a.printf("The repo is %v behind.\n", time.Duration(*listing.BehindSeconds*float64(time.Second)).Round(100*time.Millisecond))
}

func outcomeOf(drill repo.Drill) string {
	if drill.Trouble != "" {
		return "failed"
	}
	return fmt.Sprintf("restored revision %d and proved it whole", drill.Revision)
}

func (a *app) repoDrill(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	drill, err := r.Drill(c.Context)
	if drill.Time.IsZero() {
		return err
	} else if err != nil {
		err = fmt.Errorf("the result is not in the repo: %w", err)
	}
	if drill.Trouble != "" {
		err = errors.Join(problem(text.Line(drill.Trouble)), err)
	}
	return errors.Join(a.render(c, drill, func() { a.printf("The drill %s.\n", outcomeOf(drill)) }), err)
}

func (a *app) repoPrune(c *cli.Context) error {
	r, err := a.repoOfFlag(c)
	if err != nil {
		return err
	}
	if !c.IsSet("keep") {
		return usageError(c, "--keep is missing")
	}
	keep, err := retentionOf(c, 0)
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
		if pruned.Kept > 0 {
			a.printf("Also kept: %s from before that.\n", text.Count(pruned.Kept, "single moment"))
		}
	})
}
