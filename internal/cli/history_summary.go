package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/clock"
	"github.com/etcdmend/etcdmend/internal/kube"
	"github.com/etcdmend/etcdmend/internal/kube/audit"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/internal/state/history"
	"github.com/etcdmend/etcdmend/internal/text"
)

func (l *historyListing) summarize(c *cli.Context, in *state.Input, query history.Query, roots kube.Roots) error {
	summary := audit.NewSummary(audit.SummaryOptions{
		Roots: roots, Keys: in.Keys, Times: l.times, Compacted: in.Member.Current().Backend.Compacted(),
		Wanted: func(_ *history.Event, when clock.Interval) bool { return when.Overlaps(l.period) },
	})
	defer summary.Close()
	query.Ranges = true
	gaps, err := in.History(query, summary.Add)
	if err != nil {
		return err
	}
	isNoDeletion := func(h *audit.Happening) bool { return h.Op != audit.Deleted }
	story := summary.Happenings()
	if l.onlyDeletes {
		story = slices.DeleteFunc(story, isNoDeletion)
	}
	// What has an owner is made again.
	deletions := slices.DeleteFunc(slices.Clone(story), func(h *audit.Happening) bool { return isNoDeletion(h) || h.IsOwned })
	if l.asJSON {
		for _, h := range story {
			err = cmp.Or(err, printJSON(l.app, h))
		}
	} else if l.printStory(story); len(deletions) > 0 {
		l.printWaysBack(c, in, deletions[len(deletions)-1])
	}
	if len(story) == 0 {
		err = problem(strings.TrimSpace("the files show nothing but routine writes " + l.period.String()))
	}
	return errors.Join(l.reportHistoryGaps(in.Member, gaps), err)
}

// printStory gives each happening a line that fits a terminal, and each day one before them.
func (a *app) printStory(story []*audit.Happening) {
	const lineWidth, timeWidth = 100, len("<15:04:05 ")
	safeWidth, margin := 0, 0
	for _, h := range story {
		if safeWidth = max(safeWidth, len(safeOf(h))); !h.When().IsZero() {
			margin = timeWidth
		}
	}
	width, longest := lineWidth-margin-safeWidth-2, 0
	for _, h := range story {
		longest = max(longest, len([]rune(h.Sentence(width))))
	}
	lastDay := ""
	for _, h := range story {
		at, cell := cmp.Or(h.Latest, h.Earliest).Local(), ""
		if day := at.Format("2006-01-02 MST"); !at.IsZero() {
			if cell = at.Format(time.TimeOnly); day != lastDay {
				a.printf("%s\n", day)
			}
			lastDay = day
		}
		switch {
		case cell != "" && h.Latest.IsZero():
			cell = ">" + cell
		case cell != "" && h.When().IsWide():
			cell = "<" + cell
		}
		a.printf("%-*s%-*s  %s\n", margin, cell, longest, h.Sentence(width), safeOf(h))
	}
}

func safeOf(h *audit.Happening) string {
	if h.SafeRevision == 0 {
		return fmt.Sprint("safe: index ", max(h.Index, 1)-1)
	}
	return fmt.Sprint("safe: revision ", h.SafeRevision)
}

// printWaysBack gives the commands that undo a deletion, the least drastic first.
func (a *app) printWaysBack(c *cli.Context, in *state.Input, h *audit.Happening) {
	read, goBack := fmt.Sprint("--rev=", h.SafeRevision), fmt.Sprint("--to-revision=", h.SafeRevision)
	if h.SafeRevision == 0 {
		read, goBack = fmt.Sprint("--at-index=", h.Index-1), fmt.Sprint("--to-index=", h.Index-1)
	}
	input := c.Args().First()
	sources := flagsGiven(c, "from", "identity", "span", "s3-endpoint", "wal-dir")
	files := slices.Concat(sources, flagsGiven(c, "live"), []string{input})
	objects := slices.Concat(flagsGiven(c, "encryption-provider-config", "token-file", "etcd-prefix"), files)
	way := func(purpose string, command []string, rest ...string) {
		a.printf("%s:\n  %s\n", purpose, text.Command(append(command, rest...)...))
	}
	a.printf("\n")
	if h.Kind == "" {
		way("To put the last deleted keys back, with your cluster's URL", []string{"undelete", "--endpoint=http://127.0.0.1:2379", "--prefix=" + h.Prefix, read}, files...)
	} else {
		way("To look at the cluster as it was before the last deletion", []string{"serve", "--kubeconfig=past.yaml", read}, objects...)
		way("To get those objects as YAML, for `kubectl apply --server-side --force-conflicts -f`", append([]string{"export"}, selectionFor(h, read)...), objects...)
	}
	if isMember := in.Member.Log != nil && !in.Member.IsFromRepo() && !in.Member.Archived(); isMember {
		way("To take the whole cluster back, with the other members' data dirs added", slices.Concat([]string{"restore", goBack}, sources), input)
	} else {
		way("To take the whole cluster back, with its members' data dirs added", slices.Concat([]string{"restore", goBack}, sources), "--from="+input)
	}
}

// selectionFor returns export's flags for what a deletion has taken, and for no object that is still there.
func selectionFor(h *audit.Happening, moment string) []string {
	const mostNamed = 5
	if h.Kind == "Namespace" {
		return []string{"--namespace=" + h.Name, moment}
	}
	prefixes := h.Keys
	if len(prefixes) > mostNamed {
		prefixes = nil
		for _, key := range h.Keys {
			prefixes = append(prefixes, path.Dir(key)+"/")
		}
	}
	flags := []string{"--before-delete"}
	for _, prefix := range slices.Compact(slices.Sorted(slices.Values(prefixes))) {
		flags = append(flags, "--prefix="+prefix)
	}
	return flags
}

// flagsGiven repeats some of a command's flags, for another command.
func flagsGiven(c *cli.Context, names ...string) (args []string) {
	for _, name := range names {
		values := c.StringSlice(name)
		if len(values) == 0 && c.IsSet(name) {
			values = []string{fmt.Sprint(c.Value(name))}
		}
		for _, value := range values {
			args = append(args, strings.TrimSuffix("--"+name+"="+value, "=true"))
		}
	}
	return args
}
