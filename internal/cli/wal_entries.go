package cli

import (
	"math"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) walEntriesCommand() *cli.Command {
	return &cli.Command{
		Name:        "entries",
		Usage:       "list the log's entries as requests",
		UsageText:   "etcdmend wal entries [flags] PATH",
		Description: "Example:\n  etcdmend wal entries /var/lib/etcd",
		Flags:       readFlags(),
		Action:      a.withLog(a.walEntries),
	}
}

func (a *app) walEntries(c *cli.Context, m *datadir.Member) error {
	asJSON := wantsJSON(c)
	if !asJSON {
		a.printf("%-9s %-5s %-28s %s\n", "INDEX", "TERM", "KIND", "REQUEST")
	}
	var e entries.Entry
	var line text.JSON
	for raw, err := range m.Log.Entries(0, math.MaxUint64) {
		if err != nil {
			return err
		}
		if e.Decode(raw); asJSON {
			line.Buf = line.Buf[:0]
			appendEntry(&line, &e, filepath.Base(m.SegmentPath(e.Position)))
		} else {
			kind := string(e.Kind)
			if e.V2 != nil && e.Kind != entries.V2 {
				kind += " (v2)"
			}
			a.printf("%-9d %-5d %-28s ", e.Index, e.Term, kind)
			if line.Buf = e.AppendJSON(line.Buf[:0], false); e.Reason != "" {
				line.Buf = append(line.Buf, " "+text.Line(e.Reason)...)
			}
		}
		if _, err := a.out.Write(append(line.Buf, '\n')); err != nil {
			return err
		}
	}
	return nil
}

func appendEntry(line *text.JSON, e *entries.Entry, file string) {
	line.Open('{')
	line.Key("index").Uint(e.Index)
	line.Key("term").Uint(e.Term)
	line.Key("kind").String(string(e.Kind))
	line.Key("v2").Bool(e.V2 != nil)
	line.Key("file").String(file)
	line.Key("offset").Int(e.Offset)
	line.Key("needs").String(e.Needs.Version.Short())
	if e.Needs.Field != "" {
		line.Key("needs_field").String(e.Needs.Field)
	}
	if e.Reason != "" {
		line.Key("reason").String(e.Reason)
	}
	line.Buf = e.AppendJSON(line.Key("request").Buf, false)
	line.Close('}')
}
