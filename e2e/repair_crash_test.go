package e2e

import (
	"testing"

	"github.com/etcdmend/etcdmend/fixtures/damage"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// The repairs among crashPlans.
var (
	replacedDBPlan = crashPlan{
		name: "repair replaces the db", from: etcdtest.V37, to: etcdtest.V37, command: []string{"repair"}, shows: showsEmptyBase, damaged: true,
		make: fixtureWith(func(d *damage.Dir) { d.ZeroPage(d.MiddleLeaf()) }),
	}
	droppedSegmentsPlan = crashPlan{
		name: "repair drops segments", from: etcdtest.V35, to: etcdtest.V35, command: []string{"repair"}, shows: showsDropped, damaged: true,
		make: fixtureWith(func(d *damage.Dir) {
			d.Split(d.Snapshot-10, d.Last)
			d.ZeroSector(d.Snapshot + 3)
		}),
	}
	reclaimPlan = crashPlan{
		name: "repair reclaims", from: etcdtest.V36, to: etcdtest.V36, command: []string{"repair", "--reclaim"}, shows: "then defragment", compacts: true,
		make: fixtureWith(func(d *damage.Dir) { d.RollBack(d.Last - 5) }),
	}
)

// fixtureWith makes a specimen of a release's fixture, changed in a way that loses no data.
func fixtureWith(change func(*damage.Dir)) recipe {
	return func(t *testing.T, release etcdtest.Release) specimen {
		d := damage.Copy(t, release.Minor())
		change(d)
		return specimen{cluster: alone(etcdtest.Open(t, d.Path)), state: undamagedState(t, release)}
	}
}
