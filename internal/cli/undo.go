package cli

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
)

func (a *app) undoCommand() *cli.Command {
	return &cli.Command{
		Name:      "undo",
		Usage:     "take back the last change",
		UsageText: "etcdmend undo [--list | --discard] [flags] DIR...",
		Description: "Works after a failed start of etcd, and refuses once etcd has moved on.\n\n" +
			"Examples:\n  etcdmend undo /var/lib/etcd\n  etcdmend undo --list /var/lib/etcd",
		Flags: changeFlags(
			&cli.BoolFlag{Name: "list", Usage: "list the changes in the journal", DisableDefaultText: true},
			&cli.BoolFlag{Name: "discard", Usage: "delete the journal, and keep the changes", DisableDefaultText: true},
			peerFlag(), allStoppedFlag(),
		),
		Action: a.undo,
	}
}

func (a *app) undo(c *cli.Context) error {
	switch {
	case c.Bool("list") && c.Bool("discard"):
		return usageError(c, "give --list or --discard, not both")
	case c.Bool("list"):
		return a.listChanges(c)
	}
	undo := downgrade.UndoContext
	if c.Bool("discard") {
		undo = change.Discard
	}
	return a.change(c, c.Args().Slice(), func(request job.Request) ([]*job.Plan, error) { return undo(c.Context, request) })
}

type listedChange struct {
	Path     string       `json:"path"`
	Time     time.Time    `json:"time"`
	Command  string       `json:"command"`
	State    change.State `json:"state"`
	Journal  string       `json:"journal"`
	Undoable bool         `json:"undoable"`
	Obstacle string       `json:"obstacle,omitempty"`
}

func (a *app) listChanges(c *cli.Context) error {
	if !c.Args().Present() {
		return usageError(c, "DIR is missing")
	}
	var rows [][]string
	for i, dir := range c.Args().Slice() {
		options := datadir.Options{Live: true, WholeMember: true}
		if walDirs := c.StringSlice("wal-dir"); i < len(walDirs) {
			options.WALDir = walDirs[i]
		}
		changes, err := changesOf(c, dir, options, c.String("journal-dir"))
		if err != nil {
			return withAdvice(c, err)
		}
		for _, change := range changes {
			undoable := "yes"
			if change.Obstacle != "" {
				undoable = "no: " + change.Obstacle
			}
			rows = append(rows, []string{text.Line(change.Dir), change.Time.Format(time.RFC3339), text.Line(change.Command), string(change.State), undoable})
			if wantsJSON(c) {
				if err := printJSON(a, listedChange{dir, change.Time, change.Command, change.State, change.Dir, change.Obstacle == "", change.Obstacle}); err != nil {
					return err
				}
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

func changesOf(c *cli.Context, dir string, options datadir.Options, journalDir string) ([]change.Listed, error) {
	m, err := open(c, dir, options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	changes, err := change.List(m, journalDir)
	if m.Archived() {
		for i, change := range changes {
			changes[i].Dir, changes[i].Obstacle = m.Display(change.Dir), "it is in an archive"
		}
	}
	return changes, err
}
