package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) dbCommand() *cli.Command {
	return &cli.Command{
		Name:        "db",
		Usage:       "read the backend",
		Description: "Example:\n  etcdmend db keys --prefix /registry/pods/ /var/lib/etcd",
		Subcommands: []*cli.Command{
			a.dbBucketsCommand(),
			a.dbDumpCommand(),
			a.dbKeysCommand(),
			a.dbGetCommand(),
			a.dbHashCommand(),
			a.dbStatsCommand(),
		},
	}
}

// revisionFlag is a revision to read at. Its default is inspect.Latest.
func revisionFlag(name, usage string) cli.Flag {
	return &cli.Int64Flag{Name: name, Usage: usage, DefaultText: "the latest",
		Action: func(c *cli.Context, revision int64) error {
			if revision < 0 {
				return usageError(c, "--%s cannot be negative", name)
			}
			return nil
		},
	}
}

// withStore runs a command that reads the backend of its one argument, PATH.
func (a *app) withStore(run func(*cli.Context, *inspect.Store) error) cli.ActionFunc {
	return withMember(func(c *cli.Context, m *datadir.Member) error {
		return a.readStore(m, func(store *inspect.Store) error { return run(c, store) })
	})
}

// readStore runs read on the backend that etcd would use. It first says what only
// the WAL has, and afterwards what damage was skipped.
func (a *app) readStore(m *datadir.Member, read func(*inspect.Store) error) error {
	store, err := inspect.Open(m)
	if broken, ok := errors.AsType[*snapdb.MetaError](err); ok {
		return problem(m.Display(broken.Error()))
	} else if err != nil {
		return err
	}
	if err := a.noteUnapplied(m, store); err != nil {
		return err
	}
	err = read(store)
	var compacted *inspect.CompactedError
	var future *inspect.FutureError
	if errors.As(err, &compacted) || errors.As(err, &future) {
		err = problem(err.Error())
	}
	if damaged := a.reportSkippedStore(m, store); damaged != nil && (err == nil || exitCode(err) == exitProblem) {
		return errors.Join(err, damaged)
	}
	return err
}

func (a *app) noteUnapplied(m *datadir.Member, store *inspect.Store) error {
	if root := m.Enclosing(); root != "" {
		fmt.Fprintf(a.Err, "etcdmend: this is the db alone, and the WAL may hold later writes; to count them, give %s\n", text.Line(root))
	}
	count, first, err := store.Unapplied(m.Log)
	if count > 0 {
		list := append([]string{"wal", "entries", "--from-index", strconv.FormatUint(first, 10)}, m.Args()...)
		fmt.Fprintf(a.Err, "etcdmend: the WAL holds %s that the db lacks; see: %s\n", text.Count(count, "later write"), text.Command(list...))
	}
	return err
}

func (a *app) reportSkippedStore(m *datadir.Member, store *inspect.Store) error {
	if len(store.Skipped.Places) == 0 {
		return nil
	}
	_ = a.out.Flush() // so that the listing comes first; Run reports the error
	file := text.Line(m.Display(store.Path))
	for _, skip := range store.Skipped.Places {
		fmt.Fprintf(a.Err, "etcdmend: %s, offset %d: skipped: %s\n", file, skip.Offset, text.Line(skip.Reason))
	}
	if store.Skipped.More {
		fmt.Fprintf(a.Err, "etcdmend: %s: skipped more than is listed here\n", file)
	}
	if m.Running {
		fmt.Fprintln(a.Err, "etcdmend: the result is inconclusive, since etcd is writing to the db")
		return nil
	}
	return problem("the db is damaged, so this may be incomplete or stale; run: " + text.Command(append([]string{"verify"}, m.Args()...)...))
}
