package cli

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

// minIDLength tells a member's ID from a short name that happens to be hex.
const minIDLength = 12

func (a *app) memberCommand() *cli.Command {
	return &cli.Command{
		Name:        "member",
		Usage:       "change the membership offline",
		Description: "Example:\n  etcdmend member remove --dry-run 8e9e05c52164694d /var/lib/etcd",
		Subcommands: []*cli.Command{{
			Name:      "remove",
			Usage:     "drop dead members after quorum is lost for good",
			UsageText: "etcdmend member remove [flags] ID[,ID...] DIR...",
			Description: "Run it on each survivor, with all stopped. They keep their IDs, and every write that any of them has.\n\n" +
				"Example:\n  etcdmend member remove --peer m2.json 91bc3c398fb3c146,fd422379fda50e48,729934363faa4a24 /var/lib/etcd",
			Flags:  changeFlags(peerFlag(), allStoppedFlag()),
			Action: a.memberRemove,
		}},
	}
}

func (a *app) memberRemove(c *cli.Context) error {
	if !c.Args().Present() {
		return usageError(c, "ID is missing")
	}
	var dead []snapdb.ID
	for hex := range strings.SplitSeq(c.Args().First(), ",") {
		id, err := snapdb.ParseID(strings.TrimSpace(hex))
		if err != nil {
			return usageError(c, "%v", err)
		}
		dead = append(dead, id)
	}
	for _, dir := range c.Args().Tail() {
		_, missing := os.Stat(dir)
		if _, err := snapdb.ParseID(dir); err == nil && missing != nil && len(dir) >= minIDLength {
			return usageError(c, "%s is no directory; several IDs are joined with commas", dir)
		}
	}
	return a.change(c, c.Args().Tail(), nil, func(request job.Request) ([]*job.Plan, error) {
		return edit.RemoveMembers(c.Context, request, dead)
	})
}
