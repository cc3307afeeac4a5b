package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
	"github.com/etcdmend/etcdmend/snapdb"
)

// zeroLeavesWith clears the leaf that has a row, and the freed copies of that leaf.
func zeroLeavesWith(t *testing.T, d *damage.Dir, row damage.Row) {
	for id, page := range slices.Collect(slices.Chunk(backendBytes(t, d.Path), d.Meta().PageSize)) {
		if bytes.Contains(page, slices.Concat(row.Key, row.Value)) {
			d.ZeroPage(snapdb.PageID(id))
		}
	}
}

// withoutBase returns a fixture whose log is purged, and whose meta pages lead to the same keys.
func withoutBase(t *testing.T, release etcdtest.Release) (d *damage.Dir, keys []damage.Row) {
	d = purgedFixture(t, release)
	for range 2 {
		d.SetConsistentIndex(d.Last)
	}
	return d, d.Rows(snapdb.KeyBucket)
}

func TestDamagedPagesAreRebuiltFromTheFiles(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		whole := undamagedState(t, release)
		for name, injure := range map[string]func(t *testing.T, d *damage.Dir, keys []damage.Row){
			"zeroed leaf":      func(t *testing.T, d *damage.Dir, keys []damage.Row) { zeroLeavesWith(t, d, keys[len(keys)-15]) },
			"lost newest leaf": func(t *testing.T, d *damage.Dir, keys []damage.Row) { zeroLeavesWith(t, d, keys[len(keys)-1]) },
			"lost branch": func(_ *testing.T, d *damage.Dir, _ []damage.Row) {
				branch, _ := d.KeyPages()
				d.ZeroPage(branch)
			},
			"both meta pages": func(_ *testing.T, d *damage.Dir, _ []damage.Row) { d.Zero(d.Page(0), 2*d.Meta().PageSize) },
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				d, keys := withoutBase(t, release)
				injure(t, d, keys)
				requireSameKeys(t, damage.Copy(t, release.Minor()).DB, mustRecover(t, d.Path).Output)
				mustRepair(t, d.Path, "write snap/db")
				requireServes(t, d.Path, release, whole)
			})
		}
	})
}

func TestRecoverListsLostRevisions(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		d, keys := withoutBase(t, release)
		zeroLeavesWith(t, d, keys[15])
		mustRefuseRecovery(t, d.Path, "Keys may be missing")
		recovered := mustRecover(t, d.Path, "--accept-loss")

		var first, last int64
		if _, err := fmt.Sscanf(recovered.Losses[0], "Lost: revisions %d to %d.", &first, &last); err != nil {
			t.Fatalf("%v in %q", err, recovered.Losses)
		}
		want := slices.DeleteFunc(undamagedState(t, release).Keys, func(key etcdtest.Key) bool { return first <= key.ModRevision && key.ModRevision <= last })
		if diff := cmp.Diff(want, restoredData(t, release, recovered.Output).Keys); diff != "" {
			t.Errorf("other keys are lost than %q says (-want +got):\n%s", recovered.Losses, diff)
		}
	})
}
