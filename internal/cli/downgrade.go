package cli

import (
	"cmp"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/version"
)

func (a *app) downgradeCommand() *cli.Command {
	return &cli.Command{
		Name:      "downgrade",
		Usage:     "lower the versions, and force a snapshot over what the target would die on",
		UsageText: "etcdmend downgrade --target V [flags] DIR...\netcdmend downgrade --config FILE [flags]\netcdmend downgrade --target V --output NEW BACKUP",
		Description: "Keeps all data and the member and cluster IDs. Every member needs the same change, with all stopped.\n" + remoteHelp + "\n\n" +
			"Examples:\n  etcdmend downgrade --target 3.5 /var/lib/etcd\n  etcdmend downgrade --target 3.5.21 cp1:/var/lib/etcd cp2:/var/lib/etcd cp3:/var/lib/etcd\n" +
			"  etcdmend downgrade --target 3.6 --output for-3.6.db backup.db",
		Flags: changeFlags(sshFlags(startFlags(peerFlag(), allStoppedFlag(), dropV2Flag(),
			&cli.StringFlag{Name: "output", Usage: "for a backup: write the result to the new `FILE`"})...)...),
		Action: a.downgrade,
	}
}

func (a *app) downgrade(c *cli.Context) error {
	s, err := a.startOf(c)
	if err != nil {
		return err
	}
	if len(s.paths) == 0 {
		return cmp.Or(s.noPath, usageError(c, "DIR is missing, and the config names no data dir"))
	}
	if c.IsSet("output") && c.Bool("restart") {
		return usageError(c, "--output only writes a backup, and needs no --restart")
	}
	if s.target == nil {
		return usageError(c, "--target is missing")
	}
	if !c.IsSet("target") && !c.IsSet("etcd") {
		a.notef("the target is %s, from %s", s.target, text.Word(cmp.Or(s.config.Binary, s.config.Image)))
	}
	return a.change(c, s.paths, nil, func(request job.Request) ([]*job.Plan, error) {
		if s.walDir != "" {
			request.WALDirs = []string{s.walDir}
		}
		if c.IsSet("output") {
			return downgradeBackup(c, request, *s.target)
		}
		return a.runOnMembers(c, request, dispatch.Job{DowngradeTo: s.target.String(), Options: downgrade.Options{DropV2: c.Bool("drop-v2"), Launch: s.config}})
	})
}

func downgradeBackup(c *cli.Context, request job.Request, target version.Target) ([]*job.Plan, error) {
	args, err := exactArgs(c, "BACKUP")
	if err != nil {
		return nil, err
	}
	m, err := datadir.OpenContext(c.Context, args[0], datadir.Options{})
	if err != nil {
		return nil, err
	}
	defer m.Close()
	plan, err := downgrade.BackupContext(c.Context, m, target, c.String("output"), request)
	if plan == nil {
		return nil, err
	}
	return []*job.Plan{plan}, err
}
