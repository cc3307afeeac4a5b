package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
)

func (a *app) recoverCommand() *cli.Command {
	return &cli.Command{
		Name:      "recover",
		Usage:     "write a backup: of the newest state, of an earlier one, or of what can be saved",
		UsageText: "etcdmend recover --output FILE [flags] PATH",
		Description: "Leaves PATH untouched, and prints the command that restores FILE.\n\n" +
			"Examples:\n  etcdmend recover --output now.db /var/lib/etcd\n  etcdmend recover --to-time 14:05 --output before.db /var/lib/etcd",
		Flags: readFlags(
			&cli.StringFlag{Name: "output", Usage: "the new backup `FILE`"},
			&cli.Int64Flag{Name: "to-revision", Usage: "the keys as they were at revision `N`", DefaultText: "the newest"},
			&cli.Uint64Flag{Name: "to-index", Usage: "the keys as they were after log entry `N`", DefaultText: "the last"},
			timeFlag("to-time", "the keys as they were at `TIME`"),
			sourcesFlag(), keysFlag(),
			boolFlag("accept-unproved", "write the backup if nothing contradicts it, though the files cannot prove it"),
			boolFlag("accept-loss", "write the backup even if it lacks something, or may be wrong"),
			boolFlag("dry-run", "say what the backup would hold, and write nothing"),
		),
		Action: a.recover,
	}
}

func (a *app) recover(c *cli.Context) error {
	options := repair.RecoverOptions{
		Output: c.String("output"), AcceptUnproved: c.Bool("accept-unproved"), AcceptLoss: c.Bool("accept-loss"), DryRun: c.Bool("dry-run"), Hook: a.hook,
	}
	switch {
	case options.Output == "" && !options.DryRun:
		return usageError(c, "--output is missing")
	case c.IsSet("to-revision") && c.Int64("to-revision") < 1:
		return usageError(c, "revisions and indexes start at 1")
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	files.WholeMember = true
	return a.withInput(c, path, files, momentNames{revision: "to-revision", index: "to-index", time: "to-time"}, func(in *state.Input) error {
		options.From, options.ToRevision, options.ToIndex = in.Sources, in.Moment.Revision, in.Moment.Index
		result, err := repair.RecoverContext(c.Context, in.Member, options)
		err = withAdvice(c, err)
		if result == nil {
			return a.reportRefusal(c, err)
		}
		output := recoverOutput{result, in.Moment.Written.Earliest, in.Moment.Written.Latest, refusal.CodeOf(err)}
		return errors.Join(err, a.render(c, output, func() { a.printRecovery(result) }))
	})
}

type recoverOutput struct {
	*repair.Recovered
	TimeEarliest time.Time    `json:"time_earliest,omitzero"`
	TimeLatest   time.Time    `json:"time_latest,omitzero"`
	Code         refusal.Code `json:"code,omitempty"`
}

var proofWords = map[repair.Proof]string{
	repair.Proved:   "Proved whole.",
	repair.Unproved: "Unproved: nothing contradicts it, but the files cannot show it to be whole.",
	repair.Lossy:    "Lossy: something is missing or contradicted.",
}

func (a *app) printRecovery(r *repair.Recovered) {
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
	if !r.Written {
		a.printf("Nothing was written.\n")
		return
	}
	words := make([]string, len(r.Restore))
	for i, word := range r.Restore {
		words[i] = text.Shell(word)
	}
	a.printf("\nWrote %s. This restores it as a new cluster of one, to which the others are then added:\n  %s\n", text.Line(r.Output), strings.Join(words, " "))
	a.printf("The last two flags make Kubernetes' watchers list again. They drop history, and older patches lack them.\n")
}
