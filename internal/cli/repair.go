package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/repair"
)

func (a *app) repairCommand() *cli.Command {
	return &cli.Command{
		Name:      "repair",
		Usage:     "mend in place what can be mended without loss",
		UsageText: "etcdmend repair [flags] [DIR]\netcdmend repair --reclaim [flags] DIR...",
		Description: "Where there is no such repair it changes nothing, exits 1 and says what to do.\n" +
			"To reclaim space in a cluster, give every member at once, with all stopped. " + remoteHelp + "\n\n" +
			"Examples:\n  etcdmend repair /var/lib/etcd\n  etcdmend repair --from backup.db /var/lib/etcd\n  etcdmend repair --reclaim /var/lib/etcd",
		Flags: editFlags(append(inputFlags(), sourcesFlag(),
			boolFlag("accept-unproved", "on a sole voter, mend if nothing contradicts the result, though the files cannot prove it"),
			boolFlag("reclaim", "drop all history, clear the space alarm and defragment; one member of several is only defragmented"))...),
		Action: a.repair,
	}
}

func (a *app) repair(c *cli.Context) error {
	hasRemote := slices.ContainsFunc(c.Args().Slice(), isRemote)
	switch isWholeCluster := hasRemote || c.NArg() > 1 || c.IsSet("without"); {
	case isWholeCluster && c.Bool("reclaim") && !c.IsSet("from"):
		return a.edit(c, edit.Edit{Reclaim: true})
	case c.NArg() > 1 || c.IsSet("without"):
		return usageError(c, "several members are only for --reclaim. To mend damage, repair one member at a time")
	case hasRemote:
		far := &dispatch.Repair{From: c.StringSlice("from"), AcceptUnproved: c.Bool("accept-unproved"), Reclaim: c.Bool("reclaim")}
		return a.change(c, c.Args().Slice(), &far.Verdict, func(request job.Request) ([]*job.Plan, error) {
			return a.runOnMembers(c, request, dispatch.Job{Repair: far})
		})
	}
	dirs, walDirs, err := a.members(c, c.Args().Slice())
	if err != nil {
		return err
	}
	sources, err := a.repairSources(c, dirs[0], append(walDirs, "")[0])
	if err != nil {
		return withInputAdvice(err)
	}
	defer sources.Close()
	options := repair.Options{From: sources.Sources, AcceptUnproved: c.Bool("accept-unproved"), Reclaim: c.Bool("reclaim")}
	var verdict repair.Verdict
	return a.change(c, dirs, &verdict, func(request job.Request) (plans []*job.Plan, err error) {
		request.WALDirs = walDirs
		plans, verdict, err = repair.RunContext(c.Context, request, options)
		return plans, err
	})
}

func (a *app) repairSources(c *cli.Context, dir, walDir string) (*state.Input, error) {
	options, err := a.inputOptions(c, dir, datadir.Options{WALDir: walDir})
	if err != nil {
		return nil, err
	}
	return state.OpenSources(c.Context, dir, options)
}
