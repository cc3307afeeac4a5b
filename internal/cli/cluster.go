package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/cluster/live"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
)

func (a *app) clusterCommand() *cli.Command {
	return &cli.Command{
		Name:      "cluster",
		Usage:     "judge several members together: version by quorum, stability, divergence",
		UsageText: "etcdmend cluster [flags] SOURCE...",
		Description: "A SOURCE is a member's PATH, [USER@]HOST:DIR, a report saved from `inspect --digests -w json`, or the client URL of a running member.\n" +
			"Exits 0 only if every member is given, sound and in agreement, and the cluster can serve. With --remove, it exits 0 if the removal is safe.\n\n" +
			"Examples:\n  etcdmend cluster --target 3.5 cp1:/var/lib/etcd cp2:/var/lib/etcd cp3:/var/lib/etcd\n" +
			"  etcdmend cluster --remove 8e9e05c52164694d --wait 2m https://m1:2379 https://m2:2379 https://m3:2379",
		Flags: sshFlags(append(clientFlags(),
			&cli.StringFlag{Name: "target", Usage: "ask whether the whole cluster may start on release `V`"},
			&cli.StringFlag{Name: "remove", Usage: "ask whether it is safe to remove member `ID` now"},
			&cli.DurationFlag{Name: "wait", Usage: "wait up to `DURATION` for every member to serve, the cluster to be stable, and the answer yes"},
			liveFlag(),
			walDirsFlag(),
			formatFlag(),
		)...),
		Action: a.cluster,
	}
}

func (a *app) cluster(c *cli.Context) error {
	if !c.Args().Present() {
		return usageError(c, "SOURCE is missing")
	}
	question, err := questionOf(c)
	if err != nil {
		return err
	}
	access, err := a.accessOf(c, c.Args().Slice())
	if err != nil {
		return err
	}
	sources, err := a.openSources(c)
	if err != nil {
		return err
	}
	defer sources.close()
	poller, err := live.NewPoller(sources.views, access)
	if err != nil {
		return err
	}
	defer poller.Close()
	judgement, err := cluster.Watch(c.Context, poller.Poll, question)
	if err != nil {
		return err
	}
	sources.completeRemoval(c, judgement)
	return a.renderVerdict(c, judgement, judgement.Verdict == cluster.OK, func() { a.printJudgement(judgement) })
}

func questionOf(c *cli.Context) (question cluster.Question, err error) {
	question.Wait = c.Duration("wait")
	if question.Wait < 0 || c.Duration("timeout") <= 0 {
		return question, usageError(c, "--wait and --timeout take a time such as 30s")
	}
	if c.IsSet("target") {
		target, err := downgrade.ParseTarget(c.String("target"))
		if err != nil {
			return question, err
		}
		question.Target = &target
	}
	if c.IsSet("remove") {
		question.Remove, err = snapdb.ParseID(c.String("remove"))
		if err == nil && question.Remove == 0 {
			err = usageError(c, "no member has the ID 0")
		}
	}
	return question, err
}

func (a *app) printJudgement(j *cluster.Judgement) {
	var rows [][]string
	for _, m := range j.Members {
		role := map[bool]string{true: "learner", false: "voter"}[m.IsLearner]
		switch {
		case m.IsLeader:
			role = "leader"
		case m.ID == nil:
			role = ""
		}
		version := "-"
		if !m.ClusterVersion.IsZero() {
			version = m.ClusterVersion.Short()
		}
		rows = append(rows, []string{
			cell(m.ID), dash(text.Line(m.Name)), dash(role), string(m.State), dash(text.Line(m.Release)), version,
			cell(m.LastTerm), cell(m.LastIndex), cell(m.Revision), dash(strings.Join(m.StartsOn, " ")), dash(text.Line(m.Source)),
		})
	}
	a.printTable([]string{"MEMBER", "NAME", "ROLE", "STATE", "ETCD", "VERSION", "TERM", "LAST", "REVISION", "STARTS ON", "SOURCE"}, rows)
	a.printf("\n")
	a.printFindings(j.Findings)
	version := "undecided"
	if j.Version != nil {
		version = *j.Version
	}
	a.printTable(nil, [][]string{
		{"version", version}, {"stable", map[bool]string{true: "yes", false: "no"}[j.Stable]}, {"freshest", cell(j.Freshest)}, {"verdict", paint(a, j.Verdict)},
	})
}

// cell shows a number or ID that may be unknown.
func cell[T snapdb.ID | uint64 | int64](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

func dash(s string) string { return cmp.Or(s, "-") }
