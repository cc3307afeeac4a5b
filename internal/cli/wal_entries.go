package cli

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/wal"
)

func (a *app) walEntriesCommand() *cli.Command {
	return &cli.Command{
		Name:      "entries",
		Usage:     "list the log's entries as requests",
		UsageText: "etcdmend wal entries [flags] PATH",
		Description: "STAGE is the furthest that an entry has got: uncommitted, committed, applied or\n" +
			"snapshotted. A request is in the log even if it failed; `etcdmend history` has the outcomes.\n\n" +
			"Examples:\n  etcdmend wal entries --kind conf_change /var/lib/etcd\n" +
			"  etcdmend wal entries --prefix /registry/pods/ --from-index 5000 -w json /var/lib/etcd",
		Flags: readFlags(
			&cli.Uint64Flag{Name: "from-index", Usage: "start at `INDEX`", DefaultText: "the first"},
			&cli.Uint64Flag{Name: "to-index", Usage: "end with `INDEX`", DefaultText: "the last"},
			&cli.StringSliceFlag{Name: "kind", Usage: "only this `KIND`, such as put, txn or conf_change; repeat it, or use commas"},
			&cli.StringFlag{Name: "key", Usage: "only requests that name `KEY`, also in a txn or a range"},
			&cli.StringFlag{Name: "prefix", Usage: "only requests that name a key under `PREFIX`"},
			&cli.StringFlag{Name: "user", Usage: "only requests that `USER` sent"},
			&cli.Uint64Flag{Name: "limit", Usage: "stop after `N` entries", DefaultText: "all"},
			boolFlag("overwritten", "include entries that a later leader replaced"),
			sinceFlag(), untilFlag(), valuesFlag(), keysFlag(),
		),
		Action: func(c *cli.Context) error {
			filter, err := entryFilter(c)
			if err != nil {
				return err
			}
			return a.withLog(func(c *cli.Context, in *state.Input) error { return a.walEntries(c, in, filter) })(c)
		},
	}
}

func entryFilter(c *cli.Context) (inspect.EntryFilter, error) {
	f := inspect.EntryFilter{
		From: c.Uint64("from-index"), To: c.Uint64("to-index"), Keys: keysOf(c, c.String("key")),
		Overwritten: c.Bool("overwritten"), Limit: c.Uint64("limit"),
	}
	switch {
	case c.IsSet("key") && c.IsSet("prefix"):
		return f, usageError(c, "give --key or --prefix, not both")
	case c.IsSet("key") && f.Keys == nil:
		return f, usageError(c, "--key cannot be empty")
	case c.IsSet("to-index") && f.To < max(f.From, 1):
		return f, usageError(c, "--to-index cannot be below %d", max(f.From, 1))
	}
	if c.IsSet("user") {
		f.User = new(c.String("user"))
	}
	for _, list := range c.StringSlice("kind") {
		for name := range strings.SplitSeq(list, ",") {
			if !slices.Contains(entries.Kinds(), entries.Kind(name)) {
				return f, usageError(c, "there is no kind %q among %v", name, entries.Kinds())
			}
			f.Kinds = append(f.Kinds, entries.Kind(name))
		}
	}
	return f, nil
}

func (a *app) walEntries(c *cli.Context, in *state.Input, filter inspect.EntryFilter) (err error) {
	m := in.Member
	if filter, err = a.limitToPeriod(c, in, filter); err != nil {
		return err
	}
	format := entryFormat{progress: inspect.ProgressOf(m), values: c.Bool("values"), keys: in.Keys}
	for _, segment := range m.Segments {
		format.files = append(format.files, filepath.Base(segment.Path))
	}
	if wantsJSON(c) {
		return inspect.RenderEntries(a.out, m, filter, format.json)
	}
	a.printf("%s", listing.Header(entryWidths, "INDEX", "TERM", "STAGE", "USER", "SIZE", "KIND", "REQUEST"))
	return inspect.RenderEntries(a.out, m, filter, format.table)
}

// limitToPeriod narrows a filter to the entries that may lie between --since and --until.
func (a *app) limitToPeriod(c *cli.Context, in *state.Input, f inspect.EntryFilter) (inspect.EntryFilter, error) {
	period, err := periodOf(c)
	if err != nil || period.IsZero() {
		return f, err
	}
	times, err := in.Clock(period)
	if err != nil {
		return f, withInputAdvice(err)
	}
	first, last := times.Indexes(period)
	f.From, f.To = max(f.From, first), min(cmp.Or(f.To, last), last)
	a.notef("entry %d was written %s", max(f.From, in.Member.Log.First()), times.Of(max(f.From, in.Member.Log.First()), 0))
	return f, nil
}

// inTheClear returns an entry with its values decrypted, as far as the keys go.
func (f *entryFormat) inTheClear(e *entries.Entry) *entries.Entry {
	if f.keys == nil || !f.values || (e.Kind != entries.Put && e.Kind != entries.Txn) {
		return e
	}
	request := e.Request()
	puts := []*etcdserverpb.PutRequest{request.GetPut()}
	for _, op := range request.GetTxn().GetSuccess() {
		puts = append(puts, op.GetRequestPut())
	}
	for _, put := range puts {
		if put != nil {
			put.Value, _ = f.keys.Decrypt(put.Key, put.Value)
		}
	}
	data, err := proto.Marshal(request)
	if err != nil {
		return e
	}
	var decrypted entries.Entry
	decrypted.Decode(&wal.Entry{Data: data})
	return &decrypted
}

type entryFormat struct {
	keys     *object.Keys
	progress inspect.Progress
	files    []string // by segment
	values   bool
}

var entryWidths = []int{8, 4, 11, 7, 6, 28}

func (f *entryFormat) table(dst []byte, e *entries.Entry) []byte {
	row := listing.Columns{Widths: entryWidths}
	row.AppendTo(dst)
	row.Uint(e.Index)
	row.Uint(e.Term)
	row.Text(string(f.progress.Stage(&e.Entry)))
	row.Optional(e.User)
	row.Int(int64(len(e.Raw)))
	kind := string(e.Kind)
	if e.V2 != nil && e.Kind != entries.V2 {
		kind += " (v2)"
	}
	row.Text(kind)
	row.Append(func(dst []byte) []byte { return f.inTheClear(e).AppendReadable(dst, f.values) })
	if e.Reason != "" {
		row.Text(text.Line(e.Reason))
	}
	return row.End()
}

func (f *entryFormat) json(dst []byte, e *entries.Entry) []byte {
	line := text.JSON{Buf: dst}
	line.Open('{')
	line.Key("index").Uint(e.Index)
	line.Key("term").Uint(e.Term)
	line.Key("kind").String(string(e.Kind))
	line.Key("v2").Bool(e.V2 != nil)
	line.Key("stage").String(string(f.progress.Stage(&e.Entry)))
	if len(e.User) > 0 {
		line.Bytes("user", e.User)
	}
	line.Key("size").Int(int64(len(e.Raw)))
	line.Key("file").String(f.files[e.Segment])
	line.Key("offset").Int(e.Offset)
	// Version.Short would allocate.
	line.Buf = append(strconv.AppendInt(append(line.Key("needs").Buf, `"3.`...), int64(e.Needs.Version.Minor), 10), '"')
	if e.Needs.Field != "" {
		line.Key("needs_field").String(e.Needs.Field)
	}
	if e.Reason != "" {
		line.Key("reason").String(e.Reason)
	}
	line.Buf = f.inTheClear(e).AppendJSON(line.Key("request").Buf, f.values)
	line.Close('}')
	return append(line.Buf, '\n')
}
