package change_test

import (
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
)

// With an etcd waiting on the db, the old file is cut before the rename. A crash
// between the two leaves no usable db, and the journal must get out of that.
func TestCrashAfterCuttingAnAwaitedDB(t *testing.T) {
	original, replaced := fixtures.Copy(t, "v3.6-fresh"), fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(replaced), replaceDB)
	dir := copyOf(t, original)
	waiting, err := os.Open(dbOf(dir))
	must(t, err)
	defer waiting.Close()

	_, err = change.Run(t.Context(), failing(dir, "rename", "snap/db"), replaceDB)

	requireError[*job.Interrupted](t, err, "No data is lost")
	if info, err := waiting.Stat(); err != nil || info.Size() != 1 {
		t.Fatalf("the waiting etcd could run on its file: %v, %v", info, err)
	}
	finished := copyOf(t, dir)
	mustRun(t, on(finished), nothing)
	requireContents(t, finished, contentsOf(t, replaced))
	mustUndo(t, on(dir))
	requireContents(t, dir, contentsOf(t, original))
}
