package cli

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// situations group the commands in the help and in the reference, as the README does.
var situations = []struct {
	heading  string
	commands []string
}{
	{"etcd will not start", []string{"check", "verify", "repair", "member", "auth", "undo"}},
	{"Roll back an upgrade", []string{"downgrade", "snapshot", "cluster"}},
	{"Something was deleted", []string{"history", "serve", "export", "undelete", "restore", "recover", "diff"}},
	{"Never lose data again", []string{"repo"}},
	{"Look inside", []string{"inspect", "db", "wal", "report"}},
	{"This program", []string{"completion", "version"}},
}

func rootHelp(root *cli.App) string {
	var page strings.Builder
	page.WriteString("NAME:\n   {{.Name}} - {{.Usage}}\n\nUSAGE:\n   {{.UsageText}}\n\nDESCRIPTION:\n   {{wrap .Description 3}}\n\nCOMMANDS:\n")
	for i, situation := range situations {
		fmt.Fprintf(&page, "%s %s:\n", "\n"[:min(i, 1)], situation.heading)
		for _, name := range situation.commands {
			fmt.Fprintf(&page, "   %-11s %s\n", name, root.Command(name).Usage)
		}
	}
	return page.String() + "\nOPTIONS:\n   --help, -h  show help; after a command, explain that command\n"
}
