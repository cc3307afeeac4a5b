package change_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

func TestStackedChangesAreUndoneLastFirst(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6")
	var earlier []map[string]string
	for _, planner := range []change.Planner{label("first"), replaceDB, dropSegments, label("last")} {
		earlier = append(earlier, contentsOf(t, dir))
		mustRun(t, on(dir), planner)
	}
	const covered = ": done: a later change must be undone first"
	requireListed(t, dir, "", "label first"+covered, "replace"+covered, "drop segments"+covered, "label last: done")

	for i := range earlier {
		mustUndo(t, on(dir))
		requireContents(t, dir, earlier[len(earlier)-1-i])
	}
	requireAbsent(t, journalOf(dir))
}

func TestUndoRunAgainTakesBackOneChange(t *testing.T) {
	for position := 0; ; position++ {
		dir := fixtures.Copy(t, "v3.6-fresh")
		mustRun(t, on(dir), label("first"))
		want := contentsOf(t, dir)
		mustRun(t, on(dir), label("second"))

		request, reached := killedAt(dir, position)
		if _, err := change.Undo(t.Context(), request); err != nil {
			requireError[*job.Interrupted](t, err, "run the same command again")
			mustUndo(t, on(dir))
		}

		requireContents(t, dir, want)
		if !reached() {
			return
		}
	}
}

func TestUndoOfSeveralMembersRunAgainKeepsTheEarlierChange(t *testing.T) {
	for position := 0; ; position++ {
		cluster := fixtures.Copy(t, "v3.6-cluster")
		dirs := []string{filepath.Join(cluster, "m1"), filepath.Join(cluster, "m2")}
		mustRun(t, on(dirs...), label("first"))
		want := []map[string]string{contentsOf(t, dirs[0]), contentsOf(t, dirs[1])}
		both := job.Request{Dirs: dirs, AllStopped: true}
		mustRun(t, both, clusterwide(label("second")))

		request, reached := killedAt("", position)
		request.Dirs, request.AllStopped = dirs, true
		if _, err := change.Undo(t.Context(), request); err != nil {
			mustUndo(t, both)
		}

		for i, dir := range dirs {
			requireContents(t, dir, want[i])
		}
		if !reached() {
			return
		}
	}
}

func clusterwide(planner change.Planner) change.Planner {
	return func(group *change.Group) ([]*job.Plan, error) {
		plans, err := planner(group)
		for _, plan := range plans {
			plan.Clusterwide = true
		}
		return plans, err
	}
}

func TestUndoRefusesOnceTheDBHasMovedOn(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(dir), label("first"))
	damage.Open(t, dir).Put(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(99))
	want := contentsOf(t, dir)

	_, err := change.Undo(t.Context(), on(dir))

	requireError[*refusal.Error](t, err, "the db is at index 99")
	requireContents(t, dir, want)
}

func TestUndoRefusesWithoutItsCopy(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(dir), replaceDB)
	must(t, os.Remove(filepath.Join(onlyEntry(t, dir), "snap-db")))
	want := contentsOf(t, dir)

	_, err := change.Undo(t.Context(), on(dir))

	requireError[*refusal.Error](t, err, "the journal has lost")
	requireContents(t, dir, want)
}
