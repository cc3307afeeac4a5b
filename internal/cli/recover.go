package cli

import (
	"errors"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/restore"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) recoverCommand() *cli.Command {
	return &cli.Command{
		Name:      "recover",
		Usage:     "write a backup: of the newest state, of an earlier one, or of what can be saved",
		UsageText: "etcdmend recover --output FILE [flags] PATH",
		Description: "Leaves PATH untouched, and prints the command that restores FILE.\n\n" +
			"Examples:\n  etcdmend recover --output now.db /var/lib/etcd\n  etcdmend recover --to-time 14:05 --output before.db /var/lib/etcd",
		Flags: readFlags(sshFlags(slices.Concat(clientFlags(), goBackFlags(), []cli.Flag{
			&cli.StringFlag{Name: "output", Usage: "the new backup `FILE`"},
			farSourcesFlag(),
			boolFlag("bump", "raise the revision inside the backup, for a distribution whose own restore does not"),
			boolFlag("dry-run", "say what the backup would hold, and write nothing"),
		})...)...),
		Action: a.withRefusalJSON(a.recover),
	}
}

var goBackMoment = momentNames{revision: "to-revision", index: "to-index", time: "to-time"}

// goBackFlags are those that recover and restore share.
func goBackFlags() []cli.Flag {
	startsAtOne := func(c *cli.Context, revision int64) error {
		if revision < 1 {
			return usageError(c, "revisions and indexes start at 1")
		}
		return nil
	}
	return []cli.Flag{
		&cli.Int64Flag{Name: "to-revision", Usage: "the keys as they were at revision `N`", DefaultText: "the newest", Action: startsAtOne},
		&cli.Uint64Flag{Name: "to-index", Usage: "the keys as they were after log entry `N`", DefaultText: "the last"},
		timeFlag("to-time", "the keys as they were at `TIME`"),
		keysFlag(),
		boolFlag("accept-unproved", "take the result if nothing contradicts it, though the files cannot prove it"),
		boolFlag("accept-loss", "take the result even if it lacks something, or may be wrong"),
	}
}

func (a *app) recover(c *cli.Context) error {
	options := repair.RecoverOptions{
		Output: c.String("output"), AcceptUnproved: c.Bool("accept-unproved"), AcceptLoss: c.Bool("accept-loss"), DryRun: c.Bool("dry-run"),
		Bump: c.Bool("bump"), Hook: a.hook,
	}
	if options.Output == "" && !options.DryRun {
		return usageError(c, "--output is missing")
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	files.WholeMember = true
	return a.withInput(c, path, files, goBackMoment, func(in *state.Input) (err error) {
		if options.HighestRevision, err = in.HighestInRepos(c.Context); err != nil {
			return err
		}
		options.From, options.ToRevision, options.ToIndex = in.Sources, in.Moment.Revision, in.Moment.Index
		if options.Doubt, err = in.Doubt(); err != nil {
			return err
		}
		result, err := repair.RecoverContext(c.Context, in.Member, options)
		err = withAdvice(c, err)
		if result == nil {
			return err
		}
		output := recoverOutput{result, in.Moment.Written.Earliest, in.Moment.Written.Latest, 0, refusal.CodeOf(err)}
		if in.Undecided != nil {
			output.Undecided = in.Undecided.Writes
		}
		return errors.Join(err, a.render(c, output, func() {
			if seen := in.LastSeenInRepo(); !seen.IsZero() && in.Moment == (clock.Moment{}) {
				a.printf("The repo's newest state is that of %s, and is %s old.\n", clock.Format(seen), ageOf(seen))
			}
			a.printRecovery(result, in.Member)
		}))
	})
}

type recoverOutput struct {
	*repair.Recovered
	TimeEarliest time.Time    `json:"time_earliest,omitzero"`
	TimeLatest   time.Time    `json:"time_latest,omitzero"`
	Undecided    int          `json:"undecided,omitempty"`
	Code         refusal.Code `json:"code,omitempty"`
}

var proofWords = map[repair.Proof]string{
	repair.Proved:   "Proved whole.",
	repair.Unproved: "Unproved: nothing contradicts it, but the files cannot show it to be whole.",
	repair.Lossy:    "Lossy: something is missing or contradicted.",
}

// printProof says what a state was built from, and how far it can be trusted.
func (a *app) printProof(r *repair.Recovered) {
	a.printf("Revision %d, from %s", r.Revision, text.Line(r.Base))
	if r.Replayed > 0 {
		a.printf(" and %s of the log", text.Count(r.Replayed, "write"))
	}
	if r.Uncommitted > 0 {
		a.printf(", of which %d not known to be committed", r.Uncommitted)
	}
	a.printf(". %s\n", proofWords[r.Proof])
	a.printf("  %s\n", describeValues(r.Values))
	for _, note := range r.Notes {
		a.printf("  %s\n", text.Line(note))
	}
	for _, loss := range r.Describe() {
		a.printf("  %s %s\n", paint(a, "warning"), text.Line(loss))
	}
}

func (a *app) printRecovery(r *repair.Recovered, source *datadir.Member) {
	a.printProof(r)
	if !r.Written {
		a.printf("Nothing was written.\n")
		return
	}
	a.printf("\nWrote %s", text.Line(r.Output))
	if r.BumpedTo != 0 {
		a.printf(", with the revision raised to %d", r.BumpedTo)
	}
	switch distribution := launch.DistributionOf(source.Root); {
	case distribution == "" || source.Form != datadir.Directory:
		a.printf(". This restores the cluster from it:\n  %s\n", text.Command(append([]string{"restore", "--from", r.Output}, membersToRestore(r, source)...)...))
	case r.BumpedTo == 0:
		a.printf(". %s has to restore it itself, and raises no revision. So write it again with --bump.\n", distribution)
	default:
		a.printf(". %s\n", restore.OwnRestore(distribution, r.Output))
	}
}

// membersToRestore names a sole member by its data dir, and several by their hosts.
func membersToRestore(r *repair.Recovered, source *datadir.Member) (args []string) {
	voters := slices.DeleteFunc(slices.Clone(r.Members), func(m snapdb.Member) bool { return m.IsLearner })
	if isOwnDir := source.Form == datadir.Directory && !source.Archived(); isOwnDir && len(voters) <= 1 {
		return source.Args()
	}
	for _, m := range voters {
		args = append(args, text.HostOf(m.PeerURLs, m.Name)+":")
	}
	if len(args) < 2 {
		return []string{thisHost}
	}
	return slices.Sorted(slices.Values(args))
}
