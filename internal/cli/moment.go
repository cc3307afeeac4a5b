package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
)

// momentNames are the three flags by which a command takes a moment. A command without one has the zero value.
type momentNames struct {
	revision, index, time string
	// readsHistory is set for a command that also looks at what came later.
	readsHistory bool
}

var (
	usualMoment  = momentNames{revision: "rev", index: "at-index", time: "at"}
	wholeHistory = momentNames{readsHistory: true}
)

func (n momentNames) flags(verb string) []cli.Flag {
	return []cli.Flag{
		&cli.Int64Flag{Name: n.revision, Usage: verb + " at revision `N`", DefaultText: "the latest", Action: notNegative[int64](n.revision)},
		&cli.Uint64Flag{Name: n.index, Usage: verb + " as after log entry `N`", DefaultText: "the latest"},
		timeFlag(n.time, verb+" at `TIME`"),
	}
}

// momentFlags are readFlags for a command that reads the keys at one moment.
func momentFlags(own ...cli.Flag) []cli.Flag {
	return readFlags(slices.Concat(own, usualMoment.flags("read the keys"), []cli.Flag{sourcesFlag()})...)
}

func timeFlag(name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage + ", such as 14:05, '2026-12-25 14:05' or 90m"}
}

func sinceFlag() cli.Flag { return timeFlag("since", "only what was written from `TIME` on") }
func untilFlag() cli.Flag { return timeFlag("until", "only what was written up to `TIME`") }

func (n momentNames) isSet(c *cli.Context) bool {
	return c.IsSet(n.revision) || c.IsSet(n.index) || c.IsSet(n.time)
}

func (n momentNames) parse(c *cli.Context) (moment state.Moment, err error) {
	if given := slices.DeleteFunc([]string{n.revision, n.index, n.time}, func(name string) bool { return !c.IsSet(name) }); len(given) > 1 {
		return moment, usageError(c, "give --%s or --%s, not both", given[0], given[1])
	}
	if c.IsSet(n.index) && c.Uint64(n.index) == 0 {
		return moment, usageError(c, "revisions and indexes start at 1")
	}
	at, err := timeOf(c, n.time)
	return state.Moment{Revision: c.Int64(n.revision), Index: c.Uint64(n.index), Time: at}, err
}

// timeOf is zero for a flag that was not given.
func timeOf(c *cli.Context, flag string) (time.Time, error) {
	if !c.IsSet(flag) {
		return time.Time{}, nil
	}
	at, err := clock.Parse(c.String(flag), time.Now())
	if err != nil {
		return at, usageError(c, "--%s: %v", flag, err)
	}
	return at, nil
}

func periodOf(c *cli.Context) (period clock.Interval, err error) {
	if period.Earliest, err = timeOf(c, "since"); err != nil {
		return period, err
	}
	if period.Latest, err = timeOf(c, "until"); err == nil && !period.Overlaps(period) {
		err = usageError(c, "--since is %s, which is after --until, %s", clock.Format(period.Earliest), clock.Format(period.Latest))
	}
	return period, err
}

// withMoment runs a command that reads the keys of its one argument, PATH, at the moment asked for.
func (a *app) withMoment(run func(*cli.Context, *inspect.Store, int64, *state.Input) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		path, files, err := a.onePath(c)
		if err != nil {
			return err
		}
		return a.withInput(c, path, files, usualMoment, func(in *state.Input) error {
			return a.readMoment(in, func(store *inspect.Store, revision int64) error { return run(c, store, revision, in) })
		})
	}
}

// readMoment runs read on a db that has the moment, and then says what is in doubt about that db.
func (a *app) readMoment(in *state.Input, read func(store *inspect.Store, revision int64) error) (err error) {
	view, err := in.View()
	if err != nil {
		return withInputAdvice(err)
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	err = a.readStore(view.Member, func(store *inspect.Store) error {
		revision, err := store.Resolve(view.Revision)
		if err != nil {
			return fmt.Errorf("%s: %w", in.Member.Path, err)
		}
		return read(store, revision)
	})
	if in.Undecided != nil {
		err = errors.Join(err, problem(in.Undecided.String()))
	}
	if !view.IsInDoubt() {
		return err
	}
	_ = a.out.Flush() // so that the listing comes first; Run reports the error
	for _, line := range slices.Concat(view.Rebuilt.Unused, view.Rebuilt.Sentences()) {
		a.notef("%s", text.Line(line))
	}
	doubt := fmt.Sprintf("that moment of %s is %s; `etcdmend recover --dry-run` names the keys in doubt", in.Member.Path, view.Rebuilt.Proof())
	return errors.Join(err, problem(doubt))
}
