package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/entries"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/listing"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) walStatsCommand() *cli.Command {
	return &cli.Command{
		Name:      "stats",
		Usage:     "total the log by kind, key prefix, user and leader term",
		UsageText: "etcdmend wal stats [flags] PATH",
		Description: "A txn counts in full for each key and prefix that either of its branches writes.\n\n" +
			"Example:\n  etcdmend wal stats --top 20 /var/lib/etcd",
		Flags:  readFlags(topFlag()),
		Action: a.withLog(a.walStats),
	}
}

func (a *app) walStats(c *cli.Context, m *datadir.Member) error {
	stats, err := inspect.CountLog(m, c.Int("top"))
	if err != nil {
		return err
	}
	return a.render(c, newLogStatsOutput(stats), func() { a.printLogStats(stats) })
}

func (a *app) printLogStats(s *inspect.LogStats) {
	a.printf("%s, %s\n", text.Count(s.Entries, "entry"), text.Size(s.Bytes))
	a.printLogGroups("KIND", s.Kinds)
	a.printLogGroups("PREFIX", s.Prefixes)
	a.printLogGroups("USER", s.Users)
	a.printLogGroups("HOTTEST KEY", s.Keys)
	var largest, terms [][]string
	for _, e := range s.Largest {
		key := "-"
		if e.Key != nil {
			key = text.Word(e.Key)
		}
		largest = append(largest, []string{fmt.Sprint(e.Index), string(e.Kind), text.Size(int64(e.Size)), key})
	}
	a.printSection(largest, "LARGEST ENTRY", "KIND", "SIZE", "KEY")
	for _, t := range s.Terms {
		terms = append(terms, []string{fmt.Sprint(t.Term), fmt.Sprint(t.First), fmt.Sprint(t.Last), fmt.Sprint(t.Entries), text.Size(t.Bytes)})
	}
	a.printSection(terms, "LEADER TERM", "FIRST", "LAST", "ENTRIES", "SIZE")
}

func (a *app) printLogGroups(title string, groups []*inspect.LogGroup) {
	var rows [][]string
	for _, g := range groups {
		rows = append(rows, []string{text.Word(g.Name), fmt.Sprint(g.Entries), text.Size(g.Bytes)})
	}
	a.printSection(rows, title, "ENTRIES", "SIZE")
}

type logStatsOutput struct {
	inspect.Total
	Kinds    []logGroupOutput   `json:"kinds"`
	Prefixes []logGroupOutput   `json:"prefixes"`
	Users    []logGroupOutput   `json:"users"`
	Keys     []logGroupOutput   `json:"hottest_keys"`
	Largest  []largeEntryOutput `json:"largest_entries"`
	Terms    []termOutput       `json:"terms"`
}

// logGroupOutput has its name in one field, which says what the name is of.
type logGroupOutput struct {
	Kind         string          `json:"kind,omitempty"`
	Prefix       *listing.String `json:"prefix,omitempty"`
	PrefixBase64 []byte          `json:"prefix_base64,omitempty"`
	User         *listing.String `json:"user,omitempty"`
	UserBase64   []byte          `json:"user_base64,omitempty"`
	Key          *listing.String `json:"key,omitempty"`
	KeyBase64    []byte          `json:"key_base64,omitempty"`
	inspect.Total
}

type largeEntryOutput struct {
	Index     uint64          `json:"index"`
	Kind      entries.Kind    `json:"kind"`
	Size      int             `json:"size"`
	Key       *listing.String `json:"key,omitempty"`
	KeyBase64 []byte          `json:"key_base64,omitempty"`
}

type termOutput struct {
	Term  uint64 `json:"term"`
	First uint64 `json:"first_index"`
	Last  uint64 `json:"last_index"`
	inspect.Total
}

func newLogStatsOutput(s *inspect.LogStats) logStatsOutput {
	return logStatsOutput{
		Total: s.Total,
		Kinds: mapAll(s.Kinds, func(g *inspect.LogGroup) logGroupOutput {
			return logGroupOutput{Kind: g.Name, Total: g.Total}
		}),
		Prefixes: mapAll(s.Prefixes, func(g *inspect.LogGroup) logGroupOutput {
			return logGroupOutput{Prefix: listing.Text(g.Name), PrefixBase64: listing.Binary(g.Name), Total: g.Total}
		}),
		Users: mapAll(s.Users, func(g *inspect.LogGroup) logGroupOutput {
			return logGroupOutput{User: listing.Text(g.Name), UserBase64: listing.Binary(g.Name), Total: g.Total}
		}),
		Keys: mapAll(s.Keys, func(g *inspect.LogGroup) logGroupOutput {
			return logGroupOutput{Key: listing.Text(g.Name), KeyBase64: listing.Binary(g.Name), Total: g.Total}
		}),
		Largest: mapAll(s.Largest, func(e inspect.LargeEntry) largeEntryOutput {
			output := largeEntryOutput{Index: e.Index, Kind: e.Kind, Size: e.Size}
			if e.Key != nil {
				output.Key, output.KeyBase64 = listing.Text(e.Key), listing.Binary(e.Key)
			}
			return output
		}),
		Terms: mapAll(s.Terms, func(t inspect.Term) termOutput { return termOutput{t.Term, t.First, t.Last, t.Total} }),
	}
}

// mapAll converts each item. The result is never nil, so that JSON has [] for none.
func mapAll[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
