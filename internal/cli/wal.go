package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

func (a *app) walCommand() *cli.Command {
	return &cli.Command{
		Name:        "wal",
		Usage:       "read the log",
		Description: "Example:\n  etcdmend wal entries --limit 20 /var/lib/etcd",
		Subcommands: []*cli.Command{a.walEntriesCommand(), a.walRecordsCommand(), a.walStatsCommand()},
	}
}

// withLog runs a command that reads the WAL of PATH. It reads past damage, and
// then says what it skipped.
func (a *app) withLog(run func(*cli.Context, *state.Input) error) cli.ActionFunc {
	readLog := func(c *cli.Context, in *state.Input) error {
		m := in.Member
		if root := m.Enclosing(); m.Log == nil && root != "" {
			return fmt.Errorf("%s is a member's db; for its WAL, give the data dir, %s", m.Path, root)
		} else if m.Log == nil {
			return fmt.Errorf("%s has no WAL; if it is kept elsewhere, name it with --wal-dir", m.Path)
		}
		if err := run(c, in); err != nil {
			return err
		}
		return a.reportSkippedLog(m)
	}
	return func(c *cli.Context) error {
		path, options, err := a.onePath(c)
		if err != nil {
			return err
		}
		options.WithoutKeys = true
		return a.withInput(c, path, options, wholeHistory, func(in *state.Input) error { return readLog(c, in) })
	}
}

func (a *app) reportSkippedLog(m *datadir.Member) error {
	_ = a.out.Flush() // so that the listing comes first; Run reports the error
	damaged := false
	for _, fault := range m.Log.Faults {
		torn := fault.IsTorn() && fault.Segment == len(m.Segments)-1
		what := string(fault.Kind)
		switch {
		case torn:
			what = "a torn last write"
		case fault.Damage != wal.Sound:
			what = fmt.Sprintf("skipped %s (%s)", text.Count(fault.Size, "byte"), fault.Damage)
		}
		if fault.LosesRecords() && fault.After > fault.Before+1 {
			what += ", without " + text.Span("entry", fault.Before+1, fault.After-1)
		}
		a.notef("%s, offset %d: %s", text.Line(m.Display(m.SegmentPath(fault.Position))), fault.Offset, what)
		damaged = damaged || !torn
	}
	if damaged {
		return problem("the WAL is damaged; run: " + verifyCommandLine(m))
	}
	return nil
}

// keysOf returns the keys that a key, or else --prefix, names, or nil for neither.
func keysOf(c *cli.Context, key string) *entries.KeyRange {
	switch {
	case key != "":
		return &entries.KeyRange{Key: []byte(key)}
	case c.IsSet("prefix"):
		return new(entries.PrefixRange([]byte(c.String("prefix"))))
	}
	return nil
}
