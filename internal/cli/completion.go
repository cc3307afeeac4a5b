package cli

import (
	"embed"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"
)

// The scripts are static, since the library's own completion runs the program on
// a half-typed line, which flagsFirst would reject.
//
//go:embed completion/*.tmpl
var completionScripts embed.FS

func (a *app) completionCommand() *cli.Command {
	shell := func(name, example string) *cli.Command {
		return &cli.Command{
			Name:        name,
			Usage:       "print the script for " + name,
			UsageText:   "etcdmend completion " + name,
			Description: "Example:\n  " + example,
			Flags:       []cli.Flag{formatFlag()},
			Action:      a.completion,
		}
	}
	bash := shell("bash", "source <(etcdmend completion bash)")
	return &cli.Command{
		Name:        "completion",
		Usage:       "print a script that completes commands and flags in a shell",
		Description: bash.Description,
		Subcommands: []*cli.Command{
			bash,
			shell("zsh", `etcdmend completion zsh > "${fpath[1]}/_etcdmend"`),
			shell("fish", "etcdmend completion fish > ~/.config/fish/completions/etcdmend.fish"),
		},
	}
}

// completable is what may follow one command.
type completable struct {
	// Path is the command in full, such as "etcdmend db keys".
	Path               string
	Subcommands, Flags []string
}

func completables(path string, command *cli.Command) []completable {
	all := []completable{{Path: path}}
	for _, flag := range command.VisibleFlags() {
		for _, name := range flag.Names() {
			all[0].Flags = append(all[0].Flags, dashed(name))
		}
	}
	for _, sub := range command.VisibleCommands() {
		all[0].Subcommands = append(all[0].Subcommands, sub.Name)
		all = append(all, completables(path+" "+sub.Name, sub)...)
	}
	return all
}

func (a *app) completion(c *cli.Context) error {
	if _, err := exactArgs(c); err != nil {
		return err
	}
	file := c.Command.Name + ".tmpl"
	layout, err := template.New(file).Funcs(template.FuncMap{"words": func(list []string) string { return strings.Join(list, " ") }}).
		ParseFS(completionScripts, "completion/"+file)
	if err != nil {
		return err
	}
	root := a.root()
	var script strings.Builder
	if err := layout.Execute(&script, completables(root.Name, &cli.Command{Subcommands: root.Commands, Flags: root.Flags})); err != nil {
		return err
	}
	return a.render(c, map[string]string{"shell": c.Command.Name, "script": script.String()}, func() { a.printf("%s", &script) })
}
