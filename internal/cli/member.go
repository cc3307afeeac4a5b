package cli

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/snapdb"
)

// minIDLength tells a member's ID from a short name that happens to be hex.
const minIDLength = 12

func (a *app) memberCommand() *cli.Command {
	return &cli.Command{
		Name:        "member",
		Usage:       "change the membership offline, or replace a dead member",
		Description: "Example:\n  etcdmend member remove --dry-run 8e9e05c52164694d /var/lib/etcd",
		Subcommands: []*cli.Command{{
			Name:      "remove",
			Usage:     "drop dead members after quorum is lost for good",
			UsageText: "etcdmend member remove [flags] MEMBER[,MEMBER...] DIR...",
			Description: "Give every survivor, with all stopped. They keep their IDs, and every write that any of them has.\n" +
				"A MEMBER is a name or an ID. " + remoteHelp + "\n\n" +
				"Example:\n  etcdmend member remove cp3,cp4,cp5 cp1:/var/lib/etcd cp2:/var/lib/etcd",
			Flags:  changeFlags(sshFlags(peerFlag(), allStoppedFlag(), boolFlag("accept-unproved", "go on though a start may not run the last writes as they were answered"))...),
			Action: a.memberRemove,
		}, {
			Name:      "update",
			Usage:     "give members new peer URLs after their addresses changed",
			UsageText: "etcdmend member update --peer-urls MEMBER=URL,... [flags] DIR...",
			Description: editHelp + "\n\n" +
				"Example:\n  etcdmend member update --peer-urls cp1=https://10.1.0.1:2380,cp2=https://10.1.0.2:2380 cp1:/var/lib/etcd cp2:/var/lib/etcd",
			Flags:  editFlags(&cli.StringSliceFlag{Name: "peer-urls", Usage: "the new URLs as a `LIST`, written as for --initial-cluster"}),
			Action: a.memberUpdate,
		}, a.memberReplaceCommand()},
	}
}

func (a *app) memberRemove(c *cli.Context) error {
	dead := splitNames(c.Args().First())
	if len(dead) == 0 {
		return usageError(c, "MEMBER is missing")
	}
	for _, dir := range c.Args().Tail() {
		_, missing := os.Stat(dir)
		if _, err := snapdb.ParseID(dir); err == nil && missing != nil && len(dir) >= minIDLength {
			return usageError(c, "%s is no directory; several IDs are joined with commas", dir)
		}
	}
	return a.changeMembers(c, c.Args().Tail(), dispatch.Job{RemoveMembers: dead, AcceptUnproved: c.Bool("accept-unproved")})
}

func (a *app) memberUpdate(c *cli.Context) error {
	moves, err := edit.ParseMoves(strings.Join(c.StringSlice("peer-urls"), ","))
	if err != nil {
		return usageError(c, "--peer-urls: %v", err)
	}
	return a.edit(c, edit.Edit{Moves: moves})
}
