// Package dispatch names a change as data, so that this host and another one start it in the same way.
package dispatch

import (
	"context"
	"io"
	"slices"

	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/edit"
	"github.com/etcdmend/etcdmend/internal/state"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/repair"
)

// Job is a change that can be sent to another host. Exactly one of the fields before Options is set.
type Job struct {
	// DowngradeTo is a release, as downgrade.ParseTarget reads it.
	DowngradeTo             string
	Snapshot, Undo, Discard bool
	RemoveMembers           []string
	Edit                    *edit.Edit
	Repair                  *Repair
	Install                 *newdir.Order
	FinishInstall           bool

	Options downgrade.Options
	// AcceptUnproved goes with RemoveMembers.
	AcceptUnproved bool
}

// Repair is [repair.Options] with the names of its sources. A run sets its Verdict and its Notes.
type Repair struct {
	// From are paths on the member's host, but for those that are also in Fetched. The host of the user's command has those.
	From, Fetched           []string
	AcceptUnproved, Reclaim bool
	// RepoArgs are the flags that a repo among the sources is read with.
	RepoArgs []string
	// Input says how to open the sources. It is not sent to another host, as it may hold a key.
	Input state.Options `json:"-"`

	Verdict repair.Verdict
	// Notes are those that Input had no place for.
	Notes []string
}

func (r *Repair) run(ctx context.Context, request job.Request) (plans []*job.Plan, err error) {
	options := r.Input
	options.IsForProof = true
	options.From, options.Files.WALDir = r.From, append(slices.Clone(request.WALDirs), "")[0]
	if party := change.PartyOf(ctx); party != nil {
		options.Note = func(line string) { r.Notes = append(r.Notes, line) }
		options.LeftOut = func(err error) { options.Note("left out: " + err.Error()) }
		options.Fetch = func(_ context.Context, name, _ string) (io.ReadCloser, error) {
			if !slices.Contains(r.Fetched, name) {
				return nil, nil
			}
			return io.NopCloser(party.Fetch(name)), nil
		}
	}
	sources, err := state.OpenSources(ctx, request.Dirs[0], options)
	if err != nil {
		return nil, err
	}
	defer sources.Close()
	mend := repair.Options{From: sources.Sources, Doubt: sources.Unread.DoubtAbout, AcceptUnproved: r.AcceptUnproved, Reclaim: r.Reclaim}
	for _, name := range r.From {
		mend.FromArgs = append(mend.FromArgs, "--from", name)
	}
	mend.FromArgs = append(mend.FromArgs, r.RepoArgs...)
	plans, r.Verdict, err = repair.RunContext(ctx, request, mend)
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
		return edit.RemoveMembers(ctx, request, j.RemoveMembers, j.AcceptUnproved)
	case j.Repair != nil:
		return j.Repair.run(ctx, request)
	case j.Edit != nil:
		return edit.Run(ctx, request, *j.Edit)
	case j.Install != nil:
		return newdir.Install(ctx, request, *j.Install)
	case j.FinishInstall:
		return change.FinishReplacement(ctx, request)
	}
	target, err := downgrade.ParseTarget(j.DowngradeTo)
	if err != nil {
		return nil, err
	}
	return downgrade.RunContext(ctx, request, target, j.Options)
}

// Supply opens what a run on another host has asked this one for. It returns nil for anything that is no part of the job.
func (j Job) Supply(ctx context.Context, name string) (io.ReadCloser, error) {
	switch {
	case j.Install != nil && name == j.Install.DB.Path:
		return j.Install.DB.Open()
	case j.Repair != nil && slices.Contains(j.Repair.Fetched, name):
		return j.Repair.Input.Fetch(ctx, name, "")
	}
	return nil, nil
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
