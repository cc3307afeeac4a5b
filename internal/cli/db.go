package cli

import (
	"errors"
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
		Usage:       "read the backend, or delete keys",
		Description: "Example:\n  etcdmend db keys --prefix /registry/pods/ /var/lib/etcd",
		Subcommands: []*cli.Command{
			a.dbBucketsCommand(),
			a.dbDumpCommand(),
			a.dbKeysCommand(),
			a.dbGetCommand(),
			a.dbHashCommand(),
			a.dbStatsCommand(),
			a.dbDeleteCommand(),
		},
	}
}

// withStore runs a command that reads the backend of its one argument, PATH.
func (a *app) withStore(run func(*cli.Context, *inspect.Store) error) cli.ActionFunc {
	return a.withMember(func(c *cli.Context, m *datadir.Member) error {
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
	if errors.Is(err, inspect.ErrCompacted) || errors.Is(err, inspect.ErrFuture) {
		err = problem(err.Error())
	}
	damaged := a.reportSkippedStore(m, store)
	if damaged != nil && (err == nil || exitCode(err) == exitProblem) {
		return errors.Join(err, damaged)
	}
	return err
}

func (a *app) noteUnapplied(m *datadir.Member, store *inspect.Store) error {
	if root := m.Enclosing(); root != "" {
		a.notef("this is the db alone, and the WAL may hold later writes; to count them, give %s", text.Line(root))
	}
	count, first, err := store.Unapplied(m.Log)
	if count > 0 {
		list := append([]string{"wal", "entries", "--from-index", strconv.FormatUint(first, 10)}, m.Args()...)
		a.notef("the WAL holds %s that the db lacks; see: %s", text.Count(count, "later write"), text.Command(list...))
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
		a.notef("%s, offset %d: skipped: %s", file, skip.Offset, text.Line(skip.Reason))
	}
	if store.Skipped.More {
		a.notef("%s: skipped more than is listed here", file)
	}
	if m.Moving {
		a.notef("the result is inconclusive, since etcd is writing to the db")
		return nil
	}
	return problem("the db is damaged, so this may be incomplete or stale; run: " + verifyCommandLine(m))
}
