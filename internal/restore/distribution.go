package restore

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/etcdmend/etcdmend/internal/change/draft"
	"github.com/etcdmend/etcdmend/internal/change/newdir"
	"github.com/etcdmend/etcdmend/internal/change/newfile"
	"github.com/etcdmend/etcdmend/internal/site"
	"github.com/etcdmend/etcdmend/internal/text"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/launch"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// OwnRestore returns the steps by which a distribution restores a backup. They are safe for a terminal.
func OwnRestore(distribution launch.Distribution, backup string) string {
	path, _ := filepath.Abs(backup) // without it, the name has to do
	file := text.Shell(cmp.Or(path, backup))
	const rancher = "Stop %[1]s on every server%[3]s. Then, with the backup on one of them, run there:\n" +
		"  %[1]s server --cluster-reset --cluster-reset-restore-path=%[2]s --etcd-s3=false\n" +
		"Start it. On each other server, move /var/lib/rancher/%[1]s/server/db aside, and start that."
	switch distribution {
	case launch.K3s:
		return fmt.Sprintf(rancher, "k3s", file, "")
	case launch.RKE2:
		return fmt.Sprintf(rancher, "rke2", file, ", and end its etcd with rke2-killall.sh")
	case launch.K0s:
		return "Put " + file + " in place of etcd-snapshot.db in an archive from `k0s backup`. Then, on one fresh controller:\n  k0s restore ARCHIVE\nThe other controllers join anew."
	case launch.Talos:
		return "Wipe etcd's data on every control plane node, and keep the secrets. Then, for one of them:\n  talosctl bootstrap --recover-from=" + file
	default:
		return "Run disable-etcd.sh on every control plane host. On one of them, put " + file + " in a folder as snapshot.db, beside the static_kuberesources archive of a backup. Then:\n  cluster-restore.sh FOLDER"
	}
}

// handOver writes the backup for a distribution's own restore, which raises no revision itself. It always ends in a refusal, as the cluster is not restored.
func (r *restore) handOver(ctx context.Context, s *site.Site) error {
	if err := r.readSource(ctx); err != nil {
		return err
	}
	r.Restart = nil
	if err := r.summarize(ctx); err != nil {
		return err
	}
	revision := r.newRevision()
	output := cmp.Or(r.Output, fmt.Sprintf("etcd-restore-%d.db", revision))
	plan := &job.Plan{Member: r.source.Member, Command: r.Command, Steps: []job.Step{
		{Op: job.Put, File: job.File{Name: output}, What: fmt.Sprintf("a backup for %s's own restore, with the revision raised to %d", s.Distribution, revision)},
	}}
	r.plans = append(r.plans, plan)
	if err := newfile.RequireNew(output); err != nil || r.Request.DryRun {
		return err
	}
	if ok, err := r.Request.Confirm(r.plans); !ok {
		return cmp.Or(err, refusal.New(refusal.NotConfirmed, "not confirmed, so nothing was written"))
	}
	rows, err := newdir.RestoredRows(r.source.db, r.series(), revision)
	if err != nil {
		return err
	}
	// As in any backup that is no member's state at its index.
	rows = append(rows, job.Row{Bucket: snapdb.MetaBucket, Key: snapdb.ConsistentIndexKey, After: snapdb.EncodeUint(0)})
	if err := r.source.scratch.Edit(rows); err != nil {
		return err
	}
	if err := draft.SaveBackup(ctx, r.source.scratch, output, r.Request.Hook, nil); err != nil {
		return err
	}
	reason := fmt.Sprintf("the cluster is not restored yet, as %s has to do that itself. The backup for it is %s.", s.Distribution, text.Line(output))
	return &refusal.Error{Code: refusal.OwnRestore, Reason: reason, Lines: true, Runbook: OwnRestore(s.Distribution, output)}
}
