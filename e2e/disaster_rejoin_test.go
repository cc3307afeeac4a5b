package e2e

import (
	"slices"
	"testing"

	"github.com/etcdmend/etcdmend/internal/testutil/disaster"
	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// strike damages the first member in a copy of a cluster.
type strike func(etcdtest.T, uint64) (*etcdtest.Cluster, *disaster.Scene)

// strikeAndMend strikes anew for as long as repair refuses. It rightly refuses some
// power cuts, and the server's timing decides which. TestDisasters limits how many.
func strikeAndMend(t *testing.T, strike strike) (*etcdtest.Cluster, *disaster.Scene) {
	const attempts = 20
	for attempt := range uint64(attempts) {
		c, scene := strike(t, *disasterSeed+attempt)
		mustExit(t, exitProblem, "verify", c.Members[0].Dir)
		repaired := run(repairArgs(c.Members[0].Dir)...)
		t.Logf("%s\n%s", scene, repaired)
		if repaired.exit == exitFine {
			return c, scene
		}
		requireSays(t, repaired, "nothing was changed")
	}
	t.Fatalf("repair mended none of %d disasters", attempts)
	return nil, nil
}

func TestMendedMemberRejoinsItsPeers(t *testing.T) {
	t.Parallel()
	onEachMinor(t, func(t *testing.T, release etcdtest.Release) {
		trio := disaster.LiveWithPeers(t, uint64(2*slices.Index(minors, release)), release)
		for name, strike := range map[string]strike{
			"zeroed leaf": trio.ZeroLeaf,
			"power cut":   trio.CutPower,
		} {
			t.Run(name, func(t *testing.T) {
				c, scene := strikeAndMend(t, strike)
				mended, peers := c.Members[0], c.Members[1:]

				// The peers go on without it, so it has entries to catch up on.
				for _, peer := range peers {
					peer.Launch(release)
				}
				for _, peer := range peers {
					peer.AwaitServing()
				}
				if diff := deviation(peers[0], scene.Want); diff != "" {
					t.Fatalf("a healthy peer serves another state (-want +got):\n%s", diff)
				}
				peers[0].Fill("/while-away/", 3, 8)
				mended.Start(release)
				mended.Put("/rejoined", "value")
				requireState(t, c, peers[0].State())
				// A db from the leader would hide a wrong repair.
				if mended.Said("applying snapshot") {
					t.Fatalf("the member took its state from the leader:\n%s", mended.LogTail())
				}
			})
		}
	})
}
