package cli

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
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
			"Examples:\n  etcdmend history /var/lib/etcd /registry/configmaps/shop/settings\n" +
			"  etcdmend history --namespace shop --deleted /var/lib/etcd",
		Flags: readFlags(
			&cli.StringFlag{Name: "prefix", Usage: "in place of KEY: every key under `PREFIX`"},
			&cli.StringFlag{Name: "namespace", Usage: "in place of KEY: the Kubernetes namespace `NAME` and its objects"},
			&cli.BoolFlag{Name: "deleted", Usage: "list only deletes; by itself, those of every key", DisableDefaultText: true},
			valuesFlag(),
		),
		Action: a.history,
	}
}

func historyQuery(c *cli.Context) (query history.Query, err error) {
	deletesOfAllKeys := c.Bool("deleted") && c.NArg() < 2
	if c.IsSet("prefix") || c.IsSet("namespace") || deletesOfAllKeys {
		_, err = exactArgs(c, "PATH")
	} else {
		_, err = exactArgs(c, "PATH", "KEY")
		if err == nil && c.Args().Get(1) == "" {
			err = usageError(c, "KEY cannot be empty")
		}
	}
	if keys := keysOf(c, c.Args().Get(1)); keys != nil {
		query.Range = *keys
	}
	if namespace := c.String("namespace"); c.IsSet("namespace") {
		query.Match = func(key []byte) bool { return kube.InNamespace(key, namespace) }
	}
	query.Values = c.Bool("values")
	return query, err
}

func (a *app) history(c *cli.Context) error {
	keepHeapTight()
	query, err := historyQuery(c)
	if err != nil {
		return err
	}
	m, err := open(c, c.Args().First(), readOptions(c))
	if err != nil {
		return err
	}
	defer m.Close()
	if m.Log == nil && m.Backend == nil {
		return fmt.Errorf("%s has neither a db nor a WAL", m.Path)
	}

	asJSON := wantsJSON(c)
	onlyDeletes := c.Bool("deleted")
	var line []byte // nil until there is something to list
	gaps, err := history.Run(m, query, func(e *history.Event) error {
		switch {
		case onlyDeletes && e.Op != entries.DeleteOp:
			return nil
		case asJSON:
			line = appendEventJSON(line[:0], e, query.Values)
		default:
			if line == nil {
				a.printf("%s", listing.Header(eventWidths, "REVISION", "INDEX", "OP", "SOURCE", "USER", "SIZE", "KEY", "DETAIL"))
			}
			line = appendEventRow(line[:0], e, query.Values)
		}
		_, err := a.out.Write(line)
		return err
	})
	if err != nil {
		return err
	}
	if err := a.reportHistoryGaps(m, gaps); err != nil || line != nil {
		return err
	}
	if onlyDeletes {
		return problem("the files show no such delete")
	}
	return problem("the files show no such key")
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
	if dbIsDamaged && !m.Running {
		return cmp.Or[error](damage, problem("the db is damaged; run: "+text.Command(append([]string{"verify"}, m.Args()...)...)))
	}
	return damage
}

func hasValue(e *history.Event) bool { return e.Op == entries.PutOp && !e.KeepsValue }

var eventWidths = []int{8, 8, 6, 6, 7, 6, 31}

func appendEventRow(dst []byte, e *history.Event, values bool) []byte {
	row := listing.Columns{Widths: eventWidths}
	row.AppendTo(dst)
	row.Known(uint64(e.Revision))
	row.Known(e.Index)
	row.Text(string(e.Op))
	row.Text(cmp.Or(string(e.Source), "-"))
	row.Optional(e.User)
	if hasValue(e) {
		row.Int(int64(e.Size))
	} else {
		row.Text("-")
	}
	row.Optional(e.Key)
	detail := func(applies bool, name, value string) {
		if applies {
			row.Append(func(dst []byte) []byte { return append(append(dst, name...), value...) })
		}
	}
	detail(e.Branch != "", "branch=", e.Branch)
	detail(e.Cause != "" && e.Cause != history.Direct, "cause=", string(e.Cause))
	if e.Lease != 0 {
		row.Pair("lease", uint64(e.Lease), 16)
	}
	detail(e.KeepsValue, "keeps-value", "")
	detail(e.Unapplied, "unapplied", "")
	detail(e.Inferred, "inferred", "")
	if values && hasValue(e) {
		detail(true, "value=", text.Word(e.Value))
	}
	detail(e.Doubt != history.Certain, "uncertain: ", string(e.Doubt))
	return row.End()
}

func appendEventJSON(dst []byte, e *history.Event, values bool) []byte {
	line := listing.JSON{Buf: dst}
	optional := func(name, value string) {
		if value != "" {
			line.Key(name).String(value)
		}
	}
	line.Open('{')
	line.Key("op").String(string(e.Op))
	line.Bytes("key", e.Key)
	if e.Revision != 0 {
		line.Key("revision").Int(e.Revision)
	}
	if e.Index != 0 {
		line.Key("index").Uint(e.Index)
	}
	line.Key("source").String(string(e.Source))
	if e.Applied || e.Unapplied {
		line.Key("applied").Bool(e.Applied)
	}
	line.Key("certain").Bool(e.Doubt == history.Certain)
	if e.Inferred {
		line.Key("inferred").Bool(true)
	}
	optional("doubt", string(e.Doubt))
	optional("cause", string(e.Cause))
	optional("branch", e.Branch)
	if len(e.User) > 0 {
		line.Bytes("user", e.User)
	}
	if e.Lease != 0 {
		line.Key("lease").Int(e.Lease)
	}
	if e.KeepsValue {
		line.Key("keeps_value").Bool(true)
	}
	if hasValue(e) {
		line.Size("value", e.Size)
		if values {
			line.Bytes("value", e.Value)
		}
	}
	line.Close('}')
	return append(line.Buf, '\n')
}
