package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/state"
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

func (a *app) walStats(c *cli.Context, in *state.Input) error {
	m := in.Member
	stats, err := inspect.CountLog(m, c.Int("top"))
	if err != nil {
		return err
	}
	return a.render(c, stats, func() { a.printLogStats(stats) })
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
