package change_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/change"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/snapdb"
)

// withExpiredChanges returns a member whose db has moved on since two changes.
func withExpiredChanges(t *testing.T) (dir string, listed []string) {
	dir = fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(dir), replaceDB)
	mustRun(t, on(dir), label("second"))
	d := damage.Open(t, dir)
	d.Put(snapdb.MetaBucket, snapdb.ConsistentIndexKey, snapdb.EncodeUint(99))
	changes := list(t, dir, "")
	return dir, []string{"replace: done: etcd has run since", "label second: done: " + changes[1].Obstacle}
}

func TestNextChangeDropsExpiredEntries(t *testing.T) {
	dir, _ := withExpiredChanges(t)
	want, old := contentsOf(t, dir), list(t, dir, "")

	plans, err := change.Run(t.Context(), on(dir), label("third"))

	must(t, err)
	for i, c := range old {
		if !c.Expired || !strings.Contains(plans[0].Notes[i], "deletes "+c.Dir) {
			t.Errorf("the plan does not name %s: %q", c.Dir, plans[0].Notes)
		}
		requireAbsent(t, c.Dir)
	}
	requireListed(t, dir, "", "label third: done")
	mustUndo(t, on(dir))
	requireContents(t, dir, want)
}

func TestResumedChangeDropsExpiredEntries(t *testing.T) {
	dir, _ := withExpiredChanges(t)
	_, err := change.Run(t.Context(), failing(dir, "commit", "db"), label("third"))
	requireError[*job.Interrupted](t, err, "run the same command again")

	mustRun(t, on(dir), nothing)

	requireListed(t, dir, "", "label third: done")
}

func TestExpiredEntriesStayUnlessAChangeIsMade(t *testing.T) {
	dir, listed := withExpiredChanges(t)

	mustRun(t, job.Request{Dirs: []string{dir}, DryRun: true}, label("third"))
	mustRun(t, on(dir), nothing)
	_, err := change.Run(t.Context(), on(dir), func(group *change.Group) ([]*job.Plan, error) {
		plans, err := label("third")(group)
		plans[0].ReadBack = func(*datadir.Member) error { return errors.New("it is wrong") }
		return plans, err
	})

	requireError[*refusal.Error](t, err, "was undone")
	requireListed(t, dir, "", listed...)
}

// Such a run takes none of etcd's locks, so those do not keep it out.
func TestDiscardKeepsOutOfARunningChange(t *testing.T) {
	dir := fixtures.Copy(t, "v3.6-fresh")
	mustRun(t, on(dir), label("first"))
	request := on(dir)
	request.Confirm = func([]*job.Plan) (bool, error) {
		_, err := change.Discard(t.Context(), on(dir))
		requireError[error](t, err, "another etcdmend is changing it")
		return true, nil
	}

	mustRun(t, request, label("second"))

	requireListed(t, dir, "", "label first: done: a later change must be undone first", "label second: done")
}
