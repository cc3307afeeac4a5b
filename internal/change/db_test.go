package change_test

import (
	"errors"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/internal/disk"
	"github.com/etcdmend/etcdmend/job"
)

// A crash between the cut and the rename leaves no usable db, and the journal must get out of that.
func TestCrashAfterCuttingTheDB(t *testing.T) {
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
	movedAside := copyOf(t, dir)
	must(t, os.Remove(dbOf(movedAside)))
	mustRun(t, on(movedAside), nothing)
	requireContents(t, movedAside, contentsOf(t, replaced))
	mustUndo(t, on(dir))
	requireContents(t, dir, contentsOf(t, original))
}

// etcd makes a db where there is none, so even a missing db has a file that must not lose its name unseen.
func TestDBMadeByEtcdMeanwhileIsNotReplaced(t *testing.T) {
	dir, source := fixtures.Copy(t, "v3.6-fresh"), fixtures.Copy(t, "v3.6-fresh")
	content, err := os.ReadFile(dbOf(source))
	must(t, err)
	must(t, os.Remove(dbOf(dir)))
	var etcds *os.File
	request := on(dir)
	request.Confirm = func([]*job.Plan) (_ bool, err error) {
		etcds, err = os.Create(dbOf(dir))
		return true, errors.Join(err, disk.LockDB(etcds))
	}

	_, err = change.Run(t.Context(), request, planning("put", func(plan *job.Plan) error {
		plan.Steps = []job.Step{change.PutBytes(change.DB, "a db", content)}
		return nil
	}))

	requireError[*job.Interrupted](t, err, "locked by another process")
	if locked, err := disk.DBLocked(dbOf(dir)); !locked {
		t.Fatalf("etcd's file has lost its name: %v", err)
	}
	must(t, disk.Unlock(etcds))
	mustRun(t, on(dir), nothing)
	requireContents(t, dir, contentsOf(t, source))
}
