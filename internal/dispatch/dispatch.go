// Package dispatch names a change as data, so that this host and another one start it in the same way.
package dispatch

import (
	"context"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/repair"
)

// Job is a change that can be sent to another host. One of its first seven fields is set.
type Job struct {
	// DowngradeTo is a release, as downgrade.ParseTarget reads it.
	DowngradeTo             string
	Snapshot, Undo, Discard bool
	RemoveMembers           []string
	Edit                    *edit.Edit
	Repair                  *Repair

	Options downgrade.Options
}

// Repair is [repair.Options] with paths on the member's host. A run sets its Verdict.
type Repair struct {
	From                    []string
	AcceptUnproved, Reclaim bool
	Verdict                 repair.Verdict
}

func (r *Repair) run(ctx context.Context, request job.Request) (plans []*job.Plan, err error) {
	silent := state.Options{From: r.From, Files: datadir.Options{WALDir: request.WALDirs[0]}, Note: func(string) {}, LeftOut: func(error) {}}
	sources, err := state.OpenSources(ctx, request.Dirs[0], silent)
	if err != nil {
		return nil, err
	}
	defer sources.Close()
	plans, r.Verdict, err = repair.RunContext(ctx, request, repair.Options{From: sources.Sources, AcceptUnproved: r.AcceptUnproved, Reclaim: r.Reclaim})
	return plans, err
}

// Run makes the change on this host.
func (j Job) Run(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	switch {
	case j.Snapshot:
		return downgrade.SnapshotContext(ctx, request, j.Options)
	case j.Undo:
		return change.Undo(ctx, request)
	case j.Discard:
		return change.Discard(ctx, request)
	case j.RemoveMembers != nil:
		return edit.RemoveMembers(ctx, request, j.RemoveMembers)
	case j.Repair != nil:
		return j.Repair.run(ctx, request)
	case j.Edit != nil:
		return edit.Run(ctx, request, *j.Edit)
	}
	target, err := downgrade.ParseTarget(j.DowngradeTo)
	if err != nil {
		return nil, err
	}
	return downgrade.RunContext(ctx, request, target, j.Options)
}

// Portable leaves out what names a file on this host.
func (j Job) Portable() *Job {
	if j.Options.Launch != nil {
		config := *j.Options.Launch
		config.Binary = ""
		j.Options.Launch = &config
	}
	return &j
}
