package cli

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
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
	if wantsJSON(c) {
		a.printf("%s\n", logStatsJSON(stats))
		return nil
	}
	a.printLogStats(stats)
	return nil
}

// logGrouping is one way to divide the log.
type logGrouping struct {
	list, field, heading string
	groups               []*inspect.LogGroup
}

func logGroupings(s *inspect.LogStats) []logGrouping {
	return []logGrouping{
		{"kinds", "kind", "KIND", s.Kinds},
		{"prefixes", "prefix", "PREFIX", s.Prefixes},
		{"users", "user", "USER", s.Users},
		{"hottest_keys", "key", "HOTTEST KEY", s.Keys},
	}
}

func (a *app) printLogStats(s *inspect.LogStats) {
	section := func(rows [][]string, header ...string) {
		if len(rows) > 0 {
			a.printf("\n")
			a.printTable(header, rows)
		}
	}
	a.printf("%s, %s\n", text.Count(s.Entries, "entry"), humanize.IBytes(uint64(s.Bytes)))
	for _, grouping := range logGroupings(s) {
		var rows [][]string
		for _, g := range grouping.groups {
			rows = append(rows, []string{text.Word(g.Name), fmt.Sprint(g.Entries), humanize.IBytes(uint64(g.Bytes))})
		}
		section(rows, grouping.heading, "ENTRIES", "SIZE")
	}
	var largest, terms [][]string
	for _, e := range s.Largest {
		key := "-"
		if e.Key != nil {
			key = text.Word(e.Key)
		}
		largest = append(largest, []string{fmt.Sprint(e.Index), string(e.Kind), humanize.IBytes(uint64(e.Size)), key})
	}
	section(largest, "LARGEST ENTRY", "KIND", "SIZE", "KEY")
	for _, t := range s.Terms {
		terms = append(terms, []string{fmt.Sprint(t.Term), fmt.Sprint(t.First), fmt.Sprint(t.Last), fmt.Sprint(t.Entries), humanize.IBytes(uint64(t.Bytes))})
	}
	section(terms, "LEADER TERM", "FIRST", "LAST", "ENTRIES", "SIZE")
}

func logStatsJSON(s *inspect.LogStats) []byte {
	var j listing.JSON
	total := func(t inspect.Total) {
		j.Key("entries").Int(t.Entries)
		j.Key("bytes").Int(t.Bytes)
	}
	list := func(name string, length int, members func(i int)) {
		j.Key(name).Open('[')
		for i := range length {
			j.Open('{')
			members(i)
			j.Close('}')
		}
		j.Close(']')
	}
	j.Open('{')
	total(s.Total)
	for _, grouping := range logGroupings(s) {
		list(grouping.list, len(grouping.groups), func(i int) {
			j.Bytes(grouping.field, []byte(grouping.groups[i].Name))
			total(grouping.groups[i].Total)
		})
	}
	list("largest_entries", len(s.Largest), func(i int) {
		e := s.Largest[i]
		j.Key("index").Uint(e.Index)
		j.Key("kind").String(string(e.Kind))
		if j.Key("size").Int(int64(e.Size)); e.Key != nil {
			j.Bytes("key", e.Key)
		}
	})
	list("terms", len(s.Terms), func(i int) {
		t := s.Terms[i]
		j.Key("term").Uint(t.Term)
		j.Key("first_index").Uint(t.First)
		j.Key("last_index").Uint(t.Last)
		total(t.Total)
	})
	j.Close('}')
	return j.Buf
}
