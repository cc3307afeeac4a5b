package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/inspect"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/export"
	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (a *app) exportCommand() *cli.Command {
	return &cli.Command{
		Name:      "export",
		Usage:     "print Kubernetes objects, deleted ones too, as YAML to apply again",
		UsageText: "etcdmend export --namespace NAME|--prefix PREFIX|--kind K [flags] PATH",
		Description: "The output holds Secrets in the clear.\n\nExample:\n" +
			"  etcdmend export --live -n shop --before-delete /var/lib/etcd > shop.yaml\n" +
			"  kubectl apply --server-side --force-conflicts -f shop.yaml",
		Flags: withYAML("yaml", momentFlags(
			namespaceFlag("the namespace `NAME` and the objects in it"),
			prefixesFlag("the objects whose keys start with `PREFIX`"),
			kindFlag(),
			boolFlag("before-delete", "the objects that were deleted, as they were before"),
			boolFlag("all", "keep events, leases, finished jobs and what controllers make again"),
			keysFlag(), etcdPrefixFlag(),
		)),
		Action: a.export,
	}
}

func (a *app) export(c *cli.Context) error {
	options := export.Options{Selection: selectionOf(c), BeforeDelete: c.Bool("before-delete"), All: c.Bool("all")}
	named := slices.Concat(options.Namespaces, options.Prefixes, options.Kinds)
	switch {
	case c.IsSet("namespace") && c.IsSet("prefix"), len(named) == 0:
		return usageError(c, "give either --namespace or --prefix")
	case slices.Contains(named, ""):
		return usageError(c, "a namespace, prefix or kind cannot be empty")
	case options.BeforeDelete && usualMoment.isSet(c):
		return usageError(c, "give --before-delete or a moment, not both")
	}
	path, files, err := a.onePath(c)
	if err != nil {
		return err
	}
	limitHeapGrowth(tightGrowth)
	names := usualMoment
	names.readsHistory = options.BeforeDelete || names.isSet(c)
	return a.withInput(c, path, files, names, func(in *state.Input) (err error) {
		if options.Roots, err = rootsOf(c, in); err != nil {
			return err
		}
		return a.exportFrom(c, in, options)
	})
}

func (a *app) exportFrom(c *cli.Context, in *state.Input, options export.Options) error {
	result, err := export.Run(in, options)
	if future, ok := errors.AsType[*inspect.FutureError](err); ok {
		return problem(future.Error())
	} else if err != nil {
		return err
	}
	defer result.Close()
	if err := a.printManifests(c, result); err != nil {
		return err
	}
	var damage error
	if in.Member.Log != nil {
		damage = a.reportSkippedLog(in.Member)
	}
	for _, deletion := range result.Deletions {
		if err := a.noteDeletion(in, deletion); err != nil {
			return err
		}
	}
	a.explainExport(result, options.Roots)
	return cmp.Or(damage, exportProblem(result, options))
}

func (a *app) printManifests(c *cli.Context, result *export.Result) error {
	var rows [][]string
	for _, m := range result.Manifests {
		if !wantsYAML(c) && !wantsJSON(c) {
			source := strings.TrimSuffix(string(m.Source)+", "+string(m.Age), ", ")
			rows = append(rows, []string{text.Word(m.Kind), unknownIfZero(m.Revision), source, text.Word(m.Key), string(m.Doubt)})
			continue
		}
		o, err := result.Object(m)
		if err == nil && wantsJSON(c) {
			err = printJSON(a, o.Object)
		} else if err == nil {
			a.printf("---\n")
			err = a.printYAML(o.Object)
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

func (a *app) noteDeletion(in *state.Input, d export.Deletion) error {
	times, err := in.Clock(clock.Interval{})
	if err != nil {
		return err
	}
	when := times.Of(d.Index, d.Revision).String()
	if !d.Time.IsZero() {
		when = "at " + clock.Format(d.Time) + " by the API server's clock"
	}
	line := fmt.Sprintf("chose the deletion of the namespace %s that began %s (revision %s)", text.Word(d.Namespace), when, unknownIfZero(d.Revision))
	if d.Earlier > 0 {
		line += fmt.Sprintf("; for the state before one of the %s, give --at or --rev", text.Count(d.Earlier, "earlier deletion"))
	}
	a.notef("%s", line)
	return nil
}

// explainExport says on stderr what the manifests do not show.
func (a *app) explainExport(result *export.Result, roots kube.Roots) {
	note := func(format string, args ...any) {
		a.notef("%s", text.Line(fmt.Sprintf(format, args...)))
	}
	for _, reason := range slices.Sorted(maps.Keys(result.LeftOut)) {
		if keys := result.LeftOut[reason]; reason == export.NoObject {
			note("left out %s (%s), such as %s", text.Count(len(keys), "key"), reason, text.Word(keys[0]))
		} else {
			note("left out without --all (%s): %s", reason, countByResource(roots, keys))
		}
	}
	exact, doubts := 0, map[history.Doubt]int{}
	for _, m := range result.Manifests {
		switch {
		case m.Age == export.Stale:
			note("stale %s: this is revision %d, from a %s, and the log shows that it changed after that", text.Word(m.Key), m.Revision, m.Source)
		case m.Age == export.MayBeStale:
			doubts[history.Doubt("it is from a "+m.Source+", and may have changed after that")]++
		case m.Source == history.Backup:
			exact++
		}
		if len(m.UnknownFields) > 0 {
			note("incomplete %s: it lacks what this etcdmend does not know, the protobuf %s", text.Word(m.Key), describeFields(m.UnknownFields))
		}
		if m.Doubt != "" {
			doubts[m.Doubt]++
		}
	}
	if exact > 0 {
		note("took %s from a backup, and the files show each to be exact", text.Count(exact, "object"))
	}
	for _, doubt := range slices.Sorted(maps.Keys(doubts)) {
		note("check %s (%s); -w table shows which", text.Count(doubts[doubt], "object"), doubt)
	}
	for _, path := range result.Strangers {
		note("check that %s is of this cluster: they have no member in common", path)
	}
	for _, work := range result.ByHand {
		note("check %s", work)
	}
	lacksKeys := false
	for _, missing := range result.Missing {
		note("missing %s: %v", text.Word(missing.Key), missing.Why)
		encrypted, _ := errors.AsType[*object.Encrypted](missing.Why)
		lacksKeys = lacksKeys || (encrypted != nil && encrypted.Reason == object.NoKeys)
	}
	if lacksKeys {
		note("%s", decryptAdvice)
	}
	for _, gap := range result.Gaps {
		note("%s", gap)
	}
}

func describeFields(paths []string) string {
	if len(paths) == 1 {
		return "field " + paths[0]
	}
	return "fields " + strings.Join(paths, ", ")
}

func countByResource(roots kube.Roots, keys []string) string {
	counts := map[string]int{}
	for _, key := range keys {
		parsed, _ := roots.Parse(key)
		counts[parsed.Resource]++
	}
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %d", text.Word(resource), counts[resource]))
	}
	return strings.Join(parts, ", ")
}

func exportProblem(result *export.Result, options export.Options) error {
	exported := "exported " + text.Count(len(result.Manifests), "object")
	isOld := func(m export.Manifest) bool { return m.Age == export.Stale || m.Age == export.MayBeStale }
	unmatched := slices.Concat(result.Unmatched.Namespaces, result.Unmatched.Prefixes, result.Unmatched.Kinds)
	switch {
	case len(result.Missing) > 0:
		return problem(fmt.Sprintf("%s, with %d missing", exported, len(result.Missing)))
	case len(result.Gaps) > 0:
		return problem(exported + ", which may be incomplete; --from adds what a backup holds")
	case slices.ContainsFunc(result.Manifests, isOld):
		return problem(exported + ", of which some may be older than wanted; a later backup would help")
	case slices.ContainsFunc(result.Manifests, func(m export.Manifest) bool { return len(m.UnknownFields) > 0 }):
		return problem(exported + ", of which some are incomplete; use an etcdmend as new as the cluster, or add those fields by hand")
	case len(result.Manifests) > 0 && len(unmatched) > 0:
		return problem(exported + ", but none for " + strings.Join(unmatched, " or "))
	case len(result.Manifests) > 0:
		return nil
	case len(result.LeftOut) > 0:
		return problem("every object was left out")
	case options.BeforeDelete:
		return problem("the files show no such object being deleted")
	}
	return problem("there is no such object; for deleted ones, add --before-delete")
}
