package e2e

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// requireRestores requires that check says ok, and that the target's own tool
// and server bring the data back.
func requireRestores(t *testing.T, backup string, want etcdtest.Data, target etcdtest.Release) {
	t.Helper()
	if r := check(t, target, backup); r.Verdict != verdictOK {
		t.Fatal(r)
	}
	s := asServedBy(t, restore(t, target, backup), target)
	if diff := cmp.Diff(want, s.state.Data); diff != "" {
		t.Fatalf("the restored member has other data (-want +got):\n%s", diff)
	}
	servesTwice(t, s.cluster, s.state, target)
}

func TestCheckBackup(t *testing.T) {
	t.Parallel()
	for _, source := range minors {
		t.Run("from "+source.Minor(), func(t *testing.T) {
			t.Parallel()
			backup, data := backUp(t, source)
			for _, target := range minors {
				t.Run("to "+target.Minor(), func(t *testing.T) {
					r := check(t, target, backup)
					if r.Verdict != verdictBlocked {
						requireRestores(t, backup, data, target)
						return
					}
					m := restore(t, target, backup).Members[0]
					m.Launch(target)
					requireFailure(t, m, r, false)
				})
			}
		})
	}
}

func TestDowngradeBackup(t *testing.T) {
	t.Parallel()
	for _, r := range rollbacks {
		t.Run(r.String(), func(t *testing.T) {
			t.Parallel()
			backup, data := backUp(t, r.from)
			output := filepath.Join(t.TempDir(), "older.db")
			args := []string{"downgrade", "--target", r.to.Minor(), backup, "--output", output, "--yes"}

			mustLeaveAlone(t, filepath.Dir(backup), exitFine, args...)
			requireRestores(t, output, data, r.to)

			written := fingerprint(t, output)
			if again := run(args...); again.exit == exitFine || !cmp.Equal(written, fingerprint(t, output)) {
				t.Errorf("an existing output was not refused: %s", again)
			}
		})
	}
}
