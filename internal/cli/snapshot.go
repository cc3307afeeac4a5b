package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/dispatch"
)

func (a *app) snapshotCommand() *cli.Command {
	return &cli.Command{
		Name:      "snapshot",
		Usage:     "force a snapshot and correct the db's members; clears what blocks an upgrade",
		UsageText: "etcdmend snapshot [flags] DIR...",
		Description: "Leaves the versions alone, so members can take it one at a time. This is not a backup.\n\n" +
			"Example:\n  etcdmend snapshot /var/lib/etcd",
		Flags: changeFlags(sshFlags(dropV2Flag())...),
		Action: func(c *cli.Context) error {
			return a.changeMembers(c, c.Args().Slice(), dispatch.Job{Snapshot: true, Options: downgrade.Options{DropV2: c.Bool("drop-v2")}})
		},
	}
}
