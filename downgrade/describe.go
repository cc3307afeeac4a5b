package downgrade

import (
	"context"
	"fmt"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// DescribeOptions adjust Describe.
type DescribeOptions struct {
	// Digests reads all of the log and the keys, so that other members can be compared with the report.
	Digests bool
	// JournalDir is that of the member's changes. An undo on another host needs to know the last one.
	JournalDir string
}

// Describe returns the report of a member that a change on another host needs, for
// the Reports of its request. It has the verdict of every known release. `etcdmend inspect`
// prints the same report as JSON.
func Describe(ctx context.Context, m *datadir.Member, options DescribeOptions) (*cluster.Report, error) {
	m = m.WithContext(ctx)
	exam := verify.NewExam(m)
	report, err := cluster.NewReport(ctx, m, exam)
	if err != nil {
		return nil, err
	}
	if m.Form != datadir.Fragment {
		if report.Releases, err = releaseVerdicts(m, exam); err != nil {
			return nil, err
		}
	}
	if last := lastChange(m, options.JournalDir); last != nil {
		report.LastChange = &cluster.JournalEntry{Command: last.Command, Obstacle: last.Obstacle}
	}
	report.Expired = expiredChanges(m, options.JournalDir)
	if options.Digests {
		if err := report.AddDigests(ctx, m); err != nil {
			return nil, err
		}
	}
	return report, nil
}

func releaseVerdicts(m *datadir.Member, exam *verify.Exam) (verdicts []cluster.ReleaseVerdict, err error) {
	for _, newest := range release.Known() {
		options := CheckOptions{Exam: exam, mayBeCopy: true}
		if release.RulesFor(newest).HasMaxLearners {
			options.MaxLearners = len(m.ClusterAt(m.Committed()).ConfState.Learners)
		}
		for _, patches := range release.PatchRanges(newest) {
			report, err := CheckContext(m.Context(), m, version.Target{Version: patches.First}, options)
			if err != nil {
				return nil, err
			}
			next := cluster.ReleaseVerdict{First: patches.First, Last: patches.Last, Verdict: cluster.StartVerdict(report.Verdict)}
			for _, f := range report.Findings.Errors() {
				if f.Index > m.Certain() {
					next.Obstacle = fmt.Sprintf("entry %d is in the way, and is not known to be committed", f.Index)
				}
			}
			last := len(verdicts) - 1
			if patches.First.Patch > 0 && verdicts[last].Verdict == next.Verdict && verdicts[last].Obstacle == next.Obstacle {
				verdicts[last].Last = patches.Last
			} else {
				verdicts = append(verdicts, next)
			}
		}
	}
	return verdicts, nil
}

// whyPeerCannotDowngrade returns "" if the reported member starts on the target, or can be made to.
func whyPeerCannotDowngrade(peer *cluster.Report, target version.Target) string {
	verdict, known := peer.VerdictFor(target.Version)
	switch {
	case !known:
		return "its report has no verdict for etcd " + target.String()
	case verdict.Verdict != cluster.Starts:
		return verdict.Obstacle
	}
	return ""
}
