package change_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/change/forcesnap"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/version"
)

// dropSegments forces a snapshot, and removes every segment before it.
var dropSegments = planning("drop segments", func(plan *job.Plan) error {
	m := plan.Member
	snapshot, err := forcesnap.New(m, m.Backend.ConsistentIndex)
	if err != nil {
		return err
	}
	snapshot.DropSegments, plan.ReadBack = len(m.Segments), snapshot.Holds(m.LastRelease())
	return snapshot.AddTo(plan)
})

// Real plans drop segments only for a record of 10 MB, which is too much to copy at every write.
func TestKillWhileDroppingSegments(t *testing.T) {
	twoSegments := fixtures.Copy(t, "v3.6")
	_, err := downgrade.SnapshotContext(context.Background(), on(twoSegments), downgrade.Options{})
	must(t, err)
	_, err = change.Discard(t.Context(), on(twoSegments))
	must(t, err)
	dropped := copyOf(t, twoSegments)
	mustRun(t, on(dropped), dropSegments)

	for position, more := 0, true; more; position++ {
		changing, undoing := copyOf(t, twoSegments), copyOf(t, dropped)
		request, reached := killedAt(changing, position)
		_, changeErr := change.Run(t.Context(), request, dropSegments)
		more = reached()
		request, _ = killedAt(undoing, position)
		_, _ = change.Undo(t.Context(), request) // whether it fails depends on the position

		t.Run(fmt.Sprint("at ", position), func(t *testing.T) {
			if more == (changeErr == nil) {
				t.Fatalf("killed: %t, but the error is %v", more, changeErr)
			}
			for _, dir := range []string{changing, undoing} {
				requireStarts(t, dir)
				mustUndo(t, on(dir))
				requireContents(t, dir, contentsOf(t, twoSegments))
			}
		})
	}
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func requireStarts(t *testing.T, dir string) {
	t.Helper()
	m, err := datadir.OpenContext(context.Background(), dir, datadir.Options{})
	must(t, err)
	defer m.Close()
	report, err := downgrade.CheckContext(context.Background(), m, version.Target{Version: m.LastRelease()}, downgrade.CheckOptions{})
	must(t, err)
	if report.Verdict != downgrade.OK {
		t.Fatalf("etcd would not start: %+v", report)
	}
}
