package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/repair"
)

func (a *app) repairCommand() *cli.Command {
	return &cli.Command{
		Name:      "repair",
		Usage:     "mend in place what can be mended without loss",
		UsageText: "etcdmend repair [flags] DIR",
		Description: "Where there is no such repair it changes nothing, exits 1 and says what to do.\n\n" +
			"Examples:\n  etcdmend repair /var/lib/etcd\n  etcdmend repair --from backup.db /var/lib/etcd\n  etcdmend repair --reclaim /var/lib/etcd",
		Flags: changeFlags(sourcesFlag(),
			&cli.BoolFlag{Name: "accept-unproved", Usage: "on a sole voter, mend if nothing contradicts the result, though the files cannot prove it", DisableDefaultText: true},
			&cli.BoolFlag{Name: "reclaim", Usage: "defragment; on a sole voter also drop all history and clear the space alarm", DisableDefaultText: true}),
		Action: a.repair,
	}
}

func sourcesFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "from", Usage: "a backup, or another member's data dir, at `PATH`, to take what is missing from"}
}

// withSources opens the paths of --from while run runs.
func withSources(c *cli.Context, run func([]*datadir.Member) error) (err error) {
	var sources []*datadir.Member
	for _, path := range c.StringSlice("from") {
		m, err := open(c, path, datadir.Options{})
		if err != nil {
			return err
		}
		defer m.Close()
		sources = append(sources, m)
	}
	return run(sources)
}

func (a *app) repair(c *cli.Context) error {
	dirs, err := exactArgs(c, "DIR")
	if err != nil {
		return err
	}
	return withSources(c, func(sources []*datadir.Member) error {
		options := repair.Options{From: sources, AcceptUnproved: c.Bool("accept-unproved"), Reclaim: c.Bool("reclaim")}
		var verdict repair.Verdict
		return a.changeWithVerdict(c, dirs, &verdict, func(request job.Request) (plans []*job.Plan, err error) {
			plans, verdict, err = repair.RunContext(c.Context, request, options)
			return plans, err
		})
	})
}
