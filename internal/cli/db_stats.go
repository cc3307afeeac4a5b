package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) dbStatsCommand() *cli.Command {
	return &cli.Command{
		Name:      "stats",
		Usage:     "show what fills the db, and what compaction and defrag would free",
		UsageText: "etcdmend db stats [flags] PATH",
		Description: "The db size is the one that etcd holds against its quota. The file may be longer.\n\n" +
			"Example:\n  etcdmend db stats --top 20 /var/lib/etcd",
		Flags:  readFlags(topFlag()),
		Action: a.withStore(a.dbStats),
	}
}

func (a *app) dbStats(c *cli.Context, store *inspect.Store) error {
	stats, err := store.Stats(c.Int("top"))
	if err != nil {
		return err
	}
	if wantsJSON(c) {
		return printJSON(a, stats)
	}
	compacted := "never compacted"
	if stats.CompactRevision > 0 {
		compacted = fmt.Sprintf("compacted at %d", stats.CompactRevision)
	}
	part := func(name string, size int64, note string) []string {
		return []string{name, text.Size(size), fmt.Sprintf("%.0f%%", 100*float64(size)/float64(stats.Size)), note}
	}
	a.printTable(nil, [][]string{
		part("db size", stats.Size, fmt.Sprintf("in a file of %s; revision %d, %s", text.Size(stats.FileSize), stats.Revision, compacted)),
		part("live keys", stats.LiveBytes, text.Count(stats.Keys, "key")),
		part("history", stats.HistoryBytes, text.Count(stats.Revisions-stats.Keys, "older write")),
		part("other rows", stats.OtherBytes, "leases, users, members"),
		part("page overhead", stats.OverheadBytes, "headers, branches, unfilled space"),
		part("free pages", stats.FreeBytes, ""),
		part("after defrag", stats.SizeAfterDefrag, "estimated"),
		part("after compaction and defrag", stats.SizeAfterCompaction, "estimated"),
	})
	a.printGroups("PREFIX", stats.Prefixes)
	a.printGroups("RESOURCE", stats.Resources)
	a.printGroups("NAMESPACE", stats.Namespaces)
	a.printGroups("LARGEST KEY", stats.LargestKeys)
	a.printGroups("MOST REWRITTEN KEY", stats.MostRewritten)
	return nil
}

func (a *app) printGroups(title string, groups []inspect.Group) {
	var rows [][]string
	for _, g := range groups {
		rows = append(rows, []string{text.Size(g.LiveBytes), text.Size(g.HistoryBytes), fmt.Sprint(g.Keys), fmt.Sprint(g.Revisions), text.Word(g.Name)})
	}
	a.printSection(rows, "LIVE", "HISTORY", "KEYS", "REVISIONS", title)
}
