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
			boolFlag("list", "list the changes in the journal"),
			boolFlag("discard", "delete the journal, and keep the changes"),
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
	return a.change(c, c.Args().Slice(), nil, func(request job.Request) ([]*job.Plan, error) { return undo(c.Context, request) })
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
		changes, err := changesOf(c, dir, options)
		if err != nil {
			return withAdvice(c, err)
		}
		for _, listed := range changes {
			undoable := "yes"
			if listed.Obstacle != "" {
				undoable = "no: " + listed.Obstacle
			}
			rows = append(rows, []string{text.Line(listed.Dir), listed.Time.Format(time.RFC3339), text.Line(listed.Command), string(listed.State), undoable})
			if wantsJSON(c) {
				if err := printJSON(a, listedChange{dir, listed.Time, listed.Command, listed.State, listed.Dir, listed.Obstacle == "", listed.Obstacle}); err != nil {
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

func changesOf(c *cli.Context, dir string, options datadir.Options) ([]change.Listed, error) {
	m, err := open(c, dir, options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	changes, err := change.List(m, c.String("journal-dir"))
	if m.Archived() {
		for i := range changes {
			changes[i].Dir = m.Display(changes[i].Dir)
			changes[i].Obstacle = "it is in an archive"
		}
	}
	return changes, err
}
