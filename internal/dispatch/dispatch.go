// Package dispatch names a change as data, so that this host and another one start it in the same way.
package dispatch

import (
	"context"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/job"
)

// Job is a change that can be sent to another host. One of its first six fields is set.
type Job struct {
	// DowngradeTo is a release, as downgrade.ParseTarget reads it.
	DowngradeTo             string
	Snapshot, Undo, Discard bool
	RemoveMembers           []string
	Edit                    *edit.Edit

	Options downgrade.Options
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
