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
	{"Something was deleted", []string{"history", "export", "recover", "diff"}},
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

// Reference returns docs/flags.md.
func Reference() string {
	root := (&app{}).root()
	var page strings.Builder
	page.WriteString("# Flags\n\nThis page is generated from the commands by `make docs`. [Commands](commands.md) explains paths, exit codes and JSON.\n")
	for _, situation := range situations {
		fmt.Fprintf(&page, "\n## %s\n", situation.heading)
		for _, name := range situation.commands {
			describeCommand(&page, "", root.Command(name))
		}
	}
	return page.String()
}

func describeCommand(page *strings.Builder, parent string, command *cli.Command) {
	for _, sub := range command.Subcommands {
		describeCommand(page, parent+command.Name+" ", sub)
	}
	if len(command.Subcommands) > 0 {
		return
	}
	fmt.Fprintf(page, "\n### %s%s\n\n%s%s.\n\n", parent, command.Name, strings.ToUpper(command.Usage[:1]), command.Usage[1:])
	if command.UsageText != "" {
		fmt.Fprintf(page, "```text\n%s\n```\n\n", command.UsageText)
	}
	page.WriteString("| Flag | Effect |\n|---|---|\n")
	for _, flag := range command.VisibleFlags() {
		if names, effect, _ := strings.Cut(flag.String(), "\t"); flag.Names()[0] != "help" {
			fmt.Fprintf(page, "| `%s` | %s |\n", names, strings.ReplaceAll(effect, "|", `\|`))
		}
	}
}
