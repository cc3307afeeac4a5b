package cli

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) printPlan(plan *job.Plan) {
	a.printf("%s: %s", text.Line(plan.Member.Path), text.Line(plan.Command))
	if id := plan.Member.ID(); id != 0 {
		a.printf(" (member %s)", id)
	}
	a.printf("\n")
	verbs := map[job.Op]string{job.Put: "write", job.Edit: "edit", job.Remove: "remove"}
	for i, step := range plan.Steps {
		a.printf("  %d. %s %s: %s\n", i+1, verbs[step.Op], text.Line(step.String()), text.Line(step.What))
		for _, row := range step.Rows {
			a.printf("       %s/%s: %s -> %s\n", row.Bucket, text.Word(row.Key), describeRow(row, row.Before), describeRow(row, row.After))
		}
	}
	for _, note := range plan.Notes {
		a.printf("  %s\n", text.Line(note))
	}
	a.printf("\n")
}

func describeRow(row job.Row, value []byte) string {
	switch {
	case value == nil:
		return "(none)"
	case len(value) == 8 && (row.Key == snapdb.ConsistentIndexKey || row.Key == snapdb.TermKey):
		return strconv.FormatUint(binary.BigEndian.Uint64(value), 10)
	}
	return text.Line(text.NoUserinfo(string(value)))
}

func (a *app) printOutcome(c *cli.Context, dirs []string, plans []*job.Plan) {
	applied := slices.IndexFunc(plans, isApplied)
	heading := "Before you start etcd:"
	switch {
	case len(a.restarts) > 0 && !c.Bool("dry-run"):
		a.printf("Done, and etcd is started again.\n")
		heading = "Still to do:"
		if c.Command.Name == "downgrade" { // its notes are on flags, which have passed the check
			return
		}
	case !slices.ContainsFunc(plans, func(p *job.Plan) bool { return !p.Empty() }):
		a.printf("Nothing to do.\n")
		if c.Command.Name == "undo" && !c.IsSet("journal-dir") {
			a.printf("If a change was made with --journal-dir, give the same here.\n")
		}
	case applied < 0:
		a.printf("Dry run: nothing was changed.\n")
	case c.Command.Name == "undo" || plans[applied].Journal == "":
		a.printf("Done.\n")
	case slices.ContainsFunc(plans, func(p *job.Plan) bool { return p.Irreversible }):
		a.printf("Done, and read back. This cannot be undone, as a replaced file gave an I/O error; the journal has what could be read of it. Check the disk.\n")
	default:
		a.printf("Done, and read back. Until etcd has run on it, this takes it back: %s\n", undoCommandLine(c, dirs))
		if c.Bool("reclaim") {
			a.printf("The journal keeps the old db, so that space is not free yet. Once etcd serves, this frees it: %s\n", undoCommandLine(c, dirs, "--discard"))
		}
		if c.IsSet("peer") {
			a.printf("Before an undo, save those reports again.\n")
		}
	}
	var said []string
	for _, plan := range plans {
		for _, line := range plan.Afterwards {
			if len(said) == 0 {
				a.printf("\n%s\n", heading)
			}
			if !slices.Contains(said, line) {
				a.printf("  %s\n", text.Line(line))
				said = append(said, line)
			}
		}
	}
}

func undoCommandLine(c *cli.Context, dirs []string, flags ...string) string {
	args := append([]string{"undo"}, flags...)
	if c.Bool("all-stopped") {
		args = append(args, "--all-stopped")
	}
	for _, peer := range c.StringSlice("peer") {
		args = append(args, "--peer", peer)
	}
	for _, flag := range []string{"journal-dir", "ssh", "remote-etcdmend"} {
		if c.IsSet(flag) {
			args = append(args, "--"+flag, c.String(flag))
		}
	}
	for _, walDir := range c.StringSlice("wal-dir") {
		args = append(args, "--wal-dir", walDir)
	}
	for _, dir := range dirs {
		args = append(args, (&datadir.Layout{Path: dir}).Args()...)
	}
	return text.Command(args...)
}
