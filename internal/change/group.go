package change

import (
	"slices"
	"sync"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
)

// Group is the members of one request: those whose data dirs are open, those that
// the rest of its party has locked, and those that it has saved reports of.
type Group struct {
	Members []*datadir.Member
	// IsOneMember is set if there is no other to compare with.
	IsOneMember bool
	// Require, if a planner sets it, is what a cluster-wide change asks of several members beyond their agreement.
	Require func(*cluster.Agreement) error

	// Agreement compares them all, once. It refuses if any have diverged.
	Agreement func() (*cluster.Agreement, error)
}

func (r *run) group() (*Group, error) {
	group := &Group{IsOneMember: len(r.everyone)+len(r.Reports) == 1}
	for _, d := range r.dirs {
		group.Members = append(group.Members, d.Member)
	}
	others, err := r.shareReports()
	group.Agreement = sync.OnceValues(func() (*cluster.Agreement, error) {
		return cluster.Agree(r.ctx, group.Members, r.Reports, others...)
	})
	return group, err
}

// shareReports returns a report of each member that the rest of the party has. The
// second exchange has digests that end where the others' logs and keys do.
func (r *run) shareReports() ([]*cluster.Report, error) {
	if len(r.everyone) == len(r.dirs) {
		return nil, nil
	}
	var own []*cluster.Report
	for _, d := range r.dirs {
		report, err := cluster.NewReport(r.ctx, d.Member, nil)
		if err != nil {
			return nil, err
		}
		report.Path = NameOf(r.ctx, d.Path)
		own = append(own, report)
	}
	all, err := Share(r.ctx, reported, own)
	if err != nil {
		return nil, err
	}
	for i, report := range own {
		if err := report.AddDigests(r.ctx, r.dirs[i].Member, all...); err != nil {
			return nil, err
		}
	}
	all, err = Share(r.ctx, digested, own)
	return slices.DeleteFunc(all, func(report *cluster.Report) bool { return report.Path == own[0].Path }), err
}
