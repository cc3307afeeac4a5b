package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/export"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/internal/timeline/history"
)

func (a *app) exportCommand() *cli.Command {
	return &cli.Command{
		Name:      "export",
		Usage:     "print Kubernetes objects, deleted ones too, as YAML to apply again",
		UsageText: "etcdmend export --namespace NAME|--prefix PREFIX [flags] PATH",
		Description: "The output holds Secrets in the clear.\n\nExample:\n" +
			"  etcdmend export /var/lib/etcd --namespace shop --before-delete --from backup.db > shop.yaml",
		Flags: withYAML("yaml", readFlags(
			&cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the namespace `NAME` and the objects in it"},
			&cli.StringFlag{Name: "prefix", Usage: "the objects whose keys start with `PREFIX`"},
			revisionFlag("rev", "the objects as of `REVISION`"),
			boolFlag("before-delete", "the objects that were deleted, as they were before"),
			&cli.StringSliceFlag{Name: "from", Usage: "draw on this `BACKUP` of the same cluster too; may be repeated"},
			boolFlag("all", "keep events, leases, finished jobs and what controllers make again"),
		)),
		Action: a.export,
	}
}

func (a *app) export(c *cli.Context) error {
	options := export.Options{
		Namespace: c.String("namespace"), Prefix: c.String("prefix"),
		Revision: c.Int64("rev"), BeforeDelete: c.Bool("before-delete"), All: c.Bool("all"),
	}
	switch {
	case (options.Namespace == "") == (options.Prefix == ""):
		return usageError(c, "give either --namespace or --prefix")
	case options.BeforeDelete && c.IsSet("rev"):
		return usageError(c, "give --before-delete or --rev, not both")
	}
	return withMember(func(c *cli.Context, m *datadir.Member) error {
		return withSources(c, datadir.Options{Live: c.Bool("live")}, func(backups []*datadir.Member) error {
			return a.exportFrom(c, m, backups, options)
		})
	})(c)
}

func (a *app) exportFrom(c *cli.Context, m *datadir.Member, backups []*datadir.Member, options export.Options) error {
	result, err := export.Run(m, backups, options)
	if future, ok := errors.AsType[*inspect.FutureError](err); ok {
		return problem(future.Error())
	} else if err != nil {
		return err
	}
	if err := a.printManifests(c, result.Manifests); err != nil {
		return err
	}
	var damage error
	if m.Log != nil {
		damage = a.reportSkippedLog(m)
	}
	a.explainExport(result)
	return cmp.Or(damage, exportProblem(result, options))
}

func (a *app) printManifests(c *cli.Context, manifests []export.Manifest) (err error) {
	var rows [][]string
	for _, manifest := range manifests {
		switch o := manifest.Object; {
		case wantsYAML(c):
			a.printf("---\n")
			err = a.printYAML(o.Object)
		case wantsJSON(c):
			err = printJSON(a, o.Object)
		default:
			rows = append(rows, []string{text.Word(o.GetKind()), unknownIfZero(manifest.Revision), string(manifest.Source), text.Word(manifest.Key), string(manifest.Doubt)})
		}
		if err != nil {
			return err
		}
	}
	if rows != nil {
		a.printTable([]string{"KIND", "REVISION", "SOURCE", "KEY", "DOUBT"}, rows)
	}
	return a.out.Flush() // so that the notes come after
}

// explainExport says on stderr what the manifests do not show.
func (a *app) explainExport(result *export.Result) {
	note := func(format string, args ...any) {
		a.notef("%s", text.Line(fmt.Sprintf(format, args...)))
	}
	for _, reason := range slices.Sorted(maps.Keys(result.LeftOut)) {
		note("left out without --all (%s): %s", reason, countByResource(result.LeftOut[reason]))
	}
	fromBackup := 0
	doubts := map[history.Doubt]int{}
	for _, manifest := range result.Manifests {
		if manifest.Source == export.Backup {
			fromBackup++
		}
		if manifest.Doubt != "" {
			doubts[manifest.Doubt]++
		}
	}
	for _, doubt := range slices.Sorted(maps.Keys(doubts)) {
		note("check %s (%s); -w table shows which", text.Count(doubts[doubt], "object"), doubt)
	}
	if fromBackup > 0 {
		note("took %s from a backup, which may lack later changes; -w table shows which", text.Count(fromBackup, "object"))
	}
	for _, path := range result.Strangers {
		note("check that %s is of this cluster: they have no member in common", path)
	}
	for _, missing := range result.Missing {
		note("missing %s: %v", text.Word(missing.Key), missing.Why)
	}
	for _, gap := range result.Gaps {
		note("%s", gap)
	}
}

func countByResource(keys []kube.Key) string {
	counts := map[string]int{}
	for _, key := range keys {
		counts[key.Resource]++
	}
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", text.Word(resource), counts[resource]))
	}
	return strings.Join(parts, ", ")
}

func exportProblem(result *export.Result, options export.Options) error {
	exported := "exported " + text.Count(len(result.Manifests), "object")
	switch {
	case len(result.Missing) > 0:
		return problem(fmt.Sprintf("%s, with %d missing", exported, len(result.Missing)))
	case len(result.Gaps) > 0:
		return problem(exported + ", which may be incomplete; --from adds what a backup holds")
	case len(result.Manifests) > 0:
		return nil
	case len(result.LeftOut) > 0:
		return problem("every object was left out")
	case options.BeforeDelete:
		return problem("the files show no such object being deleted")
	}
	return problem("there is no such object; for deleted ones, add --before-delete")
}
