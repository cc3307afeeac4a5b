package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/edit"
)

const editHelp = "Give the only voter, or every member at once, with all stopped. " + remoteHelp

func withoutFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "without", Usage: "go on without the lost `MEMBER`, by name or ID; the rest must be a quorum"}
}

// editFlags are the flags of every command that adds to the log.
func editFlags(own ...cli.Flag) []cli.Flag {
	return changeFlags(sshFlags(append(own, withoutFlag())...)...)
}

func (a *app) edit(c *cli.Context, e edit.Edit) error {
	e.Without = splitNames(strings.Join(c.StringSlice("without"), ","))
	return a.changeMembers(c, c.Args().Slice(), dispatch.Job{Edit: &e})
}

func splitNames(list string) (names []string) {
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func (a *app) dbDeleteCommand() *cli.Command {
	return &cli.Command{
		Name:      "delete",
		Usage:     "delete keys offline",
		UsageText: "etcdmend db delete --key KEY [flags] DIR...\netcdmend db delete --prefix PREFIX [flags] DIR...",
		Description: editHelp + "\n\n" +
			"Example:\n  etcdmend db delete --key /registry/configmaps/shop/broken cp1:/var/lib/etcd cp2:/var/lib/etcd cp3:/var/lib/etcd",
		Flags: editFlags(
			&cli.StringSliceFlag{Name: "key", Usage: "delete `KEY`", KeepSpace: true},
			&cli.StringSliceFlag{Name: "prefix", Usage: "delete every key that starts with `PREFIX`", KeepSpace: true},
		),
		Action: func(c *cli.Context) error {
			keys, prefixes := c.StringSlice("key"), c.StringSlice("prefix")
			if named := slices.Concat(keys, prefixes); len(named) == 0 || slices.Contains(named, "") {
				return usageError(c, "give a --key or a --prefix, and none that is empty")
			}
			return a.edit(c, edit.Edit{Delete: &edit.Delete{Keys: asBytes(keys), Prefixes: asBytes(prefixes)}})
		},
	}
}

func asBytes(texts []string) (list [][]byte) {
	for _, text := range texts {
		list = append(list, []byte(text))
	}
	return list
}

func (a *app) authCommand() *cli.Command {
	const example = "Example:\n  etcdmend auth disable /var/lib/etcd"
	return &cli.Command{
		Name: "auth", Usage: "change auth offline", Description: example,
		Subcommands: []*cli.Command{{
			Name:        "disable",
			Usage:       "turn auth off after root's password is lost; users and roles stay",
			UsageText:   "etcdmend auth disable [flags] DIR...",
			Description: editHelp + "\n\n" + example,
			Flags:       editFlags(),
			Action:      func(c *cli.Context) error { return a.edit(c, edit.Edit{DisableAuth: true}) },
		}},
	}
}
