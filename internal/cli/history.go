package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/audit"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) historyCommand() *cli.Command {
	return &cli.Command{
		Name:      "history",
		Usage:     "list every put and delete of a key, from the db and the WAL",
		UsageText: "etcdmend history [flags] PATH [KEY]",
		Description: "It includes writes that a compaction removed from the db, and those not yet applied.\n" +
			"A write that the files cannot confirm is marked uncertain, with the reason. One\n" +
			"that a search placed below the compaction mark is marked inferred. The log\n" +
			"holds a lease's expiry as a revocation. With nothing to list, it exits 1.\n\n" +
			"Examples:\n  etcdmend history --summary --since 1h /var/lib/etcd\n  etcdmend history /var/lib/etcd /registry/configmaps/shop/settings\n" +
			"  etcdmend history --since 14:00 --until 14:10 -n shop /var/lib/etcd",
		Flags: readFlags(
			prefixesFlag("in place of KEY: every key under `PREFIX`"),
			namespaceFlag("in place of KEY: the Kubernetes namespace `NAME` and its objects"),
			kindFlag(), sinceFlag(), untilFlag(),
			boolFlag("summary", "one line for each thing that happened, with the revision to go back to"),
			&cli.BoolFlag{Name: "deleted", Usage: "list only deletes; by itself, those of every key", DisableDefaultText: true},
			boolFlag("values", "show values, and for a Kubernetes object what changed in it"),
			sourcesFlag(), keysFlag(), etcdPrefixFlag(),
		),
		Action: a.history,
	}
}

func historyQuery(c *cli.Context) (query history.Query, err error) {
	if c.Bool("summary") && c.Bool("values") {
		return query, usageError(c, "give --summary or --values, not both")
	}
	isNarrowed := c.Bool("summary") || c.Bool("deleted") || c.IsSet("since") || c.IsSet("until") || c.IsSet("kind")
	if c.IsSet("prefix") || c.IsSet("namespace") || (isNarrowed && c.NArg() < 2) {
		_, err = exactArgs(c, "PATH")
	} else {
		_, err = exactArgs(c, "PATH", "KEY")
		if err == nil && c.Args().Get(1) == "" {
			err = usageError(c, "KEY cannot be empty")
		}
	}
	if key := c.Args().Get(1); key != "" {
		query.Range.Key = []byte(key)
	} else if c.IsSet("prefix") {
		query.Range = entries.PrefixRange([]byte(selectionOf(c).CommonPrefix()))
	}
	query.Values = true // for the field manager
	return query, err
}

// objectMatcher returns nil unless the flags select fewer keys than the query's range.
func objectMatcher(c *cli.Context, roots kube.Roots) func(key []byte) bool {
	selection := selectionOf(c)
	if selectsObjects(c) {
		selection.Roots = roots
	} else if len(selection.Prefixes) < 2 {
		return nil
	}
	return func(key []byte) bool { return selection.Has(string(key)) }
}

func selectsObjects(c *cli.Context) bool { return c.IsSet("namespace") || c.IsSet("kind") }

func (a *app) history(c *cli.Context) error {
	limitHeapGrowth(tightGrowth)
	query, err := historyQuery(c)
	if err != nil {
		return err
	}
	period, err := periodOf(c)
	if err != nil {
		return err
	}
	return a.withInput(c, c.Args().First(), readOptions(c), wholeHistory, func(in *state.Input) (err error) {
		l := &historyListing{app: a, period: period, asJSON: wantsJSON(c), onlyDeletes: c.Bool("deleted"), withValues: c.Bool("values")}
		var roots kube.Roots
		if selectsObjects(c) || c.Bool("summary") {
			if roots, err = rootsOf(c, in); err != nil {
				return err
			}
		}
		query.Match = objectMatcher(c, roots)
		if l.times, err = in.Clock(period); err != nil {
			return withInputAdvice(err)
		}
		if c.Bool("summary") {
			return l.summarize(c, in, query, roots)
		}
		return l.run(in, query)
	})
}

// historyListing prints the events that lie in a period.
type historyListing struct {
	*app
	period                          clock.Interval
	asJSON, onlyDeletes, withValues bool

	times  *clock.Clock
	trail  *audit.Trail
	values decrypter
	table  listing.Table
	line   []byte
	listed int
}

func (l *historyListing) run(in *state.Input, query history.Query) error {
	l.trail, l.values = audit.NewTrail(in.Keys, l.withValues), decrypter{keys: in.Keys}
	defer l.trail.Close()
	l.table = listing.Table{Out: l.out, Headings: eventHeadings(!l.times.IsEmpty())}
	gaps, err := in.History(query, l.add)
	if err := cmp.Or(err, l.table.Close()); err != nil {
		return err
	}
	if err := errors.Join(l.reportHistoryGaps(in.Member, gaps), l.reportEncrypted(&l.values)); err != nil || l.listed > 0 {
		return err
	}
	switch {
	case !l.period.IsZero():
		return problem("the files show no such write " + l.period.String())
	case l.onlyDeletes:
		return problem("the files show no such delete")
	}
	return problem("the files show no such key")
}

func (l *historyListing) add(e *history.Event) error {
	line := historyLine{Event: e, when: l.times.Of(e.Index, e.Revision)}
	write, err := l.trail.Follow(e, line.when)
	if err != nil || !line.when.Overlaps(l.period) || (l.onlyDeletes && e.Op != entries.DeleteOp) {
		return err
	}
	line.manager = write.Manager
	l.listed++
	if l.withValues {
		line.value = l.values.decrypt(e.Key, e.Value)
		if line.changes, line.isObject, err = l.trail.Diff(e, write); err != nil {
			return err
		}
	}
	if l.asJSON {
		l.line = line.appendJSON(l.line[:0], l.withValues)
		_, err = l.out.Write(l.line)
		return err
	}
	return l.table.Add(line.cells(!l.times.IsEmpty(), l.withValues), indented(line.changes))
}

// reportHistoryGaps says what a timeline may lack, and returns a problem if damage is a cause.
func (a *app) reportHistoryGaps(m *datadir.Member, gaps history.Gaps) error {
	_ = a.out.Flush() // so that the listing comes first; Run reports the error
	for _, note := range gaps.Notes {
		fmt.Fprintln(a.Err, "etcdmend:", note)
	}
	var damage error
	if m.Log != nil {
		damage = a.reportSkippedLog(m)
	}
	backend := m.Current().Backend
	file := text.Line(m.Display(backend.Path))
	for _, page := range gaps.BadPages {
		fmt.Fprintf(a.Err, "etcdmend: %s, offset %d: skipped: %s\n", file, page.Offset, text.Line(page.Error()))
	}
	if gaps.BadRecords > 0 {
		fmt.Fprintf(a.Err, "etcdmend: %s: skipped %s\n", file, text.Count(gaps.BadRecords, "unreadable record"))
	}
	dbIsDamaged := backend.Err != nil || len(gaps.BadPages) > 0 || gaps.BadRecords > 0
	if dbIsDamaged && !m.Moving {
		return cmp.Or[error](damage, problem("the db is damaged; run: "+text.Command(append([]string{"verify"}, m.Args()...)...)))
	}
	return damage
}
