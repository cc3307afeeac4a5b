package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/snapdb"
	"github.com/etcdmend/etcdmend/verify"
)

const ifLostForGood = "If the others can come back, start or repair them, and give them too. If they are lost for good, "

// completeRemoval puts the whole `member remove` command into the finding about a lost
// quorum. That takes the place of every survivor's files, which a URL does not tell.
func (s *clusterSources) completeRemoval(c *cli.Context, j *cluster.Judgement) {
	if len(j.Lost) == 0 {
		return
	}
	var survivors, dirs, reports []*cluster.View
	for i, v := range s.views { // the rows begin with the sources, in order
		if !slices.Contains([]cluster.State{cluster.Running, cluster.Stopped, cluster.Behind}, j.Members[i].State) {
			continue
		}
		survivors = append(survivors, v)
		switch {
		case s.far[v] != nil, v.Files != nil && !v.Files.Archived():
			dirs = append(dirs, v)
		case v.Report != nil && v.File != "":
			reports = append(reports, v)
		}
	}
	finding := &j.Findings[slices.IndexFunc(j.Findings, func(f verify.Finding) bool { return f.ID == cluster.QuorumLost })]
	lost := strings.ReplaceAll(snapdb.JoinIDs(j.Lost), " ", "")
	switch len(survivors) {
	case len(dirs):
		finding.Run(s.removalOnDirs(c, lost, dirs)...)
		finding.Remedy = ifLostForGood + "stop every survivor, and run: " + text.Command(finding.Command[1:]...)
	case len(reports):
		finding.Remedy = ifLostForGood + "stop every survivor, and run " + removalByReports(lost, reports)
	}
}

func (s *clusterSources) removalOnDirs(c *cli.Context, lost string, dirs []*cluster.View) []string {
	args := []string{"member", "remove"}
	for _, flag := range []string{"ssh", "remote-etcdmend"} {
		if c.IsSet(flag) {
			args = append(args, "--"+flag, c.String(flag))
		}
	}
	hasSeparateWAL := slices.ContainsFunc(dirs, func(v *cluster.View) bool { return s.walDirs[v] != "" })
	var paths []string
	for _, v := range dirs {
		if hasSeparateWAL {
			args = append(args, "--wal-dir", s.walDirs[v])
		}
		paths = append(paths, v.Source)
	}
	return slices.Concat(args, []string{lost}, paths)
}

func removalByReports(lost string, reports []*cluster.View) string {
	args := []string{"member", "remove"}
	for _, v := range reports {
		args = append(args, "--peer", v.Source)
	}
	var steps []string
	for _, v := range reports {
		command := text.Command(slices.Concat(args, []string{lost, v.Path})...)
		steps = append(steps, fmt.Sprintf("on the host of %s: %s", v.MemberID, command))
	}
	return strings.Join(steps, " ; and ")
}
