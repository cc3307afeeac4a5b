package downgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/clusterrows"
	"github.com/etcdmend/etcdmend/internal/scratch"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/version"

	"github.com/etcdmend/etcdmend/cluster"
	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
)

// Options adjust [RunContext] and [SnapshotContext].
type Options struct {
	// DropV2 drops the keys of the v2 API, after exporting them as JSON.
	DropV2 bool
	// Launch, if set, is how the target will be started. The last plan's Afterwards names the flags to change.
	Launch *launch.Config
}

// RunContext lowers the stored versions to the target's, and forces a snapshot over
// the entries that it would die on. It keeps the IDs and every entry that is
// not in the db. The change is journalled, and safe under a crash.
//
// Every member needs the change, if one does. It is then refused unless the request accounts for them
// all. It is always refused if those that it has data dirs or reports of have diverged,
// or may lose a committed entry once they are started.
func RunContext(ctx context.Context, request job.Request, target version.Target, options Options) ([]*job.Plan, error) {
	if err := release.RequireKnown(target.Version); err != nil {
		return nil, err
	}
	return change.Run(ctx, request, func(group *change.Group) ([]*job.Plan, error) {
		planEach := change.Each(func(m *datadir.Member) (*job.Plan, error) {
			return planDowngrade(m, target, options, snapshotForLag(group, m, target))
		})
		group.Require = func(a *cluster.Agreement) error {
			obstacle := func(peer *cluster.Report) string { return whyPeerCannotDowngrade(peer, target) }
			return cmp.Or(a.RequireOfPeers(obstacle), a.RequireSafeCommit())
		}
		plans, err := planEach(group)
		if err != nil {
			return plans, err
		}
		last := plans[len(plans)-1]
		if options.Launch != nil || last.Member.LastRelease().Series().After(target.Series()) {
			var notes []string
			notes, err = flagNotes(ctx, options.Launch, target)
			last.Afterwards = append(last.Afterwards, notes...)
		}
		return plans, err
	})
}

// snapshotForLag is [cluster.Agreement.SnapshotNeeded]. Where the members do not agree, the guard of the change says so.
func snapshotForLag(group *change.Group, m *datadir.Member, target version.Target) uint64 {
	if group.IsOneMember {
		return 0
	}
	agreement, err := group.Agreement()
	if err != nil {
		return 0
	}
	return agreement.SnapshotNeeded(m.ID(), target.Version)
}

// SnapshotContext is [RunContext] without a change of version. It corrects the db's members, and
// clears what would stop an upgrade. Members can take it one at a time.
func SnapshotContext(ctx context.Context, request job.Request, options Options) ([]*job.Plan, error) {
	return change.Run(ctx, request, change.Each(func(m *datadir.Member) (*job.Plan, error) { return planSnapshot(m, options.DropV2) }))
}

// UndoContext takes back the last change to each data dir, whichever job made it, unless
// etcd has moved on since. A change to every member is guarded as it is in [RunContext].
func UndoContext(ctx context.Context, request job.Request) ([]*job.Plan, error) {
	return change.Undo(ctx, request)
}

// BackupContext writes a copy of a backup that the target restores and starts on. Of
// the request it uses only DryRun and Hook. It never overwrites path.
// It stops and leaves no file if ctx is done before the copy is whole.
func BackupContext(ctx context.Context, m *datadir.Member, target version.Target, path string, request job.Request) (_ *job.Plan, err error) {
	if err := release.RequireKnown(target.Version); err != nil {
		return nil, err
	}
	m = m.WithContext(ctx)
	if m.Form != datadir.BackendFile {
		return nil, fmt.Errorf("only a backup is downgraded to a new file, and %s is none; a data dir is changed in place", m.Path)
	}
	if root := m.Enclosing(); root != "" {
		return nil, refusal.New(refusal.NotABackup, "%s is a member's own db, and its WAL may hold writes that it lacks. Downgrade the data dir, %s, in place", m.Path, root)
	}
	if err := cmp.Or(change.RequireUnderstood(m), newfile.RequireNew(path)); err != nil {
		return nil, err
	}
	p := &planner{checker: newChecker(m, CheckOptions{})}
	if err := cmp.Or(p.requireSound(), requireFitRelease(p.simulate(target.Version))); err != nil {
		return nil, err
	}
	want := *m.Backend.State
	omitNewerRows := clusterrows.Lower(&want, target.Series())
	rows, err := clusterrows.Changes(m.Backend.DB, m.Backend.State, &want, omitNewerRows)
	if err != nil {
		return nil, err
	}
	plan := &job.Plan{
		Member: m, Command: "downgrade --target " + target.String(),
		Steps: []job.Step{{Op: job.Put, File: job.File{Name: path}, What: "a copy with a new SHA-256 trailer, and " + text.Count(len(rows), "row") + " changed", Rows: rows}},
		Notes: []string{fmt.Sprintf("Restore it with the tools of etcd %s, into a new directory: %s snapshot restore %s --data-dir NEW-DIR", target.Short(), release.RestoreTool(target.Version), text.Shell(path))},
	}
	if request.DryRun {
		return plan, nil
	}
	db, err := scratch.Copy(ctx, m.Backend.DB, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	if err := db.Edit(rows); err != nil {
		return nil, err
	}
	if err := draft.SaveBackup(ctx, db, path, request.Hook, nil); err != nil {
		return nil, err
	}
	plan.Applied = true
	return plan, readBackBackup(path, target, m.Backend.Revision)
}

func readBackBackup(path string, target version.Target, revision int64) error {
	m, err := datadir.OpenContext(context.Background(), path, datadir.Options{})
	if err != nil {
		return err
	}
	defer m.Close()
	report, err := CheckContext(context.Background(), m, version.Target{Version: target.Version}, CheckOptions{})
	if err == nil && (report.Verdict != OK || m.Backend.Revision != revision) {
		err = refusal.New(refusal.ReadBackFailed, "%s did not read back as planned; do not use it", path)
	}
	return err
}
