package cli

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/dispatch"
	"github.com/etcdmend/etcdmend/internal/remote"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) undoCommand() *cli.Command {
	return &cli.Command{
		Name:      "undo",
		Usage:     "take back the last change",
		UsageText: "etcdmend undo [--list | --discard] [flags] DIR...",
		Description: "Works after a failed start of etcd, and refuses once etcd has moved on.\n" + remoteHelp + "\n\n" +
			"Examples:\n  etcdmend undo /var/lib/etcd\n  etcdmend undo --list /var/lib/etcd",
		Flags: changeFlags(sshFlags(
			boolFlag("list", "list the changes in the journal"),
			boolFlag("discard", "delete the journal, and keep the changes"),
			peerFlag(), allStoppedFlag(),
		)...),
		Action: a.undo,
	}
}

func (a *app) undo(c *cli.Context) error {
	switch {
	case c.Bool("list") && c.Bool("discard"):
		return usageError(c, "give --list or --discard, not both")
	case c.Bool("restart") && (c.Bool("list") || c.Bool("discard")):
		return usageError(c, "--list and --discard work while etcd runs, and need no --restart")
	case c.Bool("list"):
		return a.listChanges(c)
	}
	return a.changeMembers(c, c.Args().Slice(), dispatch.Job{Undo: !c.Bool("discard"), Discard: c.Bool("discard")})
}

func (a *app) listChanges(c *cli.Context) error {
	changes, err := a.journalsOf(c)
	if err != nil {
		return withAdvice(c, withRemoteAdvice(err))
	}
	var rows [][]string
	for _, listed := range changes {
		undoable := "yes"
		if listed.Obstacle != "" {
			undoable = "no: " + text.Line(listed.Obstacle)
		}
		if address, _ := remote.Parse(listed.Path); address.IsRemote() {
			listed.Journal = address.Host + ":" + listed.Journal
		}
		rows = append(rows, []string{text.Line(listed.Journal), listed.Time.Format(time.RFC3339), text.Line(listed.Command), text.Line(string(listed.State)), undoable})
		if wantsJSON(c) {
			if err := printJSON(a, listed); err != nil {
				return err
			}
		}
	}
	switch {
	case wantsJSON(c):
	case len(rows) == 0:
		a.printf("The journal has no changes.\n")
	default:
		a.printTable([]string{"JOURNAL", "TIME", "COMMAND", "STATE", "CAN BE UNDONE"}, rows)
	}
	return nil
}

func (a *app) journalsOf(c *cli.Context) (changes []remote.JournalEntry, err error) {
	dialer, err := a.dialerOf(c)
	if err != nil {
		return nil, err
	}
	names := orThisHost(c.Args().Slice())
	walDirs, err := walDirsOf(c, names)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		address, err := remote.Parse(name)
		if err != nil {
			return nil, err
		}
		own, err := dialer.Journal(c.Context, address, walDirs[i], c.String("journal-dir"))
		if err != nil {
			return nil, err
		}
		changes = append(changes, own...)
	}
	return changes, nil
}
